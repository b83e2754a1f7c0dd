// Measures what a hook costs, so that the cost can be taken out of each interval as it is charged.
//
// Each thread measures for itself, again and again, because the cost moves with the processor's clock
// and with whatever shares its core.
#pragma once

#include "agent/calls/thread.h"

namespace sonde::agent {

// Call within an Event. `slot` is that of the hook in progress.
void calibrate_if_due(Thread& thread, uintptr_t slot);

}  // namespace sonde::agent
