// The part of stage() that marks the nodes of one handler.
#pragma once

#include "script/compile/tree.h"

namespace sonde::script {

// How the handlers use one global.
struct GlobalUses {
  bool kernel_reads = false;  // Erasing counts as reading, since it too rules out gathering.
  bool kernel_adds = false;
  bool kernel_assigns = false;
  bool kernel_changes = false;
  bool timer_changes = false;
  // The first use by a timer, and the first read and change that had to be left to sonde.
  std::optional<Location> timer_use, deferred_read, deferred_change;
};

// Makes one pass over an event's handler or a timer's kernel part, and returns whether any mark has changed.
// It adds to `uses`, which has an entry for each global, and to `replayed`, the locals that sonde must keep
// too.
Result<bool> stage_handler(Program& program, Handler& handler, std::vector<GlobalUses>& uses,
                           std::vector<bool>& replayed);

}  // namespace sonde::script
