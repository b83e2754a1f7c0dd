// Copies of the files that recordings need for their names, so that a rebuild, an upgrade or the end of a
// container does not take those away. They are in perf's cache, ~/.debug, and perf finds them there too.
#pragma once

#include "symbols/elf/elf_file.h"

namespace sonde {

// Returns the twenty bytes of the build ID that a recording has room for, or nothing if the file has none.
std::string recorded_build_id(const ElfFile& file);

// A file without a build ID, and a JIT's map, are identified by a *fingerprint* instead. A recording stores
// it in the field for the inode's generation. A real generation has only 32 bits, so the two cannot be
// confused.
uint64_t fingerprint_of(const ElfFile& file);
uint64_t as_fingerprint(uint64_t any_number);
bool is_fingerprint(uint64_t generation);

// These return the paths at which the cache may hold a copy, whose identity the caller must check. `part` is
// "elf", "debug" or "vdso".
std::vector<std::string> cached_build_paths(const std::string& build_id, std::string_view part);
std::vector<std::string> cached_fingerprint_paths(uint64_t fingerprint);

// Puts the file in the cache, with its separate debug file if that is beneath `root` or on this machine. A
// copy that is there already stays.
Result<void> cache_build(const ElfFile& file, const std::string& root);
Result<void> cache_jit_map(uint64_t fingerprint, std::string_view text);

}  // namespace sonde
