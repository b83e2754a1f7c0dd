#include "symbols/inlined_copies.h"

#include <absl/container/flat_hash_map.h>
#include <dwarf.h>
#include <elfutils/libdw.h>

#include <memory>
#include <vector>

namespace sonde {
namespace {

const char* name_of(Dwarf_Die& die) {
  Dwarf_Attribute attribute;
  const char* linkage = dwarf_formstring(dwarf_attr_integrate(&die, DW_AT_linkage_name, &attribute));
  return linkage != nullptr ? linkage : dwarf_diename(&die);
}

bool can_hold_code(int tag) {
  return tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block ||
         tag == DW_TAG_namespace;
}

}  // namespace

std::map<std::string, uint64_t> inlined_copies(const ElfFile& elf) {
  if (elf.section(".debug_info") == nullptr) return {};
  const std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf{dwarf_begin(elf.descriptor().get(), DWARF_C_READ),
                                                      dwarf_end};
  absl::flat_hash_map<const char*, uint64_t> by_text;
  std::vector<Dwarf_Die> pending;
  Dwarf_Die die;
  for (Dwarf_CU* unit = nullptr;
       dwarf_get_units(dwarf.get(), unit, &unit, nullptr, nullptr, &die, nullptr) == 0;) {
    for (pending = {die}; !pending.empty();) {
      Dwarf_Die parent = pending.back();
      pending.pop_back();
      for (int status = dwarf_child(&parent, &die); status == 0; status = dwarf_siblingof(&die, &die)) {
        const int tag = dwarf_tag(&die);
        if (tag == DW_TAG_inlined_subroutine) ++by_text[name_of(die)];
        if (can_hold_code(tag)) pending.push_back(die);
      }
    }
  }
  std::map<std::string, uint64_t> copies;
  for (const auto& [name, count] : by_text) {
    if (name != nullptr) copies[name] += count;
  }
  return copies;
}

}  // namespace sonde
