// Chooses the instructions that move to stubs, to make room for the jumps that lead there.
#pragma once

#include <map>
#include <vector>

#include "engine/patch/plan/code_scan.h"
#include "engine/patch/plan/hook.h"
#include "engine/patch/plan/watched_instructions.h"

namespace sonde::patch {

// A pass over a large object's functions lets go of the pages that it has read this often.
constexpr int kHooksPerRelease = 1024;

// Whole instructions that a jump overwrites and a stub runs instead.
struct Window {
  std::vector<Instruction> moved;
  const Hook* hook =
      nullptr;  // Null for one that exists to redirect a short branch, or to watch an instruction.

  uint64_t start() const { return moved.front().address; }
  uint64_t end() const { return moved.back().end(); }
};

struct Windows {
  std::map<uint64_t, Window> by_start;
  // By their own address: branches that must go to the moved copy of their target. They either aim at
  // overwritten bytes, or reach an entry without being a new call: a loop, or a function's .part.
  std::map<uint64_t, Branch> redirected;
  // By their address: instructions that lie in a window, or for a system call perhaps just after one.
  std::map<uint64_t, agent::Service> watched;
  // The same for the hooks of inlined copies, which come before their instruction.
  std::multimap<uint64_t, const Hook*> inlined;

  const Window* overlapping(uint64_t start, uint64_t end) const;
  const Window* containing(uint64_t address) const { return overlapping(address, address + 1); }
};

// Sets the refusal of each hook for which there is no safe window.
Windows choose_windows(const ObjectCode& code, const CodeScan& scan, std::vector<Hook>& hooks,
                       std::span<const WatchedInstruction> watched);

}  // namespace sonde::patch
