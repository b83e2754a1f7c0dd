#include "kernel/print/argument.h"

#include "kernel/print/conversion.h"

namespace sonde::print {
namespace {

using Op = Argument::Op;

std::optional<uint64_t> divided(const Argument& how, uint64_t a, uint64_t b) {
  if (b == 0) return std::nullopt;
  if (!how.is_signed) return how.op == Op::quotient ? a / b : a % b;
  const auto [x, y] = std::pair{__int128_t{static_cast<int64_t>(a)}, __int128_t{static_cast<int64_t>(b)}};
  return static_cast<uint64_t>(how.op == Op::quotient ? x / y : x % y);
}

std::optional<uint64_t> computed(const Argument& how, uint64_t a, uint64_t b) {
  const auto is_less = [&](uint64_t x, uint64_t y) {
    return how.is_signed ? static_cast<int64_t>(x) < static_cast<int64_t>(y) : x < y;
  };
  switch (how.op) {
    case Op::logical_not: return b == 0;
    case Op::complement: return ~b;
    case Op::logical_and: return a != 0 && b != 0;
    case Op::logical_or: return a != 0 || b != 0;
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::shift_left: return a << (b & 63);
    case Op::shift_right:
      return how.is_signed ? static_cast<uint64_t>(static_cast<int64_t>(a) >> (b & 63)) : a >> (b & 63);
    case Op::sum: return a + b;
    case Op::difference: return a - b;
    case Op::product: return a * b;
    case Op::equal: return a == b;
    case Op::unequal: return a != b;
    case Op::less: return is_less(a, b);
    case Op::at_most: return !is_less(b, a);
    case Op::greater: return is_less(b, a);
    case Op::at_least: return !is_less(a, b);
    default: return divided(how, a, b);
  }
}

void write_flags(TextBuffer& out, const Argument& table, uint64_t value) {
  const size_t start = out.size();
  for (const Argument::Name& name : table.names) {
    if (value == 0) return;
    const auto mask = static_cast<uint64_t>(name.value);
    if (mask == 0 || (value & mask) != mask) continue;
    if (out.size() != start) out.put(table.text);
    out.put(name.text);
    value &= ~mask;
  }
  if (value != 0 && out.size() != start) out.put(table.text);
  if (value != 0) out.put_0x(value);
}

void write_symbolic(TextBuffer& out, const Argument& table, uint64_t value) {
  const Argument& subject = table.operands[0];
  for (const Argument::Name& name : table.names) {
    if (subject.in_type(static_cast<uint64_t>(name.value)) == value) return out.put(name.text);
  }
  out.put_0x(value);
}

void write_array(TextBuffer& out, RawRecord memory, uint64_t count, uint64_t each) {
  out.put('{');
  for (uint64_t i = 0; i < count && each != 0 && memory.holds(i * each, each); ++i) {
    out.put(i == 0 ? "" : ",");
    out.put_0x(memory.number(i * each, static_cast<uint32_t>(each)));
  }
  out.put('}');
}

// A field that is no array points at one of the kernel's constant strings.
void write_field(TextBuffer& out, const RecordField& field, RawRecord record, const Tables& tables) {
  if (field.is_array || field.size != tables.long_size)
    return tables.put_traced(out, record.elements(field).text());
  const uint64_t address = record.number(field);
  const auto found = tables.strings.find(address);
  if (found == tables.strings.end()) return out.put_digits(address, 16);
  tables.put_traced(out, found->second);
}

}  // namespace

std::optional<uint64_t> Argument::computed_number(RawRecord record) const {
  if (op == Op::field) return 0;
  if (op == Op::constant) return value;
  if (op == Op::length) return record.elements(*field).bytes.size();
  if (op == Op::unknown || op >= Op::literal) return std::nullopt;
  const std::optional<uint64_t> first = operands[0].number(record);
  if (!first) return std::nullopt;
  if (op == Op::cast) return in_type(*first);
  const std::optional<uint64_t> second = operands[op == Op::choice && *first == 0 ? 2 : 1].number(record);
  if (!second) return std::nullopt;
  if (op == Op::choice) return in_type(*second);
  if (op == Op::element) {
    const RecordField* array = operands[0].sole_field();
    if (array == nullptr) return std::nullopt;
    // A format may declare fewer elements than its records have.
    const RawRecord elements = array->is_dynamic ? record.elements(*array) : record.part(array->offset);
    return elements.number(*second * array->element_size, array->element_size);
  }
  const std::optional<uint64_t> result = computed(*this, in_type(*first), in_type(*second));
  return result ? std::optional{in_type(*result)} : std::nullopt;
}

RawRecord Argument::memory(RawRecord record) const {
  const RecordField* array = sole_field();
  return array != nullptr ? record.elements(*array) : RawRecord{};
}

void Argument::write(TextBuffer& out, RawRecord record, const Tables& tables) const {
  if (op == Op::literal) return out.put(text);
  if (op == Op::cast) return operands[0].write(out, record, tables);
  if (op == Op::field) return write_field(out, *field, record, tables);
  if (op == Op::mask) return write_mask(out, record.elements(*field), tables.long_size);
  if (op == Op::bit_list) return write_bit_list(out, record.elements(*field), tables.long_size);
  const bool is_dump = op == Op::hex || op == Op::spaced_hex || op == Op::array;
  const bool is_text = is_dump || op == Op::choice || op == Op::flags || op == Op::symbolic;
  const std::optional<uint64_t> subject = is_text ? operands[is_dump ? 1 : 0].number(record) : std::nullopt;
  if (!subject) return out.put('?');
  if (op == Op::choice) return operands[*subject != 0 ? 1 : 2].write(out, record, tables);
  if (op == Op::flags) return write_flags(out, *this, low_bits(*subject, operands[0].bits));
  if (op == Op::symbolic) return write_symbolic(out, *this, *subject);
  const RawRecord elements = operands[0].memory(record);
  if (op == Op::array) return write_array(out, elements, *subject, operands[2].number(record).value_or(0));
  write_hex(out, elements.part(0, *subject).bytes, op == Op::hex ? "" : " ");
}

}  // namespace sonde::print
