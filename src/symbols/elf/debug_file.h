// Finds what was stripped from an object.
#pragma once

#include <optional>
#include <string>

#include "symbols/elf/elf_file.h"

namespace sonde {

// Looks by build ID and by debuglink, under `root` (a process's view, or "") and under our own, then
// among the copies that recordings keep, and then asks debuginfod if DEBUGINFOD_URLS is set. A file of
// another build is never returned.
std::optional<ElfFile> find_debug_file(const ElfFile& object, const std::string& root = {});

// The same, without asking debuginfod.
std::optional<ElfFile> find_local_debug_file(const ElfFile& object, const std::string& root);

// The file with DWARF for a build that is not at hand, such as the running kernel: one of `places`, or
// else found as above.
std::optional<ElfFile> find_build(const std::string& build_id, std::vector<std::string> places);

// Whether it lies where a distribution puts its files.
bool could_be_packaged(std::string_view path);

// How to get each object's symbols: "install coreutils-dbgsym, or set DEBUGINFOD_URLS".
std::vector<std::string> debug_symbols_advice(const std::vector<std::string>& paths);

// The same for an object's DWARF.
std::string dwarf_advice(const std::string& path);

}  // namespace sonde
