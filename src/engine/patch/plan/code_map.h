// The tables of a plan that say what code lies at an address, for the sampler and the agent.
#pragma once

#include <vector>

#include "engine/patch/plan/code_scan.h"
#include "engine/patch/plan/go_code.h"
#include "engine/patch/plan/hook.h"

namespace sonde::patch {

// What a stub's instructions are there for.
enum class StubPart : uint8_t {
  program,  // Instructions that were moved from the function.
  counter,  // Instructions that count the call, or lead back to the function.
  hook,     // Instructions that lead to the agent. Calibration takes out their cost.
};

// From `offset` in the plan, the stub stands in for the object's instruction at `original`, with
// `pushed` bytes more on the stack. An `original` of zero is a stub that was itself called.
struct StubPosition {
  uint64_t original;
  uint32_t offset;
  uint8_t pushed;
  StubPart part;
  bool has_saved_base = false;  // As in ir::StackUse.
  uint8_t unused = 0;
};

// Code that runs as part of a function's calls. For an import, it is the linkage entry or the slot that calls
// go through.
struct FunctionRange {
  uint64_t start;
  uint32_t size;
  uint32_t function;  // Within the object.
};

constexpr uint32_t kNoFunction = UINT32_MAX;
// Stands in place of a function for swapcontext and setcontext, whose time is already the next coroutine's.
constexpr uint32_t kSwitchOfContext = UINT32_MAX - 1;

inline bool switches_context(const Hook& hook) {
  return hook.service == agent::Service::swap_context || hook.service == agent::Service::set_context;
}

// The ranges of these hooks' functions, in order of address. The functions must have been numbered.
std::vector<FunctionRange> map_functions(const ObjectCode& code, const CodeScan& scan,
                                         std::span<const Hook* const> hooks);

// Where compiled code lies, as opposed to Go's, or a runtime's generated code that was linked in as a blob.
std::vector<agent::AddressRange> native_code(const ObjectCode& code, const GoCode& go);

}  // namespace sonde::patch
