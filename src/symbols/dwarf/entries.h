// Helpers for DWARF's entries (DIEs) that the files of this folder share.
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <optional>
#include <string_view>
#include <vector>

namespace sonde::dwarf {

inline std::string_view text_or_empty(const char* text) { return text != nullptr ? text : ""; }

inline std::vector<Dwarf_Die> units_of(Dwarf* dwarf) {
  std::vector<Dwarf_Die> units;
  Dwarf_Die die;
  Dwarf_Die split;
  uint8_t kind = 0;
  for (Dwarf_CU* unit = nullptr; dwarf_get_units(dwarf, unit, &unit, nullptr, &kind, &die, &split) == 0;)
    units.push_back(kind == DW_UT_skeleton && split.addr != nullptr ? split : die);
  return units;
}

template <typename Visit>
void for_each_child(Dwarf_Die parent, Visit visit) {
  Dwarf_Die die;
  for (int status = dwarf_child(&parent, &die); status == 0; status = dwarf_siblingof(&die, &die)) visit(die);
}

// referenced() and number_of() look in the DIE's abstract origin and specification as well.
inline std::optional<Dwarf_Die> referenced(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Die target;
  if (dwarf_formref_die(dwarf_attr_integrate(&die, name, &attribute), &target) == nullptr)
    return std::nullopt;
  return target;
}

inline std::optional<uint64_t> number_of(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  if (dwarf_formudata(dwarf_attr_integrate(&die, name, &attribute), &number) != 0) return std::nullopt;
  return number;
}

inline bool is_function(int tag) { return tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine; }

inline bool can_hold_code(int tag) {
  return is_function(tag) || tag == DW_TAG_lexical_block || tag == DW_TAG_namespace;
}

// Whether a function's DIE may be nested in a DIE with this tag, even if its code lies elsewhere.
inline bool can_describe_functions(int tag) {
  return can_hold_code(tag) || tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
         tag == DW_TAG_module;
}

}  // namespace sonde::dwarf
