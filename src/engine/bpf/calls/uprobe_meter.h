// The kernel's side of the limit on what uprobes may cost (capture/calls/uprobe_budget.h). It counts and
// times each function's hits, and keeps the other functions exact while some are removed.
//
// A function's probes do not vanish together, and a jump back to its entry would count as a call once the
// jump's probe had gone. So one store first marks the function as *removed*, and its handlers then do
// nothing.
//
// A multi-uprobe link cannot give up some of its sites. It has to be replaced, and the new link is attached
// before the old one is closed, so that no hit is missed. Meanwhile a hit runs the handler twice. The links
// are therefore numbered by *generation*. The kernel runs the newest first, which handles the hit and leaves
// a mark for its thread. The older one finds the mark, and does nothing.
#pragma once

#include "engine/bpf/maps.h"
#include "ir/builder.h"

namespace sonde::bpf {

class UprobeMeter {
 public:
  static Result<UprobeMeter> create(Maps& maps, uint32_t counters);

  // Emits a handler's `work` for the site with this number, so that it is counted and timed. It is skipped if
  // the hit is not for this handler.
  Result<void> write_hit(ir::Builder& builder, ir::Int number,
                         const std::function<Result<void>()>& work) const;
  ir::Int write_is_removed(ir::Builder& builder, ir::Int counter) const;

  struct Hits {
    uint64_t emulated;
    uint64_t stepped;
    uint64_t handler_ns;  // The time of the handlers' work, estimated from a sample of the hits.
  };
  // A function is known by its first counter. This returns its hits since the last call.
  Hits take_hits(uint32_t counter);
  void mark_as_removed(uint32_t counter);
  bool is_removed(uint32_t counter) const;

  // Call this before the function's next link is attached, once all but its latest have been closed. The
  // first link is generation zero. A site's number holds the low bit, as site_field::kGeneration.
  void begin_generation(uint32_t counter, uint32_t generation);

 private:
  void write_admission(ir::Builder& builder, ir::Int number) const;
  int64_t& word_of(uint32_t counter, int64_t word) const;

  ir::Table functions_;
  ir::Table marks_;  // By task.
  std::span<int64_t> shared_;
};

}  // namespace sonde::bpf
