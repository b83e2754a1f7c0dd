// Follows a copy of a stack through a process's code.
//
// Most frames take one step by the rule for their address. The rest of this file is for the others: code
// without a table, tables that name registers which only the innermost frame has, stacks that begin without
// a mark, and frames that lie outside the copy.
#pragma once

#include "model/stacks/truncations.h"
#include "symbols/unwind/stack_copy.h"
#include "target/code/task_history.h"

namespace sonde {

// A thread at the moment when its stack was copied.
struct CopiedThread {
  unwind::State state;
  const StackCopy& memory;
  bool is_innermost = true;  // Otherwise an engine has walked some frames already, up to `state`.
  const unwind::Registers* registers = nullptr;
  // The return addresses that the kernel found by following frame pointers, if it was asked to.
  std::span<const uint64_t> chain;
};

struct UnwoundStack {
  std::vector<uint64_t> addresses;  // The innermost first. All but that are one short of a return address.
  std::vector<unwind::Rule> rules;  // The one that was followed at each.
  std::optional<Truncation> truncation;
  uint64_t stopped_at = 0;         // The address of code that the walk had come to.
  std::vector<uint64_t> pages;     // Those of the copy that it read.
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
