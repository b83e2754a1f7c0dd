// Compiles a handler to machine code, for a hook in the target or for sonde itself. Each port defines this.
//
// The code is one function, an ir::NativeHandler (ir/core/native.h). It may be copied to any address, and it
// touches no vector register. Variables stay in the frame, where the caller finds the results afterwards.
#pragma once

#include <optional>
#include <span>

#include "ir/core/native.h"
#include "ir/program.h"

namespace sonde::ir {

// For unwinders: from this offset on, the return address lies `size` bytes above the stack pointer.
struct StackUse {
  uint32_t offset;
  uint8_t size;
  // The caller's port::kBaseRegister is on top of the stack. The code changes no other that a caller relies
  // on.
  bool has_saved_base = false;
};

struct NativeCode {
  std::string bytes;  // Constants, and then instructions. They need the alignment of a word.
  uint32_t entry = 0;
  std::vector<StackUse> stack;
  uint32_t frame_words = 0;
};

// `tables` is indexed by Table::number.
NativeCode compile_to_machine_code(const Program& program, std::span<const TableLayout> tables = {});

// A handler's *shortcut* does its usual case in a few instructions, straight from a function's stub, with the
// program's registers where they are. It calls nothing and is no transaction. At anything that would need
// either, it gives up before it has had any effect, and the stub enters the agent to run the whole handler.
//
// It is called as port/agent.h describes, and yields a ShortcutOutcome (ir/core/native.h).
struct ShortcutRules {
  // A filter's outcome is its first variable. Any other handler is done when it reaches its end.
  bool is_filter = false;
  // The shortcut may read this table's words freely, and one other word besides.
  std::optional<uint32_t> control_table;
  bool is_one_step = false;  // As for Transaction::run(). It lets the shortcut end by adding to a word.
};

// Returns nothing if the handler has too many variables.
std::optional<NativeCode> compile_shortcut(const Program& program, const ShortcutRules& rules,
                                           std::span<const TableLayout> tables = {});

}  // namespace sonde::ir
