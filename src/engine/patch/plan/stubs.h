// Writes the stubs that patched code jumps to, and the patches that lead to them.
#pragma once

#include "agent/shared/arena.h"
#include "engine/patch/plan/code_map.h"
#include "engine/patch/plan/plan_image.h"
#include "engine/patch/plan/windows.h"

namespace sonde::patch {

struct Stubs {
  std::vector<agent::Patch> patches;
  std::vector<StubPosition> positions;
  uint32_t unwind_index;
};

Stubs put_stubs(PlanImage& image, const ElfFile& elf, const CodeScan& scan, const std::vector<Hook>& hooks,
                const Windows& windows, agent::Mode mode);

}  // namespace sonde::patch
