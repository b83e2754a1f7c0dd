#pragma once

#include <optional>
#include <string_view>

#include "agent/shared/plan.h"
#include "symbols/code/object_code.h"

namespace sonde::patch {

enum class Treatment {
  none,    // Hooked only for a service.
  follow,  // Counted, and followed to its return.
  note,    // Counted, with its return address left alone.
  script,  // A script has handlers for it, but none for its return.
};

// One place whose calls go through the agent.
struct Hook {
  uint64_t address = 0;
  const CodeUnit* unit = nullptr;  // Null for an import.
  uint64_t slot = 0;               // For an import called through its GOT slot. `address` is then zero.
  bool is_within = false;          // It is a marker, a statement or an inlined copy, and has no unit.
  Treatment treatment = Treatment::none;
  uint32_t function = 0;
  std::optional<size_t> handler;  // Its number among the Handlers.
  agent::Service service = agent::Service::none;
  std::string_view ifunc;   // The IFUNC that the unit implements, if it is hooked under that name.
  bool keep_flags = false;  // The function reads the flags on entry, so its stub must not count in line.
  bool may_throttle = false;
  uint64_t go_counted_at = 0;  // For a Go function, the first instruction behind its check of the stack.
  std::string_view refusal;    // Why it cannot be hooked after all.
};

}  // namespace sonde::patch
