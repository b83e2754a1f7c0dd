// Makes one profile of a thread's timed calls and its samples.
#pragma once

#include "engine/patch/sampling/samples.h"
#include "model/profile/profile.h"

namespace sonde::patch {

// The functions of a profile that stand for no code.
constexpr FunctionId kFoldedMarker = 0;
constexpr FunctionId kChildrenMarker = 1;

// `thread` has the times that the hooks measured, and gets those of the untraced program. What is taken out
// is added to the run's facts, which must describe the sampling.
void apply_samples(Profile& profile, ThreadProfile& thread, ThreadSamples samples, bool every_call);

}  // namespace sonde::patch
