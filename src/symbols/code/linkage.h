// The indirections that linkers add: IFUNCs and the procedure linkage table.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string_view>
#include <vector>

#include "symbols/code/object_code.h"

namespace sonde {

// Maps the index of a unit to the IFUNC symbols whose resolvers can select it. A resolver picks one
// implementation for the machine at hand, so hooking them all counts exactly the calls of that one.
absl::flat_hash_map<uint32_t, std::vector<std::string_view>> ifunc_implementations(const ObjectCode& code);

// A PLT entry's jump, and the GOT slot that it jumps through.
struct LinkageEntry {
  uint64_t address;
  uint64_t slot;
};

std::vector<LinkageEntry> linkage_entries(const ElfFile& elf);

}  // namespace sonde
