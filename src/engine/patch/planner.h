// Turns an object and a selection of functions into a plan for the agent.
#pragma once

#include <string>
#include <vector>

#include "agent/arena.h"
#include "model/profile.h"
#include "probe/function_selector.h"

namespace sonde::patch {

struct PlannedFunction {
  std::string symbol;  // Empty if it has none.
  uint64_t address = 0;
  std::string library;  // For an import: the object that defines it.
  std::string_view untimed_reason;
  std::vector<uint32_t> probes;
};

struct ObjectPlan {
  std::string label;
  std::string path;
  std::string image;  // See agent/plan.h.
  std::vector<PlannedFunction> functions;
  std::vector<std::string>
      other_symbols;  // C++ functions outside the plan, which may be overloads of those in it.
  std::vector<SkippedFunction> skipped;
  std::string refusal;    // Why none of its selected functions is hooked, if so.
  std::string unwatched;  // A function that the agent needs to watch and cannot.
};

// `spelled` is the path that the object was loaded by, and `root` is as for find_debug_file.
ObjectPlan plan_object(ElfFile elf, std::string_view spelled, bool is_executable, const std::string& root,
                       FunctionSelector& selector, agent::Mode mode);

}  // namespace sonde::patch
