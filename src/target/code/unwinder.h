// Follows a copy of a stack through a process's code.
//
// The thread has moved on, so there are only its registers and the bytes that were copied. At each frame, the
// unwind rule for the address says where the return address is, and that gives the next frame. Where no rule
// works, the walk falls back on the full unwind table (only the innermost frame has all the registers for
// that), on reading the code up to its return, and on the frame pointer. Past the end of the copy it goes on
// by the kernel's chain of frame pointers. If it cannot reach the outermost frame, the result says why.
#pragma once

#include "model/stacks/truncations.h"
#include "symbols/unwind/stack_copy.h"
#include "target/code/task_history.h"

namespace sonde {

// A thread at the moment when its stack was copied.
struct CopiedThread {
  unwind::State state;
  const StackCopy& memory;
  bool is_innermost = true;  // False if an engine has walked some frames already, up to `state`.
  const unwind::Registers* registers = nullptr;
  // The return addresses that the kernel found by following frame pointers, if it was asked to.
  std::span<const uint64_t> chain;
};

struct UnwoundStack {
  // The innermost frame comes first. A caller's address is one less than its return address.
  std::vector<uint64_t> addresses;
  std::vector<unwind::Rule> rules;  // The rule that was followed at each address.
  std::optional<Truncation> truncation;
  uint64_t stopped_at = 0;         // The last code address that the walk reached.
  std::vector<uint64_t> pages;     // The pages of the copy that the walk read.
  std::optional<uint64_t> wanted;  // The address that the copy lacked, if that is why it is truncated.
};

class Unwinder {
 public:
  explicit Unwinder(Binaries& binaries) : binaries_(binaries) {}

  // The result is valid until the next call.
  const UnwoundStack& unwind(const AddressSpace& space, const CopiedThread& thread);

 private:
  class Walk;

  Binaries& binaries_;
  UnwoundStack stack_;
  absl::flat_hash_map<CodePlace, std::optional<unwind::Rule>> rules_from_code_;
};

}  // namespace sonde
