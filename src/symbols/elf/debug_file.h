// Finds the symbols and DWARF that were stripped from an object.
//
// Distributions move them to a separate debug file, and leave two clues in the object: its build ID, which
// names a file under /usr/lib/debug/.build-id, and a .gnu_debuglink section with a file name and a checksum.
// Another build's debug file would give wrong names without any sign, so each candidate must have the
// object's build ID, or the checksum if the object has no ID.
#pragma once

#include <optional>
#include <string>

#include "symbols/elf/elf_file.h"

namespace sonde {

// Looks by build ID and by debuglink, under `root` (a process's root folder, or "") and under our own; then
// in the build cache; and then asks debuginfod if DEBUGINFOD_URLS is set.
std::optional<ElfFile> find_debug_file(const ElfFile& object, const std::string& root = {});

// Does the same without asking debuginfod.
std::optional<ElfFile> find_local_debug_file(const ElfFile& object, const std::string& root);

// Finds the file with DWARF for a build whose object is not at hand, such as the running kernel. It tries
// `places`, then /usr/lib/debug/.build-id, and then debuginfod.
std::optional<ElfFile> find_build(const std::string& build_id, std::vector<std::string> places);

// Whether the path lies where a distribution puts its files.
bool could_be_packaged(std::string_view path);

// Says how to get each object's symbols: "install coreutils-dbgsym, or set DEBUGINFOD_URLS".
std::vector<std::string> debug_symbols_advice(const std::vector<std::string>& paths);

// Says how to get an object's DWARF.
std::string dwarf_advice(const std::string& path);

}  // namespace sonde
