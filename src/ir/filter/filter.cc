#include "ir/filter/filter.h"

#include <algorithm>

#include "base/text.h"
#include "ir/library.h"
#include "symbols/code/calling_convention.h"

namespace sonde::ir {
namespace {

using Form = Expression::Kind;

constexpr size_t kLongestText = 255;

// The entry saves this in place of a value that it could not read, which is an error only if the return turns
// out to need the value. It is no valid address, and no number that a program is likely to pass.
constexpr int64_t kUnreadValue = static_cast<int64_t>(0x9e37'79b9'7f4a'7c15);

struct Number {
  Int value;
  bool is_unsigned = false;      // Set only for 64-bit values, since narrower ones fit a signed word.
  bool is_unsigned_int = false;  // A 32-bit unsigned variable, which asks_about_sign() may make signed.
};

bool waits_for_return(const Expression& expression) {
  return expression.mentions("retval") || expression.mentions("duration");
}

// Collects the largest subexpressions that can be evaluated at a call's entry, other than constants.
void find_early_parts(const Expression& expression, std::vector<const Expression*>& parts) {
  if (waits_for_return(expression)) {
    for (const Expression& operand : expression.operands) find_early_parts(operand, parts);
  } else if (expression.kind != Form::number && expression.kind != Form::text) {
    parts.push_back(&expression);
  }
}

std::vector<const Expression*> early_parts(const Predicate& predicate) {
  std::vector<const Expression*> parts;
  if (predicate.filter && predicate.needs_return()) find_early_parts(predicate.filter->root, parts);
  return parts;
}

class Compiler {
 public:
  Compiler(Builder& builder, const Filter& filter, const Signature& signature, const Inputs& inputs,
           Label fault)
      : builder_(builder), filter_(filter), signature_(signature), inputs_(inputs), fault_(fault) {}

  // Switches to compiling for the return. `early` has the values that the entry saved, by subexpression.
  void at_return(const CallPredicates::AtReturn& call, std::map<const Expression*, Number> early) {
    call_ = &call;
    early_ = std::move(early);
  }

  void on_recording(size_t longest_text) {
    is_recorded_ = true;
    longest_text_ = longest_text;
  }

  // Emits a jump to `label` that is taken if the predicate's truth equals `outcome`. && and || short-circuit.
  Result<void> branch_if(const Expression& predicate, bool outcome, Label label) {
    const std::string& spelling = predicate.spelling;
    const bool is_operator =
        !early_.contains(&predicate) && (predicate.kind == Form::unary || predicate.kind == Form::binary);
    if (is_operator && spelling == "!") return branch_if(predicate.operands[0], !outcome, label);
    if (is_operator && (spelling == "&&" || spelling == "||")) {
      const bool decisive = spelling == "||";
      const Label past = builder_.label();
      TRY(branch_if(predicate.operands[0], decisive, decisive == outcome ? label : past));
      TRY(branch_if(predicate.operands[1], outcome, label));
      builder_.place(past);
    } else if (is_operator && predicate.kind == Form::binary && is_comparison(spelling)) {
      TRY(branch_on_comparison(predicate, outcome, label));
    } else {
      builder_.branch(TRY(number(predicate)).value, outcome ? Condition::not_equal : Condition::equal, 0,
                      label);
    }
    return {};
  }

  Result<Number> number(const Expression& expression) {
    if (const auto early = early_.find(&expression); early != early_.end()) {
      builder_.branch(early->second.value, Condition::equal, kUnreadValue, fault_);
      return early->second;
    }
    const std::string& spelling = expression.spelling;
    if (expression.kind == Form::number) return Number{expression.number, expression.is_unsigned_number()};
    if (expression.kind == Form::text)
      return fault(expression, "a string can only be compared, with == != or ~");
    if (expression.kind == Form::path) return path_number(expression);
    if (spelling == "!" || spelling == "&&" || spelling == "||" ||
        (expression.kind == Form::binary && is_comparison(spelling))) {
      const Int truth = builder_.variable(0);
      const Label past = builder_.label();
      TRY(branch_if(expression, false, past));
      builder_.set(truth, 1);
      builder_.place(past);
      return Number{truth};
    }
    const Number a = TRY(number(expression.operands[0]));
    if (expression.kind == Form::cast) return shaped(a.value, cast_shape(spelling).value_or(IntegerLayout{}));
    if (expression.kind == Form::unary)
      return Number{spelling == "-" ? 0 - a.value : a.value ^ -1, a.is_unsigned};
    const Number b = TRY(number(expression.operands[1]));
    const bool is_unsigned = a.is_unsigned || b.is_unsigned;
    const std::map<std::string_view, Op> operations = {
        {"+", Op::add},
        {"-", Op::subtract},
        {"*", Op::multiply},
        {"&", Op::bit_and},
        {"|", Op::bit_or},
        {"^", Op::bit_xor},
        {"<<", Op::shift_left},
        {"/", is_unsigned ? Op::divide_unsigned : Op::divide},
        {"%", is_unsigned ? Op::remainder_unsigned : Op::remainder},
        {">>", a.is_unsigned ? Op::shift_right : Op::shift_right_signed}};
    const Int result = apply(operations.at(spelling), a.value, b.value);
    // A filter's x % 0 is 0, whereas the handler language's is x.
    if (spelling == "%" && b.value.constant().value_or(0) == 0)
      return Number{result * builder_.test(b.value, Condition::not_equal, 0), is_unsigned};
    return Number{result, is_unsigned};
  }

 private:
  Error fault(const Expression& at, std::string_view message) const {
    return located_error(filter_.text, at.offset, message);
  }

  static Number shaped(Int value, IntegerLayout layout) {
    return {extend(value, layout.bits, layout.is_signed), layout.bits == 64 && !layout.is_signed};
  }

  bool is_own(std::string_view name) const {
    return std::ranges::count(signature_.variables, name, &Variable::name) > 0;
  }
  // `names` lists a built-in variable's spellings: sonde's, and those of the kernel's event filters.
  bool is_builtin(const Expression& path, std::string_view names) const {
    return !is_recorded_ && path.kind == Form::path && !is_own(path.spelling) &&
           std::ranges::count(words_of(names), path.spelling) > 0;
  }
  bool is_comm(const Expression& path) const { return is_builtin(path, "comm COMM"); }
  bool is_duration(const Expression& path) const {
    return !is_recorded_ && !path.is_field && path.spelling == "duration";
  }

  Result<Value> value_of(const Expression& path) const {
    std::vector<Variable> variables = signature_.variables;
    if (!is_recorded_) {
      variables.push_back(
          {"retval", signature_.result, signature_.returned_structure.value_or(Place{Place::Base::result})});
      for (const char* name : {"duration", "pid", "tid", "uid", "cpu", "comm"})
        variables.push_back({name, integer_type(), error("has no fields")});
    }
    if (!signature_.why_no_names.empty() &&
        std::ranges::count(variables, path.variable(), &Variable::name) == 0)
      return fault(path, fmt::format("'{}' cannot be found by name: {}. arg1 to arg6 need no types",
                                     path.variable(), signature_.why_no_names));
    return find_value(path.spelling, variables, filter_.text, path.offset);
  }

  Int last_address(const Place& place) {
    const bool of_result = place.base == Place::Base::result;
    if (of_result) builder_.branch(call_->has_result, Condition::equal, 0, fault_);
    return write_last_address(builder_, inputs_, place, of_result ? call_->result : 0, fault_);
  }

  Result<Number> load(const Expression& path, const Value& value) {
    const TypeFacts facts = value.type.underlying().facts();
    if (value.place.base == Place::Base::in_object ||
        (value.place.base == Place::Base::in_register && register_name(value.place.number).empty()))
      return fault(path, fmt::format("'{}' is where a filter cannot read it, as floating-point numbers are",
                                     path.spelling));
    const bool whole = facts.kind == TypeKind::integer || facts.kind == TypeKind::enumeration ||
                       facts.kind == TypeKind::pointer || facts.kind == TypeKind::reference;
    if (!whole || facts.size == 0 || facts.size > sizeof(int64_t))
      return fault(path, fmt::format("'{}' is {}; a filter takes integers, pointers and strings",
                                     path.spelling, declaration(value.type, "")));
    const Place& place = value.place;
    if (facts.kind == TypeKind::reference && place.bit_size == 0) {
      Value referred{facts.target, place};
      referred.place.loads.push_back(0);
      return load(path, referred);
    }
    const auto bits = static_cast<uint32_t>(place.bit_size != 0 ? place.bit_size : facts.size * 8);
    Int word = last_address(place);
    if (!place.loads.empty()) word = builder_.read(word, (place.bit_offset + bits + 7) / 8, fault_);
    Number loaded = shaped(place.bit_offset != 0 ? word >> place.bit_offset : word, {bits, facts.is_signed});
    loaded.is_unsigned_int = bits == 32 && !facts.is_signed;
    return loaded;
  }

  Result<Number> path_number(const Expression& path) {
    if (is_duration(path)) return Number{call_->duration};
    if (is_builtin(path, "pid")) return Number{inputs_.ids() >> 32};
    if (is_builtin(path, "tid common_pid")) return Number{extend(inputs_.ids(), 32, false)};
    if (is_builtin(path, "uid")) return Number{builder_.input(Input::user)};
    if (is_builtin(path, "cpu CPU common_cpu")) return Number{builder_.input(Input::cpu)};
    if (is_comm(path)) return fault(path, "comm is a string, which can only be compared, with == != or ~");
    return load(path, TRY(value_of(path)));
  }

  bool is_text(const Expression& operand) const {
    if (operand.kind != Form::path) return operand.kind == Form::text;
    const Result<Value> value = value_of(operand);
    return is_comm(operand) || (value && value->type.underlying().facts().kind == TypeKind::array);
  }

  Result<Text> text(const Expression& operand, size_t length) {
    if (operand.kind == Form::text) return builder_.text(operand.spelling);
    if (early_.contains(&operand))
      return fault(operand, "a string from a call's entry cannot be compared with its result");
    if (is_comm(operand)) return builder_.thread_name();
    if (is_recorded_ && !is_text(operand)) {
      TRY(number(operand));
      return fault(operand, "this was recorded as a number, without any text that it points at");
    }
    if (operand.kind != Form::path || is_duration(operand))
      return builder_.read_text(TRY(number(operand)).value, length, fault_);
    const Value value = TRY(value_of(operand));
    const TypeFacts facts = value.type.underlying().facts();
    const bool is_array = facts.kind == TypeKind::array && !value.place.loads.empty();
    if (!is_array && facts.size != sizeof(int64_t))
      return fault(operand, fmt::format("'{}' is {}, which is no string", operand.spelling,
                                        declaration(value.type, "")));
    const auto own = std::ranges::find(signature_.variables, operand.spelling, &Variable::name);
    if (own != signature_.variables.end() && own->is_unfilled)
      return fault(operand, fmt::format("'{}' is filled in by the call, and a filter reads it before that",
                                        operand.spelling));
    const Text read = builder_.read_text(
        is_array ? last_address(value.place) : TRY(load(operand, value)).value, length, fault_);
    if (own != signature_.variables.end() && !own->counted_by.empty())
      return builder_.slice(read, 0, TRY(number({Form::path, own->counted_by})).value);
    // An array of characters that is full has no terminator, so the text is cut to the array's size.
    return is_array && facts.size != 0 && facts.size < read.capacity
               ? builder_.slice(read, 0, static_cast<int64_t>(facts.size))
               : read;
  }

  Result<void> branch_on_texts(const Expression& predicate, bool outcome, Label label) {
    const Expression& left = predicate.operands[0];
    Expression bare{Form::text, predicate.operands[1].spelling};
    // If the left operand is a string, as in comm == bash, the right needs no quotes.
    const bool is_bare = predicate.operands[1].kind == Form::number ||
                         (predicate.operands[1].kind == Form::path && !is_text(predicate.operands[1]) &&
                          !is_own(predicate.operands[1].variable()));
    const Expression& right = is_bare ? bare : predicate.operands[1];
    const bool wants_match = predicate.spelling.starts_with('!') != outcome;
    if (predicate.spelling.ends_with('~')) {
      if (right.kind != Form::text) return fault(right, "a pattern must be a string");
      const Text subject = TRY(text(left, longest_text_));
      const Result<Int> matches = glob_match(builder_, subject, right.spelling);
      if (!matches) return fault(right, matches.error().message);
      // A text that fills the buffer may have been cut. It counts as unreadable unless its start decides.
      const std::vector<std::string_view> pieces = glob_pieces(right.spelling);
      const bool is_open = !pieces.empty() && pieces.back() == "*";
      if (std::ranges::count(pieces, "*") > (is_open ? 1 : 0)) {
        builder_.when(builder_.byte(subject, static_cast<int64_t>(longest_text_) - 1),
                      [&] { builder_.branch(is_open ? *matches : 0, Condition::equal, 0, fault_); });
      }
      builder_.branch(*matches, wants_match ? Condition::not_equal : Condition::equal, 0, label);
      return {};
    }
    if (predicate.spelling != "==" && predicate.spelling != "!=")
      return fault(predicate, "strings are compared with == != or ~");
    const size_t length = right.kind == Form::text ? right.spelling.size() + 1 : longest_text_;
    const Text a = TRY(text(left, length));
    builder_.branch(builder_.compare(a, TRY(text(right, length))),
                    wants_match ? Condition::equal : Condition::not_equal, 0, label);
    return {};
  }

  Result<void> branch_on_comparison(const Expression& predicate, bool outcome, Label label) {
    const std::string& spelling = predicate.spelling;
    if (is_text(predicate.operands[0]) || is_text(predicate.operands[1]))
      return branch_on_texts(predicate, outcome, label);
    if (spelling.ends_with('~')) return fault(predicate.operands[1], "a pattern must be a string");
    Number a = TRY(number(predicate.operands[0]));
    Number b = TRY(number(predicate.operands[1]));
    const auto as_signed = [](const Number& number) {
      return shaped(number.value, {number.is_unsigned_int ? 32U : 64U, true});
    };
    if (asks_about_sign(spelling, predicate.operands[1])) a = as_signed(a);
    if (asks_about_sign(mirrored(spelling), predicate.operands[0])) b = as_signed(b);
    const bool is_unsigned = a.is_unsigned || b.is_unsigned;
    const std::map<std::string_view, Condition> conditions = {
        {"==", Condition::equal},
        {"!=", Condition::not_equal},
        {"<", is_unsigned ? Condition::below : Condition::less},
        {">=", is_unsigned ? Condition::not_below : Condition::at_least},
        {">", is_unsigned ? Condition::above : Condition::greater},
        {"<=", is_unsigned ? Condition::not_above : Condition::at_most}};
    builder_.branch(a.value, outcome ? conditions.at(spelling) : opposite(conditions.at(spelling)), b.value,
                    label);
    return {};
  }

  Builder& builder_;
  const Filter& filter_;
  const Signature& signature_;
  const Inputs& inputs_;
  Label fault_;
  bool is_recorded_ = false;
  size_t longest_text_ = kLongestText;
  const CallPredicates::AtReturn* call_ = nullptr;
  std::map<const Expression*, Number> early_;
};

// Emits one predicate. Its bit is set in `passed` unless `body` jumps to `failed` or, on a bad read, `fault`.
Result<void> write_predicate(Builder& builder, Int passed, size_t bit, Int unreadable,
                             const std::function<Result<void>(Label failed, Label fault)>& body) {
  const Label fault = builder.label();
  const Label past = builder.label();
  const size_t start = builder.size();
  TRY(body(past, fault));
  builder.prefault_reads_since(start);
  builder.set(passed, passed | int64_t{1} << bit);
  builder.jump(past);
  builder.place(fault);
  builder.set(unreadable, unreadable | CallPredicates::kUnreadable);
  builder.place(past);
  return {};
}

}  // namespace

Inputs no_inputs() {
  return {[](uint64_t, Label) { return Int{}; }, [] { return Int{}; }};
}

Int write_last_address(Builder& builder, const Inputs& inputs, const Place& place, Int result, Label fault) {
  Int value = static_cast<int64_t>(place.number);
  if (place.base == Place::Base::in_register) value = inputs.machine_register(place.number, fault);
  if (place.base == Place::Base::result) value = result;
  if (place.base == Place::Base::record || place.base == Place::Base::record_extra)
    value = builder.input(Input::record);
  if (place.base == Place::Base::record_extra)
    value = value + builder.read(value + static_cast<int64_t>(place.number), 2, fault);
  for (const int64_t& offset : place.loads) {
    if (offset != 0) value = value + offset;
    if (&offset != &place.loads.back()) value = builder.read(value, sizeof(int64_t), fault);
  }
  return value;
}

Result<Int> write_number(Builder& builder, const Inputs& inputs, const Filter& expression,
                         const Signature& signature, Label fault) {
  return TRY(Compiler{builder, expression, signature, inputs, fault}.number(expression.root)).value;
}

Result<void> write_recorded_filter(Builder& builder, const Filter& filter, const Signature& signature,
                                   size_t longest_text, Label failed) {
  const Inputs none = no_inputs();
  Compiler compiler{builder, filter, signature, none, failed};
  compiler.on_recording(longest_text);
  return compiler.branch_if(filter.root, false, failed);
}

Result<void> CallPredicates::check(bool can_return) const {
  for (const Predicate& predicate : predicates_) {
    if (can_return || !predicate.needs_return()) continue;
    if (!predicate.filter || !predicate.filter->needs_return()) return error("its return cannot be seen");
    const std::string& text = predicate.filter->text;
    return located_error(text, std::min(text.find("retval"), text.find("duration")),
                         "only a call whose return can be seen has retval and duration");
  }
  if (!is_trivial()) TRY(as_handler());
  return {};
}

Result<Program> CallPredicates::as_handler() const {
  Builder builder;
  const Inputs inputs{[&](uint64_t number, Label) {
                        return builder.input(Input::machine_register, static_cast<int64_t>(number));
                      },
                      [&] { return builder.input(Input::ids); }};
  std::vector<Int> outputs;
  while (outputs.size() < (needs_return() ? 2 + kMostSaved : 1)) outputs.push_back(builder.variable());
  if (needs_return()) {
    const Label at_entry = builder.label();
    builder.branch(builder.input(Input::word, 0), Condition::equal, 0, at_entry);
    AtReturn call{
        builder.input(Input::word, 1), {}, builder.input(Input::word, 2), 1, builder.input(Input::word, 3)};
    while (call.saved.size() < kMostSaved)
      call.saved.push_back(builder.input(Input::word, 4 + std::ssize(call.saved)));
    // The entry's code is emitted second, but its errors should be reported first, so it gets a trial run.
    Builder trial;
    TRY(write_entry(trial, no_inputs()));
    builder.set(outputs[0], TRY(write_return(builder, inputs, call)));
    builder.jump(builder.end());
    builder.place(at_entry);
  }
  const AtEntry entry = TRY(write_entry(builder, inputs));
  builder.set(outputs[0], entry.passed);
  if (needs_return()) builder.set(outputs[1], entry.pending);
  for (size_t i = 0; i < entry.saved.size(); ++i) builder.set(outputs[2 + i], entry.saved[i]);
  return builder.finish();
}

bool CallPredicates::needs_return() const {
  return std::ranges::any_of(predicates_, &Predicate::needs_return);
}

bool CallPredicates::is_trivial() const { return std::ranges::all_of(predicates_, &Predicate::is_trivial); }

Result<CallPredicates::AtEntry> CallPredicates::write_entry(Builder& builder, const Inputs& inputs) const {
  if (is_trivial()) return AtEntry{1, 0, {}};
  if (predicates_.size() > kMostPredicates)
    return error("at most {} probes with filters can name one function", kMostPredicates);
  AtEntry entry{builder.variable(0), needs_return() ? builder.variable(0) : Int{}, {}};
  for (size_t i = 0; i < predicates_.size(); ++i) {
    const Predicate& predicate = predicates_[i];
    const std::vector<const Expression*> parts = early_parts(predicate);
    const size_t first = entry.saved.size();
    for (size_t part = 0; part < parts.size(); ++part) entry.saved.push_back(builder.variable(kUnreadValue));
    if (entry.saved.size() > kMostSaved)
      return error(
          "a function's filters can take only {} values from its entry to its return; put the tests of "
          "arguments together in parentheses",
          kMostSaved);
    TRY(write_predicate(builder, predicate.needs_return() ? entry.pending : entry.passed, i, entry.passed,
                        [&](Label failed, Label fault) -> Result<void> {
                          if (!predicate.filter) return {};
                          if (!predicate.needs_return())
                            return Compiler{builder, *predicate.filter, signature_, inputs, fault}.branch_if(
                                predicate.filter->root, false, failed);
                          for (size_t part = 0; part < parts.size(); ++part) {
                            const Label past = builder.label();
                            Compiler compiler{builder, *predicate.filter, signature_, inputs, past};
                            builder.set(entry.saved[first + part], TRY(compiler.number(*parts[part])).value);
                            builder.place(past);
                          }
                          return {};
                        }));
  }
  return entry;
}

Result<Int> CallPredicates::write_return(Builder& builder, const Inputs& inputs, const AtReturn& call) const {
  const Int passed = builder.variable(0);
  size_t next_saved = 0;
  for (size_t i = 0; i < predicates_.size(); ++i) {
    const Predicate& predicate = predicates_[i];
    if (!predicate.needs_return()) continue;
    TRY(write_predicate(builder, passed, i, passed, [&](Label failed, Label fault) -> Result<void> {
      builder.branch(call.pending & int64_t{1} << i, Condition::equal, 0, failed);
      if (!predicate.filter) return {};
      std::map<const Expression*, Number> early;
      // Each saved part is compiled again, into a builder that is thrown away, to learn its signedness.
      for (const Expression* part : early_parts(predicate)) {
        Builder unused;
        const Inputs none = no_inputs();
        early[part] = TRY(Compiler{unused, *predicate.filter, signature_, none, unused.end()}.number(*part));
        early[part].value = call.saved.at(next_saved++);
      }
      Compiler compiler{builder, *predicate.filter, signature_, inputs, fault};
      compiler.at_return(call, std::move(early));
      return compiler.branch_if(predicate.filter->root, false, failed);
    }));
  }
  return passed;
}

}  // namespace sonde::ir
