// A script's globals as sonde's handlers see them, wherever each is kept.
//
// Most scripts count events into a global, and print it from a timer or at the end. A lock on that global
// would make every event wait for the other CPUs. So a global that events only add to or assign is *gathered*
// instead: sonde holds its value, and the kernel's table holds only what has been added since sonde last
// looked.
//
// sonde must empty that table while handlers go on adding to it, and must not see half of one handler's
// changes. So the table has two halves, called generations, and a handler adds to the one that was current
// when it began, or when it took its lock. sonde switches the current generation, waits for the handlers in
// progress to end, and then has the old half to itself. It merges that half into its own values and clears
// it.
//
// If the script has two engines, each gathers by itself.
#pragma once

#include "script/lower/shared_state.h"
#include "script/run/store.h"

namespace sonde::script {

class Globals {
 public:
  // There is a state for each of the program's engines.
  Globals(const Program& program, std::map<Engine, SharedState*> states);

  // Gives the second engine the values of the constants that both read. Call it before they start.
  void share_constants();

  enum class Phase {
    disarmed,  // No handler can run in the kernel.
    armed,     // Handlers in the kernel may be changing globals.
    snapshot,  // The same, but the handler is a timer that works on what take_snapshot() took.
  };
  // Must be called before each handler runs in sonde.
  void begin(Phase phase);
  // Runs the timer's kernel part, if it has one, and gathers if it begins a generation. Returns false if the
  // timer must be skipped.
  Result<bool> take_snapshot(const Handler& timer);
  // Merges what is left once the kernel's handlers have all ended, even into an array that is full.
  Result<void> gather_last();

  // While probes are armed, a handler's first use of a global that events change gathers all such globals.
  Result<Store*> store(uint32_t slot);

 private:
  Result<void> gather(const SharedState& shared);
  Result<void> finish_generation(const SharedState& shared, int64_t generation);
  Result<bool> has_gathered(const SharedState& shared, int64_t generation) const;
  // Returns an array that has grown beyond its size, or null if none has.
  Result<const Global*> merge_generation(const SharedState& shared, int64_t generation);

  const Program& program_;
  std::map<Engine, SharedState*> states_;
  std::vector<std::unique_ptr<Store>> stores_;
  // An entry is null if timers do not work on a copy of that global.
  std::vector<std::unique_ptr<Store>> copies_;
  Phase phase_ = Phase::disarmed;
  bool is_stale_ = false;  // The running handler has yet to gather.
};

// Returns SystemTap's message for an array that is full.
std::string overflow_of(const Global& array);

}  // namespace sonde::script
