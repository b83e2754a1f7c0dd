// Compiles a handler to machine code, for a hook in the target or for sonde itself. Each port defines this.
//
// The code is one function, an ir::NativeHandler (ir/core/native.h). It may be copied to any address, and it
// touches no vector register. Variables stay in the frame, where the caller finds the results afterwards.
#pragma once

#include <span>

#include "ir/core/native.h"
#include "ir/program.h"

namespace sonde::ir {

struct NativeCode {
  std::string bytes;  // Constants, and then instructions. They need the alignment of a word.
  uint32_t entry = 0;
  // For unwinders: within this range the return address lies `stack_size` bytes above the stack pointer, and
  // elsewhere it is on top. The code changes no register that a caller expects to be kept.
  uint32_t stack_taken_from = 0;
  uint32_t stack_taken_to = 0;
  uint8_t stack_size = 0;
  uint32_t frame_words = 0;
};

// `tables` is indexed by Table::number.
NativeCode compile_to_machine_code(const Program& program, std::span<const TableLayout> tables = {});

}  // namespace sonde::ir
