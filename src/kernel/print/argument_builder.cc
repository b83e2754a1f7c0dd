#include "kernel/print/argument_builder.h"

#include <cstdlib>

namespace sonde::print {
namespace {

using Op = Argument::Op;

// Kernels before 4.1 left these enumerators in formats by name. A name's value is its place in its list.
constexpr std::string_view kEnumerations[] = {
    "HI_SOFTIRQ TIMER_SOFTIRQ NET_TX_SOFTIRQ NET_RX_SOFTIRQ BLOCK_SOFTIRQ BLOCK_IOPOLL_SOFTIRQ "
    "TASKLET_SOFTIRQ "
    "SCHED_SOFTIRQ HRTIMER_SOFTIRQ RCU_SOFTIRQ",
    "HRTIMER_NORESTART HRTIMER_RESTART", "false true"};

template <typename... Operands>
Argument made_of(Op op, Operands... operands) {
  Argument made{op};
  (made.operands.push_back(std::move(operands)), ...);
  return made;
}

Argument folded(Argument made) {
  const bool is_constant =
      std::ranges::all_of(made.operands, [](const Argument& operand) { return operand.op == Op::constant; });
  const std::optional<uint64_t> value = is_constant ? made.number({}) : std::nullopt;
  if (value) return {Op::constant, made.bits, made.is_signed, *value};
  return made;
}

}  // namespace

std::optional<uint64_t> ArgumentBuilder::value_of(std::string_view word) const {
  if (word.find_first_of("-0123456789") == 0) return std::strtoull(std::string{word}.c_str(), nullptr, 0);
  for (const std::string_view enumeration : kEnumerations) {
    const std::vector<std::string_view> names = words_of(enumeration);
    if (const auto found = std::ranges::find(names, word); found != names.end()) return found - names.begin();
  }
  return tables_.constant(word);
}

Argument ArgumentBuilder::constant(std::string_view word) const {
  const std::optional<uint64_t> value = value_of(word);
  if (tables_.is_compatible)
    return {Op::constant, 64, false, value.value_or(0), value ? "" : std::string{word}};
  if (!value) return {};
  const std::string_view suffix = word.find_first_of("0123456789") == 0 ? word : "";
  const auto has = [&](const char* letters) {
    return suffix.find_first_of(letters) != std::string_view::npos;
  };
  const bool is_wide = *value > UINT32_MAX || (has("lL") && tables_.long_size == 8) || suffix.ends_with("LL");
  return {Op::constant, is_wide ? 64U : 32U, !has("uU") && (is_wide || *value <= INT32_MAX), *value};
}

Argument ArgumentBuilder::literal(std::string_view text) {
  TextBuffer safe;
  safe.put_printable_lines(text);
  return {.op = Op::literal, .text = std::string{safe.text()}};
}

std::optional<Argument> ArgumentBuilder::field(Op op, std::string_view name) const {
  const auto found = std::ranges::find(fields_, name, &RecordField::name);
  if (found == fields_.end()) return std::nullopt;
  Argument made{.op = op, .field = &*found};
  if (op != Op::field || found->is_dynamic) return made;
  made.direct_offset = found->offset;
  made.direct_size = found->size;
  if (!found->is_array && !tables_.is_compatible) {
    made.bits = std::min(found->size, 8U) * 8;
    made.is_signed = found->is_signed;
  }
  return made;
}

std::optional<uint32_t> ArgumentBuilder::size_of(std::string_view type) const {
  constexpr std::pair<std::string_view, uint32_t> kSizes[] = {
      {"long long", 8}, {"long", 0}, {"long int", 0}, {"*", 0},   {"size_t", 0}, {"char", 1},
      {"short", 2},     {"int", 4},  {"unsigned", 4}, {"u8", 1},  {"s8", 1},     {"u16", 2},
      {"s16", 2},       {"u32", 4},  {"s32", 4},      {"u64", 8}, {"s64", 8}};
  for (const auto& [ending, size] : kSizes) {
    if (type.ends_with(ending)) return size != 0 ? size : tables_.long_size;
  }
  return std::nullopt;
}

Argument ArgumentBuilder::cast(std::string_view type, Argument operand) const {
  Argument made = made_of(Op::cast, std::move(operand));
  made.bits = size_of(type).value_or(8) * 8;
  made.is_signed = !tables_.is_compatible && (type == "int" || type == "long" || type == "long long" ||
                                              type == "short" || (type.starts_with('s') && type.size() <= 3));
  if (const Argument& inner = made.operands[0];
      inner.bits >= made.bits || (!inner.is_signed && inner.bits >= inner.direct_size * 8)) {
    made.direct_offset = inner.direct_offset;
    made.direct_size = inner.direct_size;
  }
  return folded(std::move(made));
}

Argument ArgumentBuilder::element(Argument array, Argument index) {
  Argument made = made_of(Op::element, std::move(array), std::move(index));
  const RecordField* field = made.operands[0].sole_field();
  if (const Argument& at = made.operands[1];
      field != nullptr && !field->is_dynamic && at.op == Op::constant && at.value < UINT16_MAX) {
    made.direct_offset = field->offset + static_cast<uint32_t>(at.value) * field->element_size;
    made.direct_size = field->element_size;
  }
  return made;
}

// C's usual arithmetic conversions.
void ArgumentBuilder::give_common_type(Argument& made, const Argument& one, const Argument& other) const {
  made.bits = tables_.is_compatible ? 64 : std::max({one.bits, other.bits, 32U});
  made.is_signed = !tables_.is_compatible && (one.is_signed || one.bits < made.bits) &&
                   (other.is_signed || other.bits < made.bits);
}

Argument ArgumentBuilder::operation(Op op, Argument left, Argument right) const {
  Argument made = made_of(op, std::move(left), std::move(right));
  give_common_type(made, made.operands[0],
                   made.operands[op == Op::shift_left || op == Op::shift_right ? 0 : 1]);
  return folded(std::move(made));
}

Argument ArgumentBuilder::choice(Argument test, Argument chosen, Argument other) const {
  if (test.op == Op::constant) return test.value != 0 ? std::move(chosen) : std::move(other);
  Argument made = made_of(Op::choice, std::move(test), std::move(chosen), std::move(other));
  give_common_type(made, made.operands[1], made.operands[2]);
  return made;
}

}  // namespace sonde::print
