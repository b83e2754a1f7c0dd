// An unwind table for stubs, since a signal can arrive at any of their instructions.
//
// A stub is described as a frame of no size that was entered from the very instruction that it stands
// in for. The function's own table and exception handlers then apply as if nothing had moved.
#pragma once

#include <vector>

#include "engine/patch/plan/code_map.h"
#include "engine/patch/plan/plan_image.h"

namespace sonde::patch {

// `positions` are in order, and `end` is where the last stub ends. Returns the offset of the .eh_frame_hdr.
uint32_t put_stub_unwind_table(PlanImage& image, const std::vector<StubPosition>& positions, uint32_t end);

}  // namespace sonde::patch
