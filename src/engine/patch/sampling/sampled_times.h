// Makes one profile of a thread's timed calls and its samples.
#pragma once

#include "engine/patch/sampling/samples.h"
#include "model/profile/profile.h"

namespace sonde::patch {

// The functions of a profile that stand for no code.
constexpr FunctionId kFoldedMarker = 0;
constexpr FunctionId kChildrenMarker = 1;

// Turns the times in `thread` from those that the hooks measured into estimates for the untraced program. The
// time taken out is added to the run's facts, whose `sampling` must be set.
void apply_samples(Profile& profile, ThreadProfile& thread, ThreadSamples samples, bool every_call);

}  // namespace sonde::patch
