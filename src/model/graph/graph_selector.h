// Passes on the calls that are beneath a root and that the user asked for.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "model/graph/graph.h"

namespace sonde {

// Whether the function handles an interrupt, but runs just outside the span that the kernel flags as one.
bool borders_interrupt(std::string_view function);

struct GraphLimits {
  uint64_t depth = UINT64_MAX;  // A root is the first level.
  uint64_t roots = UINT64_MAX;
  int64_t least_ns = 0;
  bool has_interrupts = false;
  std::string pruned;  // A function to leave out with all beneath it.
};

class GraphSelector final : public GraphSink {
 public:
  GraphSelector(const GraphLimits& limits, GraphSink& sink) : limits_(limits), sink_(sink) {}

  void enter(const CallStep& call) override;
  void leave(const CallStep& call) override;
  void idle() override { sink_.idle(); }

  bool has_enough() const { return shown_roots_ == limits_.roots && open_roots_ == 0; }
  uint64_t seen_roots() const { return seen_roots_; }
  uint64_t shown_roots() const { return shown_roots_; }
  uint64_t roots_in_interrupts() const { return roots_in_interrupts_; }

 private:
  // A call that is held back until it is known to last `least_ns`.
  struct Held {
    std::string comm, function, object, arguments;
    int64_t time_ns;
  };
  // From the root down, a thread's open calls are those passed on, then those held, then those left out.
  struct Thread {
    size_t shown = 0;
    std::vector<Held> held;
    size_t hidden = 0;
  };

  bool show(Thread& thread, const CallStep& call);

  GraphLimits limits_;
  GraphSink& sink_;
  absl::flat_hash_map<int64_t, Thread> threads_;  // Only threads that are within a root.
  uint64_t seen_roots_ = 0;
  uint64_t shown_roots_ = 0;
  uint64_t open_roots_ = 0;
  uint64_t roots_in_interrupts_ = 0;
};

}  // namespace sonde
