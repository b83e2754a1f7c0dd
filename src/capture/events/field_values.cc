#include "capture/events/field_values.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "syscall/codes.h"

namespace sonde {
namespace {

using Style = Field::Style;
using Form = Values::Typed::Form;

int64_t narrowed(int64_t word, uint32_t bits, bool is_signed) {
  const uint64_t top = static_cast<uint64_t>(word) << (64 - bits);
  return is_signed ? static_cast<int64_t>(top) >> (64 - bits) : static_cast<int64_t>(top >> (64 - bits));
}

std::string_view code_in(int64_t value) { return value < 0 && value > INT32_MIN ? error_name(-value) : ""; }

class FieldPrinter {
 public:
  FieldPrinter(const FieldSource& source, Values& values) : source_(source), values_(values) {}

  size_t unread() const { return unread_; }

  std::optional<int64_t> value_of(const Field& field) const {
    const std::optional<int64_t> word =
        field.word ? source_.words[*field.word] : source_.chunks.find_word(field.key);
    if (!word) return std::nullopt;
    return narrowed(static_cast<int64_t>(static_cast<uint64_t>(*word) >> field.bit_offset), field.bits,
                    field.is_signed);
  }

  void put(const Field& field) {
    if (field.style == Style::structure) return put_members(field);
    if (field.style == Style::counted_text) return put_counted_text(field);
    if (field.style == Style::text || field.style == Style::list) {
      const std::optional<std::string_view> bytes = source_.chunks.find(field.content_key);
      if (!bytes) return values_.unknown();
      if (field.style == Style::text) return put_text(field, *bytes);
      return put_list(field, *bytes);
    }
    const std::optional<int64_t> value = field.style != Style::unknown ? value_of(field) : std::nullopt;
    if (!value) return values_.unknown();
    put_scalar(field, *value);
  }

 private:
  void put_scalar(const Field& field, int64_t value) {
    switch (field.style) {
      case Style::word:
        return put_integer(value, value > -(1 << 20) && value < 1 << 20,
                           static_cast<uint64_t>(value) >= 1 << 20);
      case Style::boolean: values_.type_as(Form::literal); return values_.put(value != 0 ? "true" : "false");
      case Style::character: return put_character(value);
      case Style::enumeration: {
        const auto name = field.enumerators.find(narrowed(value, field.bits, false));
        if (name == field.enumerators.end()) return put_integer(value, field.is_signed);
        return values_.put_escaped(name->second);
      }
      case Style::floating:
        if (field.bits == 32) return put_floating(std::bit_cast<float>(static_cast<uint32_t>(value)));
        return put_floating(std::bit_cast<double>(value));
      case Style::pointer:
      case Style::pointer_to_text: return put_pointer(field, value);
      default: return put_integer(value, field.is_signed, static_cast<uint64_t>(value) >> 40 != 0);
    }
  }

  // A large unsigned number is probably an address or a mask, so it is shown in hexadecimal.
  void put_integer(int64_t value, bool is_signed, bool is_large = false) {
    if (is_signed) return values_.signed_number(value);
    values_.type_as(Form::unsigned_number, value);
    if (is_large) return values_.put_hex(static_cast<uint64_t>(value));
    values_.put_digits(static_cast<uint64_t>(value));
  }

  void put_character(int64_t value) {
    const auto byte = static_cast<char>(value);
    values_.type_as(Form::signed_number, value);
    values_.put('\'');
    values_.put_escaped({&byte, 1}, "'");
    values_.put('\'');
  }

  template <typename Floating>
  void put_floating(Floating value) {
    if (std::isfinite(value)) values_.type_as(Form::literal);
    values_.put(fmt::format("{}", value));
  }

  void put_pointer(const Field& field, int64_t value) {
    values_.type_as(Form::described, value);
    if (const std::string_view code = source_.in_kernel ? code_in(value) : ""; !code.empty())
      return values_.put(fmt::format("ERR_PTR(-{})", code));
    const bool is_text = field.style == Style::pointer_to_text && value != 0;
    if (const std::optional<std::string_view> text =
            is_text ? source_.chunks.find(field.content_key) : std::nullopt)
      return put_text(field, *text);
    unread_ += is_text ? 1 : 0;
    values_.address(static_cast<uint64_t>(value));
  }

  void put_counted_text(const Field& field) {
    if (const std::optional<std::string_view> text = source_.chunks.find(field.content_key))
      return put_text(field, *text);
    ++unread_;
    values_.unknown();
  }

  void put_text(const Field& field, std::string_view text) {
    values_.quoted(text.substr(0, field.limit), text.size() > field.limit);
  }

  void put_list(const Field& field, std::string_view bytes) {
    const size_t size = field.bits / 8;
    values_.put('[');
    for (size_t at = 0; at + size <= bytes.size(); at += size) {
      if (at != 0) values_.put(", ");
      const int64_t value =
          narrowed(Chunk{0, bytes.substr(at, size)}.as<int64_t>(), field.bits, field.is_signed);
      if (at < field.limit) {
        put_integer(value, field.is_signed, static_cast<uint64_t>(value) >> 40 != 0);
      } else {
        values_.put("...");
      }
    }
    values_.put(']');
  }

  void put_members(const Field& field) {
    values_.put('{');
    for (const Field& member : field.members) {
      if (&member != field.members.data()) values_.put(", ");
      values_.put_escaped(member.name);
      values_.put('=');
      put(member);
    }
    if (field.members.empty()) return values_.put("...}");
    values_.put(field.members.size() < field.limit ? ", ...}" : "}");
  }

  const FieldSource& source_;
  Values& values_;
  size_t unread_ = 0;
};

}  // namespace

size_t print_fields(std::span<const Field> fields, const FieldSource& source, Values& values) {
  FieldPrinter printer{source, values};
  for (const Field& field : fields) {
    if (!values.text().empty()) values.put(", ");
    values.put_escaped(field.name);
    values.put('=');
    values.open(field.name);
    printer.put(field);
    values.close();
  }
  return printer.unread();
}

size_t print_result(const Field& field, const FieldSource& source, Event& event) {
  FieldPrinter printer{source, event.result};
  const bool is_number = field.style == Style::integer || field.style == Style::word;
  const bool may_be_code = source.in_kernel && (is_number || field.style == Style::pointer ||
                                                field.style == Style::pointer_to_text);
  const int64_t value = may_be_code ? printer.value_of(field).value_or(0) : 0;
  event.error = code_in(value);
  event.result.open({});
  if (!event.error.empty()) event.result.type_as(Form::signed_number, value);
  is_number && !event.error.empty() ? event.result.put(fmt::format("-{}", event.error)) : printer.put(field);
  event.result.close();
  return printer.unread();
}

}  // namespace sonde
