// Turns the records of function_graph into balanced calls. A log can lack any entry or exit, because it began
// in the middle of a call or the kernel dropped events, but a GraphSink needs each enter() to have its
// leave(). So the nester keeps each thread's open calls, and ends one as soon as the depth of a later record
// shows that it must have returned.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "model/events/event_log.h"
#include "model/graph/graph.h"

namespace sonde {

class CallNester {
 public:
  using RootPredicate = std::function<bool(const LoggedEvent&)>;
  CallNester(GraphSink& sink, bool with_values, RootPredicate is_root = {})
      : sink_(sink), with_values_(with_values), is_root_(std::move(is_root)) {}

  // An exit without an entry is ignored.
  void take(const LoggedEvent& event);
  // These end the calls that are still in progress, in one thread or in all.
  void end_thread(int64_t thread, int64_t time_ns);
  void finish();

 private:
  struct Open {
    uint32_t depth;
    std::string function;
    std::string object;
  };
  struct Thread {
    std::string comm;
    // Only the first `size` are open. The rest keep their strings' memory for reuse.
    std::vector<Open> calls;
    size_t size = 0;
  };

  void leave(Thread& thread, CallStep step);

  GraphSink& sink_;
  bool with_values_;
  RootPredicate is_root_;
  absl::flat_hash_map<int64_t, Thread> threads_;
  TextBuffer values_;
  int64_t latest_ns_ = 0;
};

}  // namespace sonde
