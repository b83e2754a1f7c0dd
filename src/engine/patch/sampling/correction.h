// Corrects the times of a run in which every call was timed.
//
// Calibration takes the hooks' mean cost out of each interval. But a hook's cost varies from one call site to
// the next by more than a short function takes. A sample that falls outside the hooks tells where the
// program's own time goes, so each short function's self time is brought into line with its samples.
#pragma once

#include "engine/patch/sampling/samples.h"
#include "model/profile/profile.h"

namespace sonde::patch {

// Changes the tree's times and the errors, and returns how much time it has taken out.
int64_t correct_short_calls(ThreadProfile& thread, const ThreadSamples& samples, double period_ns);

}  // namespace sonde::patch
