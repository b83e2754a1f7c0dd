// The tables of a plan that tell the sampler which function or stub an address is in.
#pragma once

#include <vector>

#include "engine/patch/plan/code_scan.h"
#include "engine/patch/plan/hook.h"

namespace sonde::patch {

// What a stub's instructions are there for.
enum class StubPart : uint8_t {
  program,  // They were moved from the function.
  counter,  // They count the call, or lead back to the function.
  hook,     // They lead to the agent, whose cost calibration takes out.
};

// From `offset` in the plan, the stub stands in for the object's instruction at `original`, with
// `pushed` bytes more on the stack. An `original` of zero is a stub that was itself called.
struct StubPosition {
  uint64_t original;
  uint32_t offset;
  uint8_t pushed;
  StubPart part;
  uint16_t unused = 0;
};

// Code that runs as part of a function's calls. For an import, it is the linkage entry or the slot that calls
// go through.
struct FunctionRange {
  uint64_t start;
  uint32_t size;
  uint32_t function;  // Within the object.
};

constexpr uint32_t kNoFunction = UINT32_MAX;
// In place of a function: code that runs on one stack while its time is already another's.
constexpr uint32_t kSwitchOfContext = UINT32_MAX - 1;

inline bool switches_context(const Hook& hook) {
  return hook.service == agent::Service::swap_context || hook.service == agent::Service::set_context;
}

// By address, for those hooks and the ones that may be throttled or timed. Their functions must have been
// numbered.
std::vector<FunctionRange> map_functions(const ObjectCode& code, const CodeScan& scan,
                                         std::span<const Hook* const> hooks);

}  // namespace sonde::patch
