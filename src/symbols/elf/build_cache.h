// Copies of the files that recordings need for their names, so that a rebuild, an upgrade or the end of a
// container does not take those away. They are in perf's cache, ~/.debug, and perf finds them there too.
#pragma once

#include "symbols/elf/elf_file.h"

namespace sonde {

// A recording has room for twenty bytes of a build ID. It is empty if the file has none.
std::string recorded_build_id(const ElfFile& file);

// A file without a build ID, and a JIT's map, are known by a *fingerprint* instead. A recording has it in
// place of the inode's generation, which has only 32 bits and so is never mistaken for one.
uint64_t fingerprint_of(const ElfFile& file);
uint64_t as_fingerprint(uint64_t any_number);
bool is_fingerprint(uint64_t generation);

// Where copies may be. `part` is "elf", "debug" or "vdso". Whoever opens one must check its build.
std::vector<std::string> kept_builds(const std::string& build_id, std::string_view part);
std::vector<std::string> kept_by_fingerprint(uint64_t fingerprint);

// It keeps the separate debug file too, if that is beneath `root` or on this machine. A copy that is there
// already stays.
Result<void> keep_build(const ElfFile& file, const std::string& root);
Result<void> keep_jit_map(uint64_t fingerprint, std::string_view text);

}  // namespace sonde
