// Pairs the entries and exits of function_graph, some of which may be missing.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "model/events/event_log.h"
#include "model/graph/graph.h"

namespace sonde {

class CallNester {
 public:
  using RootTest = std::function<bool(const LoggedEvent&)>;
  CallNester(GraphSink& sink, bool with_values, RootTest is_root = {})
      : sink_(sink), with_values_(with_values), is_root_(std::move(is_root)) {}

  // An exit without an entry is passed over.
  void take(const LoggedEvent& event);
  // These end the calls that are in progress.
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
    std::vector<Open> calls;  // Those past `size` are only kept for their room.
    size_t size = 0;
  };

  void leave(Thread& thread, CallStep step);

  GraphSink& sink_;
  bool with_values_;
  RootTest is_root_;
  absl::flat_hash_map<int64_t, Thread> threads_;
  TextBuffer values_;
  int64_t latest_ns_ = 0;
};

}  // namespace sonde
