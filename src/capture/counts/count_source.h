// What `stat` asks for, and the interface of the sources that count it.
#pragma once

#include <memory>

#include "capture/calls/call_recorder.h"
#include "kernel/running_kernel.h"
#include "model/counts.h"
#include "probe/syntax.h"

namespace sonde {

struct CountedProbe {
  Probe probe;  // Bare only if it is a counter. Its group is numbered within the whole run.
  std::string filter;
  std::string cgroup;
};

enum class Breakdown { none, by_cpu, by_thread };

struct CountRequest {
  std::vector<CountedProbe> probes;
  Scope scope;
  Launch launch;  // Its path is empty if there is no command.
  Breakdown breakdown = Breakdown::none;
  EngineChoice engine = EngineChoice::automatic;
  bool estimate = true;  // Scales up the counters that had to share hardware.
  std::optional<Seconds> interval;
  std::optional<uint64_t> interval_count;
  std::optional<Seconds> duration;
};

// Counts some of a request's probes, for one run.
class CountSource : public LiveSource {
 public:
  // Adds the rows of this source's probes, for the time since the previous call, which `period` describes.
  virtual void read(const CountTable& period, std::vector<std::vector<Count>>& by_probe) = 0;

  // Call this after stop(). `errors` takes the probes that turned out to match nothing.
  virtual void report(CountCaveats& caveats, std::vector<std::string>& errors) = 0;
};

// `probes` are indices into the request's, and the request must outlive the source.
Result<std::unique_ptr<CountSource>> perf_counts(const CountRequest& request, std::span<const size_t> probes,
                                                 RunningKernel& kernel, LiveRun& run);
// Here the probes must all have the same cgroup.
Result<std::unique_ptr<CountSource>> call_counts(const CountRequest& request, std::span<const size_t> probes,
                                                 RunningKernel& kernel, LiveRun& run);

// Whether the probe gets a row for each match.
bool is_pattern(const Probe& probe);

}  // namespace sonde
