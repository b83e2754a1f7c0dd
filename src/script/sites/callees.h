// The calls that a function makes, for `.callee` and `.callees`.
//
// A probe on the callee itself would fire for all of its callers, and would have to look at the stack to tell
// them apart. So the probe goes on the instruction that makes the call, where the arguments are ready. That
// is enough for a function's own calls. A call two levels down counts only if its function was itself called
// from the right place, which the handler tests by the return addresses on the stack.
#pragma once

#include "symbols/code/instruction.h"
#include "symbols/dwarf/debug_info.h"

namespace sonde::script {

constexpr int64_t kDeepestCallee = 16;

// The call instructions that lead from a function down to some code, the outermost first. It is empty for
// code within the function itself.
using CallPath = std::vector<Instruction>;

// One place at which a function is called, or at which an inlined copy of it begins.
struct Callee {
  std::string_view caller;
  std::string_view symbol;
  std::optional<CodePoint> inlined;
  Instruction instruction;          // Unless it is inlined, the call, or the jump of a tail call.
  const CodeUnit* entry = nullptr;  // Unless it is inlined, the code that is called.
  std::vector<CallPath> paths;      // The ways to get here that count.

  uint64_t address() const { return inlined ? inlined->address : instruction.address; }
};

struct Callees {
  std::vector<Callee> found;
  std::vector<std::string> refusals;  // These name the functions whose own calls could not be followed.
};

// Finds what these copies of functions call within their object, and so on down to `depth` levels. Calls
// through pointers are not found.
Result<Callees> find_callees(const ObjectCode& code, const DebugInfo& debug_info,
                             std::span<const CodePoint> callers, int64_t depth);

// These return a script's expression for whether the thread has come by one of the paths, or an empty one if
// it must have. The first is for a probe at `address`, and the second for one at a function's exits.
Result<std::string> test_of_paths(const ObjectCode& code, uint64_t address, std::span<const CallPath> paths);
Result<std::string> test_of_paths_at_exit(const ObjectCode& code, std::span<const CallPath> paths);

// Turns the signature at a function's entry into that at a call of it, which has yet to push its return
// address.
Signature before_call(Signature signature);

}  // namespace sonde::script
