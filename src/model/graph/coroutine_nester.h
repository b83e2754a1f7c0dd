// Calls on a coroutine nest by that coroutine, since it may move between threads. But the records of kernel
// functions name only a thread, and so do those of C and assembly that a goroutine calls, which would leave
// them outside their callers. So such a call is adopted by the coroutine that was last seen on its thread,
// provided that the coroutine is within a call and has not been seen on another thread since.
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
  void idle() override { sink_.idle(); }

 private:
  // A call that named only its thread, and was put beneath a coroutine.
  struct Adopted {
    uint64_t number;
    size_t own_calls;  // How many of the coroutine's own calls enclose this one.
    std::string function, object;
  };
  struct Running {
    Coroutine coroutine;
    int64_t thread = 0;  // The thread on which the coroutine was last seen.
    size_t own_calls = 0;
    std::vector<Adopted> adopted;
  };
  struct Thread {
    int64_t latest = 0;  // The CallStep::stack() of the coroutine that was last seen here.
    // For each call in progress: the adopting coroutine's stack() and Adopted::number, or zeros if none did.
    std::vector<std::pair<int64_t, uint64_t>> calls;
  };

  void end_adopted(Running& running, const CallStep& next);

  GraphSink& sink_;
  absl::flat_hash_map<int64_t, Running> coroutines_;  // Only coroutines that are within a call.
  absl::flat_hash_map<int64_t, Thread> threads_;      // Only threads that have run a coroutine.
  uint64_t adoptions_ = 0;
};

}  // namespace sonde
