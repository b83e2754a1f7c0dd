#include "symbols/code/linkage.h"

#include <algorithm>

#include "symbols/code/instruction.h"

namespace sonde {

absl::flat_hash_map<uint32_t, std::vector<std::string_view>> ifunc_implementations(const ObjectCode& code) {
  absl::flat_hash_map<uint32_t, std::vector<std::string_view>> implementations;
  for (const CodeUnit& resolver : code.units()) {
    // These two pick the kernel's vDSO, and name code of their own only for kernels without one.
    const auto picks_vdso = [](std::string_view name) { return name == "time" || name == "gettimeofday"; };
    if (resolver.resolves.empty() || std::ranges::any_of(resolver.resolves, picks_vdso)) continue;
    // Any function whose address the resolver takes is one that it can select.
    for (const Instruction& instruction : decode_range(code.elf(), resolver.start, resolver.end)) {
      if (instruction.is_direct_branch()) continue;
      uint64_t address = instruction.role == Role::load_address ? instruction.memory_address() : 0;
      if (address == 0 && !code.elf().position_independent()) address = instruction.immediate;
      const CodeUnit* unit = code.unit_at(address);
      if (unit == nullptr || unit->start != address || unit == &resolver) continue;
      std::vector<std::string_view>& names = implementations[code.index_of(*unit)];
      for (const std::string_view name : resolver.resolves) {
        if (std::ranges::find(names, name) == names.end()) names.push_back(name);
      }
    }
  }
  return implementations;
}

std::vector<LinkageEntry> linkage_entries(const ElfFile& elf) {
  std::vector<LinkageEntry> entries;
  for (const Section& section : elf.sections()) {
    if (!section.name.starts_with(".plt")) continue;
    for (const Instruction& instruction :
         decode_range(elf, section.address, section.address + section.bytes.size())) {
      if (instruction.flow == Flow::indirect_jump && instruction.base == Base::rip) {
        entries.push_back({instruction.address, instruction.memory_address()});
      }
    }
  }
  return entries;
}

}  // namespace sonde
