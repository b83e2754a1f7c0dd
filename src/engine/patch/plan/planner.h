// Turns an object and a selection of functions into a plan for the agent.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "agent/shared/arena.h"
#include "agent/shared/plan.h"
#include "engine/patch/plan/script_hooks.h"
#include "ir/records/predicate_set.h"
#include "model/profile/profile.h"
#include "probe/function_selector.h"

namespace sonde::patch {

struct PlannedFunction {
  std::string symbol;  // Empty if it has none.
  uint64_t address = 0;
  std::string library;              // For an import: the object that defines it.
  std::string_view untimed_reason;  // One of the reasons in hazards.h, or empty.
  std::vector<uint32_t> probes;
  Function::Piece piece = Function::Piece::whole;
  bool is_overloaded = false;     // Another function of the object differs from it only by its parameters.
  bool is_marker = false;         // Its symbol is then PROVIDER:NAME.
  std::optional<size_t> handler;  // Its number among the Handlers. Valid only during planning.
};

// A skipped function or marker that is left to a kernel probe.
struct UnpatchedFunction {
  uint64_t address = 0;
  std::string symbol;
  std::vector<uint32_t> probes;
  uint32_t skip = 0;  // Its place among the skipped functions.
  bool is_marker = false;
};

struct ObjectPlan {
  std::string label;
  std::string path;
  std::string image;  // See agent/shared/plan.h.
  std::vector<PlannedFunction> functions;
  std::vector<SkippedFunction> skipped;
  std::string refusal;    // Why none of its selected functions is hooked, if so.
  std::string unwatched;  // A function that the agent needs to watch and cannot.
  std::vector<UnpatchedFunction> unpatched;
  std::vector<ObjectCode::Extent> unpatched_code;  // Their units, and the blocks that those jump to.
  std::vector<agent::AddressRange> patched;        // The bytes of that code which patches overwrite.
  SelectorFindings findings;
  std::vector<RefusedPlace> refused_places;

  bool is_patched(uint64_t start, uint64_t end) const;
};

// Calls `use` with the run's filters and records, on the thread that owns them, and waits for it.
using WithPredicates = std::function<void(const std::function<void(ir::PredicateSet&)>& use)>;

// Which of the functions that cannot be hooked are left to a kernel probe, and not just skipped.
enum class KernelProbes : uint8_t {
  none,
  // A uprobe's microseconds would be in its callers' times, and what is too small to hook is often hot. So a
  // profile probes only the functions that are named outright, and those of an object that has no hooks.
  sparing,
  all,
};

// Go's functions can only be counted, and so serve a run that wants counts, or takes its times from samples.
constexpr bool can_count_go(agent::Mode mode, bool has_predicates) {
  return !has_predicates && (mode == agent::Mode::count || mode == agent::Mode::throttled);
}

struct PlanRequest {
  std::string spelled;  // The path that the object was loaded by.
  bool is_executable = false;
  std::string root;  // As for find_debug_file.
  FunctionSelector selector;
  agent::Mode mode = agent::Mode::timed;
  KernelProbes kernel_probes = KernelProbes::none;
  WithPredicates with_predicates;      // Not set if every call passes and none is recorded.
  bool is_injected = false;            // The agent is injected, and not preloaded.
  bool may_be_stored = false;          // The plan may be kept in the user's cache.
  std::vector<uint64_t> changed_code;  // The addresses, in order, at which another tool has changed the code.
  bool reads_memory = false;           // Handlers need Service::for_handlers.
  std::shared_ptr<const ScriptHooks> script;

  bool has_script_with_stacks() const { return script && script->takes_stacks; }
};

ObjectPlan plan_object(const ObjectCode& code, const ObjectNames& names, const PlanRequest& request);

}  // namespace sonde::patch
