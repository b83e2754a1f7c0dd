// A coroutine's calls name it, but the kernel's functions know only their thread, and so do C and assembly
// that a goroutine calls. Such a call is put beneath the coroutine that was last seen on that thread, if that
// is within a call and has not turned up elsewhere since.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "model/graph/graph.h"

namespace sonde {

class CoroutineNester final : public GraphSink {
 public:
  explicit CoroutineNester(GraphSink& sink) : sink_(sink) {}

  void enter(const CallStep& call) override;
  void leave(const CallStep& call) override;
  void rest() override { sink_.rest(); }

 private:
  // A call of a thread's that was put beneath a coroutine.
  struct Adopted {
    uint64_t number;
    size_t own_calls;  // Those of the coroutine that it lies within.
    std::string function, object;
  };
  struct Running {
    Coroutine coroutine;
    int64_t thread = 0;  // Where it was last seen.
    size_t own_calls = 0;
    std::vector<Adopted> adopted;
  };
  struct Thread {
    int64_t latest = 0;  // The stack() of a coroutine.
    // For each of its calls in progress, the coroutine's stack() and the call's number; or zeros.
    std::vector<std::pair<int64_t, uint64_t>> calls;
  };

  void end_adopted(Running& running, const CallStep& next);

  GraphSink& sink_;
  absl::flat_hash_map<int64_t, Running> coroutines_;  // Only those within a call.
  absl::flat_hash_map<int64_t, Thread> threads_;      // Only those that have run one.
  uint64_t adoptions_ = 0;
};

}  // namespace sonde
