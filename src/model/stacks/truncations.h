// Why stacks could not be followed to the start of their threads.
#pragma once

#include "model/profile/profile.h"
#include "symbols/binaries.h"

namespace sonde {

// Recordings hold these numbers, so new ones go at the end.
enum class Truncation {
  unrecorded,
  too_deep,
  no_rule,            // The code has no unwind table and keeps no frame pointer.
  no_file,            // The file that has the code's table cannot be read.
  no_caller,          // The table leads to something that is not a caller.
  beyond_copy,        // The stack goes on past the part that was copied.
  absent_page,        // The copy stopped at a page that was not in memory.
  foreign_registers,  // The code is for another kind of machine.
  unsent              // The engine counted the call, and had no room to send its stack.
};

// A recording stores the cause in the call chain itself, as extra PERF_CONTEXT_USER marks at its end, which
// perf ignores. There are two marks, and then as many more as the number of the cause.
constexpr size_t marks_for(Truncation cause) { return 2 + static_cast<size_t>(cause); }
constexpr std::optional<Truncation> truncation_in(size_t marks) {
  if (marks < marks_for(Truncation::unrecorded)) return std::nullopt;
  return marks > marks_for(Truncation::unsent) ? Truncation::unrecorded : static_cast<Truncation>(marks - 2);
}

// Finds the cause for a stack that an engine walked in place, not in a copy. `stack` is innermost first.
Truncation truncation_of(std::span<const CodePlace> stack, Binaries& binaries);

class Truncations {
 public:
  // `last` is the outermost frame that was found.
  void add(Truncation cause, CodePlace last, uint64_t count = 1);
  bool has(Truncation cause) const;

  // Adds the number of truncated stacks to the losses, and a note for each cause.
  void describe(const Binaries& binaries, RunFacts& facts) const;

 private:
  std::map<Truncation, std::map<uint32_t, uint64_t>> counts_;  // By cause and binary.
};

}  // namespace sonde
