// Finds what was stripped from an object.
#pragma once

#include <optional>
#include <string>

#include "symbols/elf_file.h"

namespace sonde {

// Looks by build ID and by debuglink, under `root` (a process's view, or "") and under our own, and
// then asks debuginfod if DEBUGINFOD_URLS is set. A file of another build is never returned.
std::optional<ElfFile> find_debug_file(const ElfFile& object, const std::string& root = {});

// How to get each object's symbols: "install coreutils-dbgsym, or set DEBUGINFOD_URLS".
std::vector<std::string> debug_symbols_advice(const std::vector<std::string>& paths);

}  // namespace sonde
