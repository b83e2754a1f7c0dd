#include "ir/filter/kernel_filter.h"

#include <absl/strings/ascii.h>

#include "base/text.h"
#include "ir/library.h"
#include "kernel/events/raw_record.h"
#include "probe/events.h"
#include "probe/field_layouts.h"
#include "target/process.h"

namespace sonde::ir {
namespace {

using Form = Expression::Kind;
using Wide = __int128_t;
// A predicate in the kernel's grammar, or nothing if the kernel cannot evaluate it exactly.
using KernelPredicate = std::optional<std::string>;

// The kernel accepts only a filter that is shorter than a page.
constexpr size_t kLongestKernelFilter = 4000;
constexpr size_t kLongestKernelText = 250;

std::string negated(const std::string& test) { return fmt::format("!({})", test); }
std::string joined(const std::string& a, std::string_view how, const std::string& b) {
  return fmt::format("({} {} {})", a, how, b);
}
std::string constant_predicate(bool outcome) {
  return outcome ? negated("common_pid & 0") : "common_pid & 0";
}

// A numeric field. The kernel compares it as the type `stored`, but its value is the low bits, as the type
// `meant`: an int argument is stored as an unsigned long. Where they differ, comparisons are built from `&`.
struct NumberField {
  std::string name;
  IntegerLayout stored;
  IntegerLayout meant;

  Wide lowest() const { return meant.is_signed ? -(Wide{1} << (meant.bits - 1)) : 0; }
  Wide highest() const { return lowest() + (Wide{1} << meant.bits) - 1; }
  uint64_t top_bit() const { return uint64_t{1} << (meant.bits - 1); }

  // The kernel parses a constant as signed or unsigned according to the stored type.
  std::string test(std::string_view how, Wide constant) const {
    const uint64_t bits = low_bits(static_cast<uint64_t>(constant), stored.bits);
    if (stored.is_signed) return fmt::format("{} {} {}", name, how, sign_extended(bits, stored.bits));
    return fmt::format("{} {} {}", name, how, bits);
  }

  std::string has_any_of(int64_t mask) const {
    const uint64_t within = low_bits(static_cast<uint64_t>(mask), meant.bits);
    const bool has_copies_of_sign = meant.is_signed && within != static_cast<uint64_t>(mask);
    return test("&", within | (has_copies_of_sign ? top_bit() : 0));
  }

  std::string equals(Wide value) const {
    if (value < lowest() || value > highest()) return constant_predicate(false);
    if (stored.bits == meant.bits) return test("==", value);
    const uint64_t ones = low_bits(static_cast<uint64_t>(value), meant.bits);
    std::string all = negated(test("&", low_bits(~ones, meant.bits)));
    for (uint64_t bit = top_bit(); bit != 0; bit >>= 1) {
      if ((ones & bit) != 0) all += " && " + test("&", bit);
    }
    return fmt::format("({})", all);
  }

  std::string is_at_least(Wide value) const {
    if (value <= lowest() || value > highest()) return constant_predicate(value <= lowest());
    if (stored == meant) return test(">=", value);
    const uint64_t bits = low_bits(static_cast<uint64_t>(value), meant.bits);
    if (!meant.is_signed) return has_at_least(bits, top_bit());
    std::string is_positive = negated(test("&", top_bit()));
    if (value == 0) return is_positive;
    const std::string rest =
        stored.bits == meant.bits ? test(">=", bits) : has_at_least(bits, top_bit() >> 1);
    return joined(is_positive, value > 0 ? "&&" : "||", rest);
  }

  // Builds an unsigned `field >= bits`, one bit at a time from `first` down. `bits` must have one of those
  // set.
  std::string has_at_least(uint64_t bits, uint64_t first) const {
    uint64_t zeros = 0;
    for (; (bits & first) == 0; first >>= 1) zeros |= first;
    std::string rest = test("&", first);
    if ((bits & (first - 1)) != 0) rest = joined(rest, "&&", has_at_least(bits, first >> 1));
    return zeros != 0 ? joined(test("&", zeros), "||", rest) : rest;
  }
};

// Only letters, digits and ranges of them mean the same in the kernel's brackets as in the shell's.
bool is_simple_set(std::string_view set) {
  set = set.substr(set[1] == '!' ? 2 : 1);
  set.remove_suffix(1);
  while (!set.empty() && absl::ascii_isalnum(set[0])) {
    const bool is_range = set.size() >= 3 && set[1] == '-' && absl::ascii_isalnum(set[2]) && set[0] <= set[2];
    set.remove_prefix(is_range ? 3 : 1);
  }
  return set.empty();
}

// Every literal character is escaped. That keeps the kernel from its shortcuts for simple patterns, some of
// which read beyond the end of the text.
KernelPredicate kernel_pattern(std::string_view pattern) {
  std::string written;
  for (const std::string_view piece : glob_pieces(pattern)) {
    const bool is_set = piece.size() > 1 && piece[0] == '[';
    if (piece == "\\" || piece == "[" || (is_set && !is_simple_set(piece))) return std::nullopt;
    if (piece == "*" && written.ends_with('*') && !written.ends_with("\\*")) continue;
    if (piece.size() == 1 && piece != "*" && piece != "?") written += '\\';
    written += piece;
  }
  return written;
}

class Translator {
 public:
  Translator(const Filter& filter, const Tracepoint& event, std::span<const EventField> fields,
             const KernelFilterOptions& options)
      : filter_(filter), event_(event), fields_(fields), options_(options) {}

  // Returns a kernel predicate that holds exactly when the expression's truth equals `outcome`.
  KernelPredicate translate(const Expression& test, bool outcome) const {
    const std::string& how = test.spelling;
    if (test.kind == Form::unary && how == "!") return translate(test.operands[0], !outcome);
    if (test.kind == Form::binary && (how == "&&" || how == "||")) {
      const KernelPredicate a = translate(test.operands[0], outcome);
      const KernelPredicate b = translate(test.operands[1], outcome);
      if (!a || !b) return std::nullopt;
      return joined(*a, (how == "&&") == outcome ? "&&" : "||", *b);
    }
    const bool compares = test.kind == Form::binary && is_comparison(how);
    if (const KernelPredicate of_texts = compares ? compare_texts(test, outcome) : std::nullopt)
      return of_texts;
    KernelPredicate leaf = kernels_own_form(test);
    if (!leaf) leaf = compares ? compare_numbers(test) : is_not_zero(test);
    return leaf && !outcome ? negated(*leaf) : leaf;
  }

 private:
  const EventField* field_named(std::string_view name) const {
    const auto found = std::ranges::find(fields_, name, &EventField::name);
    return found != fields_.end() ? &*found : nullptr;
  }

  bool is_builtin(const Expression& operand, std::string_view names) const {
    return operand.kind == Form::path && field_named(operand.spelling) == nullptr &&
           std::ranges::count(words_of(names), operand.spelling) > 0;
  }

  // CPUS{...} and FIELD.function mean something only to the kernel, and are passed on unchanged.
  static KernelPredicate kernels_own_form(const Expression& test) {
    if (test.kind != Form::binary || test.operands[0].kind != Form::path) return std::nullopt;
    const std::string& left = test.operands[0].spelling;
    const std::string& right = test.operands[1].spelling;
    const bool has_cpus = test.operands[1].kind == Form::path && right.starts_with("CPUS{");
    if (!has_cpus && !(left.ends_with(".function") && test.operands[1].operands.empty())) return std::nullopt;
    return fmt::format("{} {} {} ", left, test.spelling, right);
  }

  std::optional<NumberField> number_field(const Expression& operand) const {
    if (is_builtin(operand, "tid common_pid") && options_.shares_thread_ids)
      return NumberField{"common_pid", {32, true}, {32, true}};
    if (is_builtin(operand, "common_flags common_preempt_count"))
      return NumberField{operand.spelling, {8, false}, {8, false}};
    if (is_builtin(operand, "common_type")) return NumberField{operand.spelling, {16, false}, {16, false}};
    const EventField* field = operand.kind == Form::path ? field_named(operand.spelling) : nullptr;
    // The kernel compares a pointer to characters only as text.
    if (field == nullptr || !field->is_number() || field->type.find("char *") != std::string::npos)
      return std::nullopt;
    return NumberField{
        field->name, {field->size * 8, field->is_signed}, integer_layout_of(event_, fields_, *field)};
  }

  KernelPredicate is_not_zero(const Expression& value) const {
    if (const std::optional<NumberField> field = number_field(value)) return field->has_any_of(-1);
    if (value.kind != Form::binary || value.spelling != "&") return std::nullopt;
    const size_t mask = value.operands[0].kind == Form::number ? 0 : 1;
    const std::optional<NumberField> field = number_field(value.operands[1 - mask]);
    if (!field || value.operands[mask].kind != Form::number) return std::nullopt;
    return field->has_any_of(value.operands[mask].number);
  }

  KernelPredicate compare_numbers(const Expression& test) const {
    const bool is_mirrored = test.operands[0].kind == Form::number;
    const Expression& subject = test.operands[is_mirrored ? 1 : 0];
    const Expression& constant = test.operands[is_mirrored ? 0 : 1];
    const std::string_view how = is_mirrored ? mirrored(test.spelling) : test.spelling;
    if (constant.kind != Form::number || how.ends_with('~')) return std::nullopt;
    // The kernel can compare the CPU's number but cannot apply & to it, so number_field() leaves it out.
    std::optional<NumberField> field = is_builtin(subject, "cpu CPU common_cpu")
                                           ? NumberField{subject.spelling, {32, true}, {32, true}}
                                           : number_field(subject);
    if (!field) {
      const KernelPredicate masked = constant.number == 0 ? is_not_zero(subject) : std::nullopt;
      if (masked && how == "==") return negated(*masked);
      return how == "!=" ? masked : std::nullopt;
    }
    IntegerLayout& meant = field->meant;
    if (meant.bits >= 32 && asks_about_sign(how, constant)) meant.is_signed = true;
    Wide value = constant.number;
    if (constant.is_unsigned_number()) {
      if (meant.is_signed && meant.bits < 64) return std::nullopt;
      meant.is_signed = false;
      value = static_cast<uint64_t>(constant.number);
    }
    if (how == "==") return field->equals(value);
    if (how == "!=") return negated(field->equals(value));
    const std::string at_least = field->is_at_least(how == ">" || how == "<=" ? value + 1 : value);
    return how.starts_with('>') ? at_least : negated(at_least);
  }

  struct TextField {
    std::string name;
    size_t room;  // In bytes, with the terminator.
  };

  std::optional<TextField> text_field(const Expression& operand, const Expression& other) const {
    if (is_builtin(operand, "comm COMM")) return TextField{operand.spelling, kNameCapacity};
    const EventField* field = operand.kind == Form::path ? field_named(operand.spelling) : nullptr;
    if (field == nullptr || field->type.find("char") == std::string::npos) return std::nullopt;
    if (field->type.find("_loc ") != std::string::npos) return TextField{field->name, SIZE_MAX};
    if (field->type.find('[') != std::string::npos) return TextField{field->name, field->size};
    if (!options_.follows_pointers || !field->type.ends_with("char *") || other.kind != Form::text)
      return std::nullopt;
    const bool is_programs = event_.system == "syscalls" ||
                             filter_.text.compare(operand.offset + field->name.size(), 8, ".ustring") == 0;
    return TextField{field->name + (is_programs ? ".ustring" : ""), SIZE_MAX};
  }

  // Negation goes into the operator, not around it, so that an unreadable string fails both == and !=.
  KernelPredicate compare_texts(const Expression& test, bool outcome) const {
    const Expression& right = test.operands[1];
    const std::optional<TextField> field = text_field(test.operands[0], right);
    const bool is_bare = right.kind == Form::path && field_named(right.variable()) == nullptr &&
                         !is_builtin(right, "comm COMM");
    if (!field || (right.kind != Form::text && right.kind != Form::number && !is_bare)) return std::nullopt;
    const bool wants_match = test.spelling.starts_with('!') != outcome;
    const bool is_glob = test.spelling.ends_with('~');
    const KernelPredicate text = is_glob ? kernel_pattern(right.spelling) : right.spelling;
    if (!text || text->size() > kLongestKernelText) return std::nullopt;
    const char quote = text->find('"') == std::string::npos ? '"' : '\'';
    if (text->find(quote) != std::string::npos) return std::nullopt;
    if (is_glob && *text != "*" && !text->empty())
      return fmt::format("{0} ~ {1}{2}{3}{1}", field->name, quote, wants_match ? "" : "!", *text);
    if (is_glob || (test.spelling != "==" && test.spelling != "!=")) return std::nullopt;
    // The kernel compares no more bytes than the field has.
    if (text->size() > field->room) return constant_predicate(!wants_match);
    return fmt::format("{0} {1} {2}{3}{2}", field->name, wants_match ? "==" : "!=", quote, *text);
  }

  const Filter& filter_;
  const Tracepoint& event_;
  std::span<const EventField> fields_;
  const KernelFilterOptions& options_;
};

void divide(const Expression& test, const Filter& filter, const Translator& translator,
            DividedFilter& parts) {
  if (test.kind == Form::binary && test.spelling == "&&") {
    for (const Expression& operand : test.operands) divide(operand, filter, translator, parts);
    return;
  }
  const KernelPredicate written = translator.translate(test, true);
  if (written && parts.for_kernel.size() + written->size() < kLongestKernelFilter) {
    parts.for_kernel += (parts.for_kernel.empty() ? "" : " && ") + *written;
  } else if (!parts.for_sonde) {
    parts.for_sonde = Filter{filter.text, test};
  } else {
    Expression& root = parts.for_sonde->root;
    root = {Form::binary, "&&", 0, test.offset, {std::move(root), test}};
  }
}

}  // namespace

DividedFilter divide_filter(const Filter& filter, const Tracepoint& event, std::span<const EventField> fields,
                            const KernelFilterOptions& options) {
  DividedFilter parts;
  const Filter bound = filter.for_event(event.name, [&](std::string_view name) {
    return std::ranges::count(fields, name, &EventField::name) > 0;
  });
  divide(bound.root, bound, Translator{bound, event, fields, options}, parts);
  return parts;
}

Result<DividedFilter> divide_filter(std::string_view filter, const Tracepoint& event, const Tracefs& tracefs,
                                    bool follows_pointers) {
  if (filter.empty()) return DividedFilter{};
  const Filter parsed = TRY(parse_filter(filter));
  return divide_filter(parsed, event, TRY(fields_of(tracefs, event)),
                       {follows_pointers, in_initial_pid_namespace()});
}

Result<bool> kernel_can_filter(std::string_view filter, const Probe& probe, RunningKernel& kernel,
                               bool follows_pointers) {
  if (filter.empty()) return true;
  for (const Tracepoint& event : TRY(match_tracepoints(kernel, probe.scope, probe.name))) {
    if (TRY(divide_filter(filter, event, *TRY(kernel.tracefs()), follows_pointers)).for_sonde) return false;
  }
  return true;
}

}  // namespace sonde::ir
