// Chooses the instructions that move to stubs, to make room for the jumps that lead there.
//
// A jump is longer than many instructions, so it overwrites a run of whole ones: a window. Any other way into
// those bytes would land inside the jump. So a direct branch into a window is redirected to the moved copy,
// and a hook is refused if a pointer or a jump table leads there. A short branch cannot reach a stub, so it
// is first moved into a window of its own, where it can be made long.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "engine/patch/plan/code_scan.h"
#include "engine/patch/plan/go_code.h"
#include "engine/patch/plan/hook.h"
#include "engine/patch/plan/watched_instructions.h"

namespace sonde::patch {

// A pass over a large object releases the file's pages after every this many hooks.
constexpr int kHooksPerRelease = 1024;

// Whole instructions that a jump overwrites and a stub runs instead.
struct Window {
  std::vector<Instruction> moved;
  const Hook* hook = nullptr;  // Null if the window is not at a function's entry.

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
  // Likewise, the system calls that Service::for_handlers precedes. Some may have had no room for that.
  std::set<uint64_t> calls_for_handlers;
  bool hides_memory_calls = false;
  // By address: the hooks within functions, which run just before their instruction.
  std::multimap<uint64_t, const Hook*> within;

  std::span<const uint64_t> changed_code;

  // Whether another tool has changed one of these bytes. It then has its own idea of the instruction there.
  bool is_changed(uint64_t start, uint64_t end) const;
  const Window* overlapping(uint64_t start, uint64_t end) const;
  const Window* containing(uint64_t address) const { return overlapping(address, address + 1); }
};

// Sets the refusal of each hook for which there is no safe window. `changed_code` is as in a PlanRequest.
Windows choose_windows(const ObjectCode& code, const CodeScan& scan, const GoCode& go,
                       std::vector<Hook>& hooks, std::span<const WatchedInstruction> watched,
                       std::span<const uint64_t> changed_code);

}  // namespace sonde::patch
