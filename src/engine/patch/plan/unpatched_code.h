// Describes the code that is left to the kernel's probes, so that they can keep clear of the patches in it.
#pragma once

#include "engine/patch/plan/planner.h"
#include "engine/patch/plan/windows.h"

namespace sonde::patch {

// Sets the plan's `unpatched_code` and `patched`, from its `unpatched`.
void describe_unpatched_code(ObjectPlan& plan, const ObjectCode& code, std::span<const agent::Patch> patches,
                             const Windows& windows);

}  // namespace sonde::patch
