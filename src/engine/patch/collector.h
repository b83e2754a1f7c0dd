// Adds up the arenas of a run into one profile.
#pragma once

#include <functional>

#include "engine/patch/arena.h"
#include "engine/patch/sampling/samples.h"

namespace sonde::patch {

// When a process ended, or when the run did if it is still alive, in ticks. Zero if nobody knows.
using ProcessEnd = std::function<uint64_t(int32_t pid)>;

class Collector {
 public:
  explicit Collector(const RecordingOptions& options);

  // The arena's contents are untrusted: whatever makes no sense is counted as a loss.
  void add(const Arena& arena, const ProcessEnd& process_end, const Samples& samples = {});

  RunFacts& facts() { return profile_.run; }

  // Names the functions that were called and turns ticks into nanoseconds.
  Profile finish(const PlanCache& plans, double nanoseconds_per_tick);

 private:
  friend class ArenaReader;

  FunctionId function_id(uint32_t planned);
  void name_functions(const PlanCache& plans);

  RecordingOptions options_;
  Profile profile_;                            // Its times are in ticks until finish().
  std::map<uint32_t, ThreadSamples> samples_;  // By the profile's thread.
  std::vector<FunctionId> ids_;                // By a function's number among all plans.
  std::vector<uint32_t> planned_;              // The inverse of `ids_`.
  std::map<std::tuple<int32_t, int32_t, std::string>, uint32_t> thread_indices_;
  int64_t ticks_left_ = int64_t{1} << 60;
  uint64_t calls_left_ = uint64_t{1} << 60;
};

}  // namespace sonde::patch
