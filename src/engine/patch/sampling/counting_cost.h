// Tells how much of the time that is sampled in counting stubs is really their cost.
//
// A sample falls where the processor waits for the oldest instruction to finish. A stub's two loads and its
// increment depend on each other, and the program's next instructions run during that wait. So some of a
// stub's samples stand for the program's own time. The closer the calls follow each other, the more do: in a
// loop of empty calls three quarters of the samples are in the stub, which takes only a quarter of the time.
#pragma once

#include "engine/patch/sampling/samples.h"

namespace sonde::patch {

// The estimates for one thread.
class CountingCost {
 public:
  CountingCost(const ThreadSamples& samples, double period_ns);

  // The fraction of `counting_ns`, sampled in stubs, that stands for the program's own work. `running_ns` is
  // the time of all the running samples that those were among.
  double overlapped_part(double counting_ns, double running_ns) const;

  // The fraction of that work which is the counted function's own. The rest is its caller's, since a short
  // function has returned before the wait is over.
  double own_part(FunctionId function) const;

 private:
  struct Sampled {
    double in_stubs_ns = 0;
    double in_program_ns = 0;
  };

  double period_ns_;
  Sampled all_;
  absl::flat_hash_map<FunctionId, Sampled> by_function_;
};

}  // namespace sonde::patch
