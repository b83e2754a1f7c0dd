#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "symbols/elf_file.h"

namespace sonde {

// By linkage name, or plain name where there is none: at how many places DWARF says that a function
// was inlined. Empty without DWARF.
std::map<std::string, uint64_t> inlined_copies(const ElfFile& elf);

}  // namespace sonde
