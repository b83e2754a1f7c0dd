#include "symbols/dwarf/types.h"

namespace sonde::dwarf {
namespace {

std::optional<Dwarf_Die> entry_at(Dwarf* dwarf, uint64_t id) {
  Dwarf_Die die;
  if (dwarf_die_addr_die(dwarf, reinterpret_cast<void*>(id), &die) == nullptr) return std::nullopt;
  return referenced(die, DW_AT_signature).value_or(die);
}

bool is_signed(Dwarf_Die& die) {
  Dwarf_Die base = referenced(die, DW_AT_type).value_or(die);
  dwarf_peel_type(&base, &base);
  const uint64_t encoding = number_of(base, DW_AT_encoding).value_or(0);
  return encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
}

std::vector<uint64_t> dimensions_of(const Dwarf_Die& array) {
  std::vector<uint64_t> dimensions;
  for_each_child(array, [&](Dwarf_Die& range) {
    const std::optional<uint64_t> last = number_of(range, DW_AT_upper_bound);
    dimensions.push_back(last ? *last + 1 : number_of(range, DW_AT_count).value_or(0));
  });
  return dimensions;
}

bool is_variadic(const Dwarf_Die& function) {
  bool variadic = false;
  for_each_child(function,
                 [&](Dwarf_Die& child) { variadic |= dwarf_tag(&child) == DW_TAG_unspecified_parameters; });
  return variadic;
}

// Whether the member function's only parameter, besides `this`, is a reference to its own class.
bool takes_only_its_class(const Dwarf_Die& function, Dwarf_Die& whole) {
  std::vector<std::optional<Dwarf_Die>> parameters;
  for_each_child(function, [&](Dwarf_Die& child) {
    if (dwarf_tag(&child) == DW_TAG_formal_parameter && dwarf_hasattr(&child, DW_AT_artificial) == 0)
      parameters.push_back(referenced(child, DW_AT_type));
  });
  std::optional<Dwarf_Die> reference = parameters.size() == 1 ? parameters.front() : std::nullopt;
  if (!reference || dwarf_peel_type(&*reference, &*reference) != 0 ||
      dwarf_tag(&*reference) == DW_TAG_pointer_type)
    return false;
  std::optional<Dwarf_Die> target = referenced(*reference, DW_AT_type);
  return target && dwarf_peel_type(&*target, &*target) == 0 &&
         text_or_empty(dwarf_diename(&*target)) == text_or_empty(dwarf_diename(&whole));
}

bool is_own_copier_or_destructor(Dwarf_Die& member, Dwarf_Die& whole) {
  if (dwarf_tag(&member) != DW_TAG_subprogram || dwarf_hasattr(&member, DW_AT_artificial) != 0 ||
      dwarf_hasattr(&member, DW_AT_deleted) != 0 ||
      number_of(member, DW_AT_defaulted) == DW_DEFAULTED_in_class)
    return false;
  const std::string_view name = text_or_empty(dwarf_diename(&member));
  const std::string_view class_name = text_or_empty(dwarf_diename(&whole));
  return name.starts_with('~') ||
         (name == class_name.substr(0, class_name.find('<')) && takes_only_its_class(member, whole));
}

}  // namespace

Type Types::type_of(Dwarf_Die& die) const {
  const std::optional<Dwarf_Die> type = referenced(die, DW_AT_type);
  return type ? type_at(*type) : Type{};
}

TypeFacts Types::facts_of(uint64_t id) const {
  const std::optional<Dwarf_Die> entry = entry_at(dwarf_, id);
  if (!entry) return {};
  Dwarf_Die die = *entry;
  const std::string_view name = text_or_empty(dwarf_diename(&die));
  const Type target = type_of(die);
  Dwarf_Word size = 0;
  dwarf_aggregate_size(&die, &size);
  switch (dwarf_tag(&die)) {
    case DW_TAG_base_type: {
      const uint64_t encoding = number_of(die, DW_AT_encoding).value_or(0);
      const bool floating = encoding == DW_ATE_float || encoding == DW_ATE_complex_float;
      return {floating ? TypeKind::floating : TypeKind::integer, name, size, floating || is_signed(die)};
    }
    case DW_TAG_enumeration_type: return {TypeKind::enumeration, name, size, is_signed(die)};
    case DW_TAG_pointer_type:
    case DW_TAG_ptr_to_member_type: return {TypeKind::pointer, {}, size, false, target};
    case DW_TAG_reference_type:
    case DW_TAG_rvalue_reference_type: return {TypeKind::reference, {}, size, false, target};
    case DW_TAG_array_type: return {TypeKind::array, {}, size, false, target, dimensions_of(die)};
    case DW_TAG_structure_type:
    case DW_TAG_class_type: return {TypeKind::structure, name, size};
    case DW_TAG_union_type: return {TypeKind::union_type, name, size};
    case DW_TAG_typedef:
    case DW_TAG_unspecified_type: return {TypeKind::alias, name, 0, false, target};
    case DW_TAG_const_type: return {TypeKind::qualified, "const", 0, false, target};
    case DW_TAG_volatile_type: return {TypeKind::qualified, "volatile", 0, false, target};
    case DW_TAG_atomic_type: return {TypeKind::qualified, "_Atomic", 0, false, target};
    case DW_TAG_restrict_type: return {TypeKind::qualified, {}, 0, false, target};
    case DW_TAG_subprogram:
    case DW_TAG_subroutine_type: return {TypeKind::function, {}, 0, false, target, {}, is_variadic(die)};
    default: return {};
  }
}

// A source file that only passes a structure along has just its name, so other units are searched.
Dwarf_Die Types::definition_of(Dwarf_Die declared) const {
  if (dwarf_hasattr(&declared, DW_AT_declaration) == 0 || dwarf_tag(&declared) == DW_TAG_subprogram)
    return declared;
  const std::string_view name = text_or_empty(dwarf_diename(&declared));
  const int tag = dwarf_tag(&declared);
  std::optional<Dwarf_Die> found;
  for (std::vector<Dwarf_Die> pending = units_of(dwarf_); !found && !pending.empty();) {
    const Dwarf_Die parent = pending.back();
    pending.pop_back();
    for_each_child(parent, [&](Dwarf_Die& die) {
      if (dwarf_tag(&die) == DW_TAG_namespace) pending.push_back(die);
      if (dwarf_tag(&die) == tag && dwarf_hasattr(&die, DW_AT_declaration) == 0 &&
          text_or_empty(dwarf_diename(&die)) == name)
        found = die;
    });
  }
  return found.value_or(declared);
}

Member Types::field_of(Dwarf_Die& die) const {
  Member field{text_or_empty(dwarf_diename(&die)), type_of(die)};
  field.bit_size = static_cast<uint32_t>(number_of(die, DW_AT_bit_size).value_or(0));
  field.bit_offset = number_of(die, DW_AT_data_bit_offset)
                         .value_or(number_of(die, DW_AT_data_member_location).value_or(0) * 8);
  // Before DWARF 4, a bit field is placed from the top of its word.
  if (const std::optional<uint64_t> from_top = number_of(die, DW_AT_bit_offset))
    field.bit_offset += number_of(die, DW_AT_byte_size).value_or(0) * 8 - *from_top - field.bit_size;
  return field;
}

std::vector<Member> Types::members_of(uint64_t id) const {
  const std::optional<Dwarf_Die> entry = entry_at(dwarf_, id);
  if (!entry) return {};
  std::vector<Member> members;
  for_each_child(definition_of(*entry), [&](Dwarf_Die& die) {
    const int tag = dwarf_tag(&die);
    // A virtual base class, or a static member, has no fixed place in the object.
    const bool placed =
        dwarf_hasattr(&die, DW_AT_virtuality) == 0 && dwarf_hasattr(&die, DW_AT_declaration) == 0;
    if (tag == DW_TAG_formal_parameter || ((tag == DW_TAG_member || tag == DW_TAG_inheritance) && placed))
      members.push_back(field_of(die));
  });
  return members;
}

// Clang says how a class is passed, and gcc does not.
bool Types::manages_itself(uint64_t id) const {
  const std::optional<Dwarf_Die> entry = entry_at(dwarf_, id);
  if (!entry) return false;
  Dwarf_Die whole = definition_of(*entry);
  if (const std::optional<uint64_t> passing = number_of(whole, DW_AT_calling_convention))
    return *passing == DW_CC_pass_by_reference;
  bool found = dwarf_hasattr(&whole, DW_AT_containing_type) != 0;
  for_each_child(whole, [&](Dwarf_Die& member) { found |= is_own_copier_or_destructor(member, whole); });
  return found;
}

std::vector<Enumerator> Types::enumerators_of(uint64_t id) const {
  const std::optional<Dwarf_Die> entry = entry_at(dwarf_, id);
  if (!entry) return {};
  std::vector<Enumerator> all;
  for_each_child(definition_of(*entry), [&](Dwarf_Die& die) {
    const std::optional<uint64_t> value = number_of(die, DW_AT_const_value);
    if (dwarf_tag(&die) == DW_TAG_enumerator && value)
      all.push_back({text_or_empty(dwarf_diename(&die)), static_cast<int64_t>(*value)});
  });
  return all;
}

}  // namespace sonde::dwarf
