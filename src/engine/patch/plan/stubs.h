// Writes the stubs that patched code jumps to, and the patches that lead to them.
//
// Each window (windows.h) gets a stub, which counts the call or enters the agent, runs the window's
// instructions, and jumps back. Those instructions must behave as they did at their old address, so relative
// operands are adjusted, and a moved call pushes its original return address.
//
// For an injected agent, the patches come and go while threads run. So its stubs are right whether or not the
// patches are in place: each goes back to the start of an instruction of the unpatched code.
#pragma once

#include "agent/shared/arena.h"
#include "engine/patch/plan/code_map.h"
#include "engine/patch/plan/handlers.h"
#include "engine/patch/plan/plan_image.h"
#include "engine/patch/plan/windows.h"

namespace sonde::patch {

struct Stubs {
  std::vector<agent::Patch> patches;
  std::vector<agent::MovedInstruction> moved;  // Only for an injected agent.
  std::vector<StubPosition> positions;
  uint32_t unwind_index;
};

struct StubSettings {
  agent::Mode mode;
  bool is_injected;
  const GoCode& go;
  Handlers& handlers;  // Their code is written among the stubs.
};

Stubs put_stubs(PlanImage& image, const ElfFile& elf, const CodeScan& scan, const std::vector<Hook>& hooks,
                const Windows& windows, const StubSettings& settings);

}  // namespace sonde::patch
