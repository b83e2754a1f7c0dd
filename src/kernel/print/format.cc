#include "kernel/print/format.h"

namespace sonde::print {
namespace {

using Op = Argument::Op;

// Gives the conversion the width and the precision that it takes from arguments.
Conversion sized(Conversion conversion, uint64_t width, uint64_t precision) {
  const auto bounded = [](uint64_t value) {
    return std::clamp(static_cast<int>(value), -Conversion::kWidest, Conversion::kWidest);
  };
  if (conversion.takes_width) conversion.width *= bounded(width);
  if (conversion.takes_precision) conversion.precision = bounded(precision);
  return conversion;
}

void write_argument(TextBuffer& out, const Conversion& conversion, const Argument& argument, RawRecord record,
                    const Tables& tables) {
  if (conversion.letter == 's') {
    const size_t start = out.size();
    argument.write(out, record, tables);
    return conversion.fit_text(out, start);
  }
  if (conversion.reads_memory()) return conversion.write_memory(out, argument.memory(record));
  const std::optional<uint64_t> number = argument.number(record);
  if (!number) return out.put('?');
  conversion.write_number(out, *number, tables);
}

bool reads_only(const Argument& argument, const RecordField& field) {
  return (argument.field == nullptr || argument.field == &field) &&
         std::ranges::all_of(argument.operands,
                             [&](const Argument& part) { return reads_only(part, field); });
}

const Argument* find_part(const Argument& argument, const std::function<bool(const Argument&)>& is_it) {
  if (is_it(argument)) return &argument;
  for (const Argument& operand : argument.operands) {
    if (const Argument* found = find_part(operand, is_it)) return found;
  }
  return nullptr;
}

}  // namespace

Format::Format(ParsedFormat printing, const Tables& tables) {
  size_t next = 0;
  const auto take = [&] {
    return next < printing.arguments.size() ? std::move(printing.arguments[next++]) : Argument{};
  };
  for (Piece& piece : parse_pieces(printing.format, tables)) {
    Step& step = steps_.emplace_back(Step{std::move(piece)});
    const Conversion& conversion = step.piece.conversion;
    if (conversion.takes_width) step.width = take();
    if (conversion.takes_precision) step.precision = take();
    step.argument = take();
    step.is_plain_field = conversion.is_plain_number() && step.argument.direct_size != 0;
  }
}

void Format::write(TextBuffer& out, RawRecord record, const Tables& tables) const {
  constexpr size_t kLongestText = 1 << 20;
  const size_t limit = out.size() + kLongestText;
  for (const Step& step : steps_) {
    if (out.size() > limit) return out.put("...");
    const Conversion& conversion = step.piece.conversion;
    out.put(step.piece.text);
    if (step.is_plain_field) {
      conversion.write_plain_number(out, step.argument.direct_number(record));
    } else if (conversion.takes_width || conversion.takes_precision) {
      write_argument(
          out,
          sized(conversion, step.width.number(record).value_or(0), step.precision.number(record).value_or(0)),
          step.argument, record, tables);
    } else if (conversion.letter != 0) {
      write_argument(out, conversion, step.argument, record, tables);
    }
  }
}

bool Format::write_field(TextBuffer& out, const RecordField& field, RawRecord record,
                         const Tables& tables) const {
  for (const Step& step : steps_) {
    const Conversion& conversion = step.piece.conversion;
    if (step.argument.sole_field() != &field || conversion.letter == 0 || conversion.takes_width) continue;
    if (step.piece.text.ends_with("0x")) out.put("0x");
    write_argument(out, conversion, step.argument, record, tables);
    if (conversion.letter == 'p' && conversion.extension.find_first_of("sSfF") == 0)
      out.put(fmt::format(" ({:#x})", record.number(field)));
    return true;
  }
  return false;
}

Format::Naming Format::naming_of(const RecordField& field) const {
  Naming best;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Argument& argument = steps_[i].argument;
    const Conversion& conversion = steps_[i].piece.conversion;
    const auto part = [&](Op op) {
      return find_part(argument, [&](const Argument& one) { return one.op == op; });
    };
    if (!reads_only(argument, field) || part(Op::field) == nullptr) continue;
    const bool is_symbol = conversion.letter == 'p' && conversion.extension.find_first_of("sSfF") == 0;
    const bool is_string = conversion.letter == 's' && field.is_pointer;
    if (part(Op::flags) != nullptr) return {Naming::Kind::flags, i};
    if (const Argument* table = part(Op::symbolic); table != nullptr && best.table == nullptr)
      best = {Naming::Kind::symbolic, i, table->operands[0].sole_field() != nullptr ? table : nullptr};
    if (argument.sole_field() != nullptr && (is_symbol || is_string)) best = {Naming::Kind::address, i};
  }
  return best;
}

void Format::write_names(TextBuffer& out, const RecordField& field, size_t step, RawRecord record,
                         const Tables& tables) const {
  // sched_switch prints its state with two adjacent conversions, the second for the "+" of "R+".
  const auto goes_on = [&](const Step& next) {
    return next.piece.text.empty() && next.piece.conversion.letter == 's' && reads_only(next.argument, field);
  };
  do write_argument(out, steps_[step].piece.conversion, steps_[step].argument, record, tables);
  while (++step < steps_.size() && goes_on(steps_[step]));
}

void write_packed(TextBuffer& out, std::span<const Piece> format, RawRecord packed, const Tables& tables) {
  uint64_t next = 0;
  const auto take = [&](uint32_t size) {
    const uint64_t alignment = std::min(size, 4U);
    next = (next + alignment - 1) / alignment * alignment + size;
    return packed.number(next - size, size);
  };
  for (const auto& [text, given] : format) {
    out.put(text);
    if (given.letter == 0) continue;
    const uint64_t width = given.takes_width ? take(4) : 0;
    const Conversion conversion = sized(given, width, given.takes_precision ? take(4) : 0);
    // Since Linux 4.16, what a pointer leads to is formatted as the event happens.
    const bool is_text = given.letter == 's' || (given.letter == 'p' && !given.extension.empty() &&
                                                 given.extension.find_first_of("sSfFxKe") != 0);
    if (!is_text) {
      conversion.write_number(out, take(given.letter == 'c' ? 1 : given.bits / 8), tables);
      continue;
    }
    const std::string_view inline_text = packed.part(next).text();
    const size_t start = out.size();
    next += inline_text.size() + 1;
    tables.put_traced(out, inline_text);
    if (given.letter == 's') conversion.fit_text(out, start);
  }
}

}  // namespace sonde::print
