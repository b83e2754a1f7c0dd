// A program's static markers (USDT), from the notes that <sys/sdt.h> leaves.
#pragma once

#include "symbols/elf/elf_file.h"

namespace sonde {

struct Marker {
  std::string_view provider;
  std::string_view name;
  std::string_view arguments;  // The operands, in the assembler's syntax: "-4@%edi 8@%rsi".
  uint64_t address;
  uint64_t semaphore;  // The address of a counter that the program tests before it fires, or zero.
};

// Returns one Marker for each site. Several sites may share a name.
std::vector<Marker> markers_of(const ElfFile& elf);

}  // namespace sonde
