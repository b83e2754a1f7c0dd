// A goroutine's calls name it, but what it calls outside Go's own code does not: the kernel's functions, C's
// and assembly know only their thread. Such a call is put beneath the goroutine that was last seen on that
// thread, if that is within a call and has not turned up elsewhere since.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "model/graph.h"

namespace sonde {

class GoroutineNester final : public GraphSink {
 public:
  explicit GoroutineNester(GraphSink& sink) : sink_(sink) {}

  void enter(const CallStep& call) override;
  void leave(const CallStep& call) override;
  void rest() override { sink_.rest(); }

 private:
  // A call of a thread's that was put beneath a goroutine.
  struct Adopted {
    uint64_t number;
    size_t own_calls;  // Those of the goroutine that it lies within.
    std::string function, object;
  };
  struct Running {
    Goroutine goroutine;
    int64_t thread = 0;  // Where it was last seen.
    size_t own_calls = 0;
    std::vector<Adopted> adopted;
  };
  struct Thread {
    int64_t latest = 0;  // The stack() of a goroutine.
    // For each of its calls in progress, the goroutine's stack() and the call's number; or zeros.
    std::vector<std::pair<int64_t, uint64_t>> calls;
  };

  void end_adopted(Running& running, const CallStep& next);

  GraphSink& sink_;
  absl::flat_hash_map<int64_t, Running> goroutines_;  // Only those within a call.
  absl::flat_hash_map<int64_t, Thread> threads_;      // Only those that have run one.
  uint64_t adoptions_ = 0;
};

}  // namespace sonde
