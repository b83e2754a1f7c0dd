// Measures what a hook costs, so that the cost can be taken out of each interval as it is charged.
//
// A hook takes longer than many functions do, and its time would pass for theirs. So a thread calls an empty
// hooked function, and whatever time those calls are charged is the hooks' cost. Each thread repeats this
// about once a millisecond, because the cost moves with the processor's clock and with what shares its core.
#pragma once

#include "agent/calls/thread.h"

namespace sonde::agent {

// Call within an Event. `slot` is that of the hook in progress.
void calibrate_if_due(Thread& thread, uintptr_t slot);

}  // namespace sonde::agent
