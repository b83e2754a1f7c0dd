// A program's static markers (USDT), from the notes that <sys/sdt.h> leaves.
#pragma once

#include "symbols/elf/elf_file.h"

namespace sonde {

struct Marker {
  std::string_view provider;
  std::string_view name;
  std::string_view arguments;  // In the assembler's syntax: "-4@%edi 8@%rsi".
  uint64_t address;
  uint64_t semaphore;  // A counter that the program tests first. Zero if it has none.
};

// One for each place; several may share a name.
std::vector<Marker> markers_of(const ElfFile& elf);

}  // namespace sonde
