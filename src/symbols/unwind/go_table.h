// The table of functions that Go's runtime keeps for its own tracebacks (pclntab). Go's linker writes no
// .eh_frame, and stripping leaves this table alone, so it gives both the names and the frames of Go code.
#pragma once

#include "symbols/elf/elf_file.h"

namespace sonde {

struct GoFunction {
  uint64_t start;
  uint64_t end;
  std::string_view name;
  Bytes frame_sizes;  // Encoded; see frame_size_at().
  bool is_outermost;  // A goroutine, a thread or a signal handler begins with this function.
  bool switches_stacks;
  bool is_assembly;

  // The distance from the stack pointer to the return address at one of the function's instructions.
  std::optional<int32_t> frame_size_at(uint64_t address) const;
};

// Returns the functions in order of address, or none unless the object is a 64-bit build of Go 1.16 or later.
std::vector<GoFunction> read_go_functions(const ElfFile& elf);

}  // namespace sonde
