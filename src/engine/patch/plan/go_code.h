// What the planner must know to hook Go's functions.
//
// Go's runtime finds a function by any address that it meets, so it must meet none of sonde's. No return
// address is redirected, and no instruction is moved that calls or may fault. The runtime does not preempt a
// goroutine at an address that it does not know, so a stub that is entered and left by jumps is as good as
// invisible.
//
// Most functions begin by checking for room on the stack, and start again once it has grown. So the check is
// moved to the stub, and the call is counted behind it.
#pragma once

#include "symbols/code/instruction.h"
#include "symbols/code/object_code.h"
#include "symbols/unwind/go_table.h"

namespace sonde::patch {

class GoCode {
 public:
  GoCode() = default;  // It has no functions.
  // The error says why the object's Go functions cannot be hooked.
  static Result<GoCode> read(const ElfFile& elf);

  // A program that uses cgo has C's functions too.
  bool contains(uint64_t address) const { return function_at(address) != nullptr; }
  // Why the function's entry must be left alone; empty if it need not be.
  std::string_view entry_refusal(const CodeUnit& unit) const;

  // The end of the function that resumes a preempted goroutine, from the instruction at which no register is
  // in use. The address to resume at is then `frame_size` bytes above the stack pointer.
  struct Resumption {
    uint64_t start = 0;
    uint64_t end = 0;
    int32_t frame_size = 0;
  };
  const Resumption& resumption() const { return resumption_; }

 private:
  const GoFunction* function_at(uint64_t address) const;

  std::vector<GoFunction> functions_;
  Resumption resumption_;
};

}  // namespace sonde::patch
