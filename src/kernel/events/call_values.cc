#include "kernel/events/call_values.h"

namespace sonde {
namespace {

constexpr size_t kBareWords = 6;

bool is_error_code(int64_t value) { return value < 0 && value >= -4095; }

}  // namespace

CallValues::CallValues(const Btf* types, std::string_view function, uint32_t long_size, bool is_compatible)
    : long_size_(long_size), is_compatible_(is_compatible) {
  // A compiler's clone, such as f.isra.0, takes other parameters than f does.
  const std::string_view name = is_compatible ? function.substr(0, function.find('.')) : function;
  const std::vector<Type> prototypes = types != nullptr ? types->functions(name) : std::vector<Type>{};
  const auto differs = [&](const Type& other) {
    return declaration(other, "") != declaration(prototypes.front(), "");
  };
  if (prototypes.empty() ||
      (!is_compatible && prototypes.size() > 1 && std::ranges::any_of(prototypes, differs)))
    return;
  constexpr size_t kMostParameters = 32;
  if (prototypes.front().members().size() > kMostParameters) return;
  has_prototype_ = true;
  is_variadic_ = prototypes.front().facts().variadic;
  for (const Member& parameter : prototypes.front().members())
    parameters_.push_back(slot_for(parameter.name, parameter.type));
  result_ = slot_for("", prototypes.front().facts().target);
}

CallValues::Slot CallValues::slot_for(std::string_view name, const Type& type) const {
  const Type plain = type.underlying();
  const TypeFacts facts = plain.facts();
  Slot slot{name.empty() ? "" : printable(name) + "=", facts.kind, facts.size, facts.is_signed};
  if (facts.kind == TypeKind::pointer) slot.size = long_size_;
  for (const Enumerator& one : is_compatible_ ? std::vector<Enumerator>{} : plain.enumerators()) {
    const auto bits = static_cast<uint32_t>(std::min<uint64_t>(slot.size, 8) * 8);
    slot.enumerators.try_emplace(low_bits(static_cast<uint64_t>(one.value), bits), printable(one.name));
  }
  return slot;
}

void CallValues::write_word(TextBuffer& out, const Slot& slot, uint64_t word) const {
  const auto bits = static_cast<uint32_t>(std::min<uint64_t>(slot.size, 8) * 8);
  const bool is_enumeration = slot.kind == TypeKind::enumeration;
  if (is_enumeration && is_compatible_) return out.put_digits(static_cast<int64_t>(word));
  word = low_bits(word, bits);
  if (const auto named = slot.enumerators.find(word); named != slot.enumerators.end())
    return out.put(named->second);
  if (!slot.is_signed && !is_enumeration) return out.put_0x(word);
  out.put_digits(sign_extended(word, is_compatible_ || !slot.is_signed ? 64 : bits));
}

void CallValues::write_arguments(TextBuffer& out, RawRecord words) const {
  uint64_t next = 0;
  const auto has_word = [&] { return words.holds(next, long_size_); };
  const auto take = [&] { return words.number(std::exchange(next, next + long_size_), long_size_); };
  while (!has_prototype_ && has_word()) {
    out.put(next == 0 ? "" : ", ");
    out.put_digits(take(), 16);
  }
  if (words.bytes.empty()) return;
  for (const Slot& slot : parameters_) {
    out.put(next == 0 ? "" : ", ");
    if (!has_word()) return out.put("...");
    out.put(slot.name);
    if (is_one_word(slot)) {
      write_word(out, slot, take());
      continue;
    }
    if (slot.kind == TypeKind::structure) out.put("(STRUCT)");
    if (slot.kind == TypeKind::union_type) out.put("(UNION)");
    out.put('[');
    out.put_0x(take());
    for (uint64_t done = long_size_; done < slot.size; done += long_size_) {
      if (!has_word()) return out.put(":...]");
      out.put(':');
      out.put_0x(take());
    }
    out.put(']');
  }
  if (is_variadic_) out.put(", ...");
}

void CallValues::write_result(TextBuffer& out, uint64_t word) const {
  const bool is_typed = has_prototype_ && !is_compatible_;
  if (is_typed && result_.kind == TypeKind::none) return;
  if (is_typed && (result_.kind == TypeKind::integer || result_.kind == TypeKind::enumeration))
    return write_word(out, result_, word);
  const int64_t number = sign_extended(word, is_compatible_ ? 64 : long_size_ * 8);
  if (is_error_code(number)) return out.put_digits(number);
  out.put_0x(word);
}

Column CallValues::column_for(const Slot& slot, std::string name) const {
  if (!is_one_word(slot))
    return {std::move(name), integer_column(long_size_ * uint64_t{8}, false), Column::Form::list};
  if (!slot.enumerators.empty()) return {std::move(name), ColumnType::enumerator};
  return {std::move(name),
          slot.size == 0 ? ColumnType::uint64 : integer_column(slot.size * 8, slot.is_signed)};
}

std::vector<Column> CallValues::argument_columns() const {
  std::vector<Column> columns;
  for (size_t i = 0; i < (has_prototype_ ? parameters_.size() : kBareWords); ++i) {
    const Slot& slot = has_prototype_ ? parameters_[i] : Slot{};
    columns.push_back(column_for(
        slot, slot.name.empty() ? fmt::format("arg{}", i + 1) : slot.name.substr(0, slot.name.size() - 1)));
  }
  return columns;
}

void CallValues::add_word(Cells& cells, const Slot& slot, uint64_t word) const {
  const auto bits = static_cast<uint32_t>(slot.size != 0 ? slot.size * 8 : 64);
  if (slot.enumerators.empty() && slot.is_signed) return cells.add_number(sign_extended(word, bits));
  if (slot.enumerators.empty()) return cells.add_number(low_bits(word, bits));
  TextBuffer name;
  write_word(name, slot, word);
  cells.add_text(name.text());
}

void CallValues::add_arguments(Cells& cells, RawRecord words) const {
  const Slot bare;
  uint64_t next = 0;
  const auto take = [&] { return words.number(std::exchange(next, next + long_size_), long_size_); };
  for (size_t i = 0; i < (has_prototype_ ? parameters_.size() : kBareWords); ++i) {
    const Slot& slot = has_prototype_ ? parameters_[i] : bare;
    if (!words.holds(next, long_size_)) {
      cells.add_null();
    } else if (is_one_word(slot)) {
      add_word(cells, slot, take());
    } else {
      const size_t list = cells.open_list();
      for (uint64_t done = 0; (done == 0 || done < slot.size) && words.holds(next, long_size_);
           done += long_size_)
        cells.add_number(take());
      cells.close_list(list);
    }
  }
}

void CallValues::add_result(Cells& cells, std::optional<uint64_t> word) const {
  const bool is_void = has_prototype_ && result_.kind == TypeKind::none;
  if (!word || is_void || !is_one_word(result_)) return cells.add_null();
  add_word(cells, result_, *word);
}

}  // namespace sonde
