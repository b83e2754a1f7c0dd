#include "symbols/dwarf/locations.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>

#include "port/machine.h"

namespace sonde::dwarf {
namespace {

using Operations = std::span<const Dwarf_Op>;

struct RegisterPlus {
  uint64_t number;
  int64_t offset;
};

std::optional<uint64_t> named_register(const Dwarf_Op& operation) {
  if (operation.atom >= DW_OP_reg0 && operation.atom <= DW_OP_reg31) return operation.atom - DW_OP_reg0;
  return operation.atom == DW_OP_regx ? std::optional{operation.number} : std::nullopt;
}

std::optional<RegisterPlus> register_plus(const Dwarf_Op& operation) {
  if (operation.atom >= DW_OP_breg0 && operation.atom <= DW_OP_breg31)
    return RegisterPlus{static_cast<uint64_t>(operation.atom - DW_OP_breg0),
                        static_cast<int64_t>(operation.number)};
  if (operation.atom == DW_OP_bregx)
    return RegisterPlus{operation.number, static_cast<int64_t>(operation.number2)};
  return std::nullopt;
}

std::optional<uint64_t> constant_of(const Dwarf_Op& operation) {
  if (operation.atom >= DW_OP_lit0 && operation.atom <= DW_OP_lit31) return operation.atom - DW_OP_lit0;
  if (operation.atom >= DW_OP_const1u && operation.atom <= DW_OP_consts) return operation.number;
  return std::nullopt;
}

// Go writes a single location as a block, which libdw refuses from DWARF 4 on. A short block has the same
// bytes as the form that libdw expects.
Dwarf_Attribute* as_expression(Dwarf_Attribute* attribute) {
  constexpr uint64_t kLongestShortBlock = 127;
  Dwarf_Block block;
  if (dwarf_whatform(attribute) == DW_FORM_block1 && dwarf_formblock(attribute, &block) == 0 &&
      block.length <= kLongestShortBlock)
    attribute->form = DW_FORM_exprloc;
  return attribute;
}

// Returns the location expression that applies at an address. GCC gives an empty range to a value that lives
// only between two statements at one address, as the parameters of inlined functions often do. So several may
// apply, and `earliest` chooses the first or the last.
Operations operations_at(Dwarf_Attribute* attribute, uint64_t address, bool earliest = true) {
  Operations found;
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  Dwarf_Op* operations = nullptr;
  size_t count = 0;
  for (ptrdiff_t next = 0; (next = dwarf_getlocations(as_expression(attribute), next, &base, &start, &end,
                                                      &operations, &count)) > 0;) {
    if (address == start || (address > start && address < end)) found = {operations, count};
    if (earliest && !found.empty()) break;
  }
  return found;
}

// Returns the variable's location expression if it has a single one, and otherwise none.
Operations fixed_operations(Dwarf_Die& variable) {
  Dwarf_Attribute attribute;
  Dwarf_Op* operations = nullptr;
  size_t count = 0;
  if (dwarf_getlocation(as_expression(dwarf_attr(&variable, DW_AT_location, &attribute)), &operations,
                        &count) != 0)
    return {};
  return {operations, count};
}

// GCC gives a floating-point constant as a block of bytes.
std::optional<Place> constant_in(const Dwarf_Block& block) {
  if (block.length != sizeof(float) && block.length != sizeof(double)) return std::nullopt;
  Place constant{Place::Base::constant};
  std::memcpy(&constant.number, block.data, block.length);
  return constant;
}

// Returns the canonical frame address (CFA) at the point, if it is a register plus an offset.
std::optional<RegisterPlus> cfa_at(const FrameContext& point) {
  for (Dwarf_CFI* table : point.tables) {
    Dwarf_Frame* found = nullptr;
    if (dwarf_cfi_addrframe(table, point.address, &found) != 0) continue;
    const std::unique_ptr<Dwarf_Frame, void (*)(void*)> frame{found, std::free};
    Dwarf_Op* operations = nullptr;
    size_t count = 0;
    if (dwarf_frame_cfa(frame.get(), &operations, &count) == 0 && count == 1)
      return register_plus(*operations);
  }
  return std::nullopt;
}

std::optional<RegisterPlus> frame_base(FrameContext point) {
  Dwarf_Attribute attribute;
  const Operations base =
      operations_at(dwarf_attr(&point.function, DW_AT_frame_base, &attribute), point.address);
  if (base.size() != 1) return std::nullopt;
  if (base[0].atom == DW_OP_call_frame_cfa) return cfa_at(point);
  const std::optional<uint64_t> number = named_register(base[0]);
  // Without a frame pointer, LLVM names the stack pointer, and means its value once the prologue has moved
  // it.
  Dwarf_Addr entry = 0;
  if (number == port::kStackPointer && dwarf_entrypc(&point.function, &entry) == 0 && entry == point.address)
    return std::nullopt;
  return number ? RegisterPlus{*number, 0} : register_plus(base[0]);
}

std::optional<Place> evaluate(Operations operations, Dwarf_Attribute& attribute, const FrameContext& point) {
  const Dwarf_Op& first = operations.front();
  const bool is_value = operations.back().atom == DW_OP_stack_value;
  if (operations.size() > (is_value ? 2U : 1U)) {
    if (operations.size() != 2 || operations[1].atom != DW_OP_deref) return std::nullopt;
    std::optional<Place> pointer = evaluate(operations.first(1), attribute, point);
    if (pointer) pointer->loads.push_back(0);
    return pointer;
  }
  if (const std::optional<uint64_t> number = named_register(first))
    return Place{Place::Base::in_register, *number};
  if (const std::optional<uint64_t> constant = constant_of(first); constant && is_value)
    return Place{Place::Base::constant, *constant};
  if (Dwarf_Block block; first.atom == DW_OP_implicit_value)
    return dwarf_getlocation_implicit_value(&attribute, &first, &block) == 0 ? constant_in(block)
                                                                             : std::nullopt;
  std::optional<RegisterPlus> address = register_plus(first);
  if (first.atom == DW_OP_call_frame_cfa) address = cfa_at(point);
  if (first.atom == DW_OP_fbreg) {
    address = frame_base(point);
    if (address) address->offset += static_cast<int64_t>(first.number);
  }
  if (is_value) {
    if (!address || address->offset != 0) return std::nullopt;
    return Place{Place::Base::in_register, address->number};
  }
  if (address) return Place{Place::Base::in_register, address->number, {address->offset}};
  Dwarf_Attribute indexed;
  Dwarf_Addr in_object = first.number;
  if (first.atom == DW_OP_addr ||
      (first.atom == DW_OP_addrx && dwarf_getlocation_attr(&attribute, &first, &indexed) == 0 &&
       dwarf_formaddr(&indexed, &in_object) == 0))
    return Place{Place::Base::in_object, in_object, {0}};
  return std::nullopt;
}

std::optional<Place> evaluate_pieces(Operations operations, Dwarf_Attribute& attribute,
                                     const FrameContext& point) {
  if (operations.back().atom != DW_OP_piece) return evaluate(operations, attribute, point);
  Place whole;
  while (!operations.empty()) {
    const auto size =
        static_cast<size_t>(std::ranges::find(operations, DW_OP_piece, &Dwarf_Op::atom) - operations.begin());
    whole.pieces.push_back({operations[size].number,
                            size == 0 ? std::nullopt : evaluate(operations.first(size), attribute, point)});
    operations = operations.subspan(size + 1);
  }
  return whole;
}

}  // namespace

Result<Place> place_of(Dwarf_Die& variable, const FrameContext& point) {
  Dwarf_Attribute attribute;
  Dwarf_Sword constant = 0;
  if (dwarf_attr_integrate(&variable, DW_AT_const_value, &attribute) != nullptr) {
    const bool is_signed =
        dwarf_whatform(&attribute) == DW_FORM_sdata && dwarf_formsdata(&attribute, &constant) == 0;
    const std::optional<uint64_t> number = is_signed ? constant : number_of(variable, DW_AT_const_value);
    if (number) return Place{Place::Base::constant, *number};
    Dwarf_Block block;
    const std::optional<Place> bytes =
        dwarf_formblock(&attribute, &block) == 0 ? constant_in(block) : std::nullopt;
    if (bytes) return *bytes;
  }
  const Operations operations = operations_at(dwarf_attr_integrate(&variable, DW_AT_location, &attribute),
                                              point.address, dwarf_tag(&variable) == DW_TAG_formal_parameter);
  if (operations.empty()) return error("is optimised out here");
  if (operations.back().atom == DW_OP_form_tls_address ||
      operations.back().atom == DW_OP_GNU_push_tls_address)
    return error("is local to each thread, where a probe cannot find it");
  const std::optional<Place> place = evaluate_pieces(operations, attribute, point);
  if (!place) return error("is in no one register or address here, because of optimisation");
  return *place;
}

bool has_fixed_place(Dwarf_Die& variable) { return !fixed_operations(variable).empty(); }

bool lives_in_frame(Dwarf_Die& variable) {
  const Operations operations = fixed_operations(variable);
  return !operations.empty() && (operations[0].atom == DW_OP_fbreg || register_plus(operations[0]));
}

}  // namespace sonde::dwarf
