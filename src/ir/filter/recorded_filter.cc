#include "ir/filter/recorded_filter.h"

#include <array>
#include <cstring>

#include "base/regex_size.h"
#include "ir/filter/filter.h"

namespace sonde::ir {
namespace {

using Form = Expression::Kind;

// Field N appears at address N << kFieldShift. A number is a word there, and so is each element of a list.
constexpr int kFieldShift = 40;
constexpr size_t kShortText = 255;
constexpr size_t kLongText = 4095;

std::string_view bytes_of(const FieldValue& value) {
  return std::visit(
      []<typename Held>(const Held& held) -> std::string_view {
        if constexpr (std::is_integral_v<Held>) {
          return {reinterpret_cast<const char*>(&held), sizeof held};
        } else {
          return {reinterpret_cast<const char*>(held.data()), held.size() * sizeof held[0]};
        }
      },
      value);
}

// The environment for interpret(). A filter uses no table and sends nothing.
class FieldWorld {
 public:
  FieldWorld(const EventFields& fields, std::vector<int64_t>& frame) : fields_(fields), frame_(frame) {}

  static int64_t input(Input /*input*/, int64_t /*which*/) { return 0; }
  bool read(uint64_t address, void* to, size_t size) const {
    return bytes_at(address).copy(static_cast<char*>(to), size) == size;
  }
  bool read_text(uint64_t address, char* to, size_t capacity) const {
    to[bytes_at(address).copy(to, capacity - 1)] = '\0';
    return true;
  }
  static void read_name(char* /*to*/) {}
  static int64_t* find(size_t /*table*/, const int64_t* /*key*/, size_t /*words*/, bool /*make*/) {
    return nullptr;
  }
  static void erase(size_t /*table*/, const int64_t* /*key*/, size_t /*words*/) {}
  static bool emit(const int64_t* /*words*/, size_t /*count*/) { return false; }
  int64_t* event_buffer() const { return frame_.data(); }

 private:
  std::string_view bytes_at(uint64_t address) const {
    const std::string_view all = bytes_of(fields_[address >> kFieldShift].second);
    return all.substr(std::min<uint64_t>(address % (uint64_t{1} << kFieldShift), all.size()));
  }

  const EventFields& fields_;
  std::vector<int64_t>& frame_;
};

// Describes string and list fields as arrays. An id is the index of an alternative of FieldValue.
class ArrayTypes final : public TypeSource {
 public:
  TypeFacts facts_of(uint64_t id) const override {
    const std::array elements{integer_type(1), integer_type(8, true), integer_type(8, false)};
    return {TypeKind::array, {}, 0, false, elements.at(id - 2), {0}};
  }
  std::vector<Member> members_of(uint64_t /*id*/) const override { return {}; }
};

const FieldValue* field_named(const EventFields& fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &EventFields::value_type::first);
  return found != fields.end() ? &found->second : nullptr;
}

void drop_comparisons_of_missing(Expression& expression, const EventFields& fields) {
  if (expression.kind == Form::binary && is_comparison(expression.spelling) &&
      expression.operands[0].kind == Form::path &&
      field_named(fields, expression.operands[0].variable()) == nullptr)
    expression = {Form::number, "0"};
  for (Expression& operand : expression.operands) drop_comparisons_of_missing(operand, fields);
}

}  // namespace

Result<Regex> Regex::compile(const std::string& pattern) {
  TRY(check_regex_size(pattern));
  auto compiled = std::make_unique<regex_t>();
  if (const int fault = ::regcomp(compiled.get(), pattern.c_str(), REG_EXTENDED | REG_ICASE | REG_NOSUB)) {
    std::array<char, 100> why{};
    ::regerror(fault, compiled.get(), why.data(), why.size());
    return error("'{}' is no regular expression: {}", printable(pattern), why.data());
  }
  Regex made;
  made.compiled_ = {compiled.release(), [](regex_t* old) {
                      ::regfree(old);
                      delete old;
                    }};
  return made;
}

RecordedFilter::RecordedFilter(Filter filter, bool knows_tasks)
    : filter_(std::move(filter)), knows_tasks_(knows_tasks) {
  note_names(filter_.root);
}

Result<RecordedFilter> RecordedFilter::of_trace_cmd(std::string text) {
  // =~ becomes ~ wherever it is outside quotes.
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (quote == 0 && (text[i] == '"' || text[i] == '\'')) {
      quote = text[i];
    } else if (text[i] == quote) {
      quote = 0;
    }
    if (quote == 0 && text.compare(i, 2, "=~") == 0) text[i] = ' ';
  }
  RecordedFilter made{TRY(parse_filter(text))};
  made.is_trace_cmds_ = true;
  TRY(made.extract_matches(made.filter_.root));
  return made;
}

Result<void> RecordedFilter::extract_matches(Expression& expression) {
  if (expression.kind == Form::binary && is_comparison(expression.spelling) &&
      expression.operands[0].kind == Form::path)
    tested_.emplace(expression.operands[0].variable());
  if (expression.kind == Form::binary && expression.spelling.ends_with('~')) {
    matches_.push_back({fmt::format("__match{}", matches_.size()), expression.operands[0].spelling,
                        TRY(Regex::compile(expression.operands[1].spelling)), expression.spelling == "~"});
    expression = {Form::path, matches_.back().name, 0, expression.offset};
  }
  for (Expression& operand : expression.operands) TRY(extract_matches(operand));
  return {};
}

void RecordedFilter::note_names(const Expression& expression) {
  const bool has_text = std::ranges::count(expression.operands, Form::text, &Expression::kind) > 0;
  if (expression.kind == Form::path) names_.try_emplace(std::string{expression.variable()}, false);
  for (const Expression& operand : expression.operands) {
    note_names(operand);
    if (has_text && operand.kind == Form::path) names_.find(operand.variable())->second = true;
  }
}

// Appends the built-in names and the regular expressions' outcomes. A field of the same name comes first, and
// wins.
void RecordedFilter::add_other_fields(const LoggedEvent& event) {
  for (const auto& [name, is_text] : names_) {
    if (name == "cpu" || name == "CPU" || name == "common_cpu") {
      fields_.emplace_back(name, int64_t{event.cpu});
    } else if (name == "tid" || name == "common_pid") {
      fields_.emplace_back(name, int64_t{event.tid});
    } else if (name == "pid" && knows_tasks_) {
      fields_.emplace_back(name, int64_t{event.pid.value_or(event.tid)});
    } else if ((name == "comm" || name == "COMM") && knows_tasks_) {
      fields_.emplace_back(name, std::string{event.comm});
    } else if (name == "common_flags") {
      fields_.emplace_back(name, int64_t{event.flag_bits});
    } else if (name == "duration" && event.step == LoggedEvent::Step::exit) {
      fields_.emplace_back(name, static_cast<int64_t>(event.duration_ns));
    }
  }
  for (const Match& match : matches_) {
    const auto* subject = std::get_if<std::string>(field_named(fields_, match.subject));
    const bool holds = subject != nullptr && match.pattern.matches(*subject) == match.is_wanted;
    fields_.emplace_back(match.name, int64_t{holds ? 1 : 0});
  }
}

Result<Program> RecordedFilter::compile(const LoggedEvent& event, size_t own_fields,
                                        size_t longest_text) const {
  static const ArrayTypes kArrays;
  const std::vector<LoggedBody::FieldType> declared = event.body->field_types();
  Signature signature;
  size_t position = 0;
  for (size_t i = 0; i < fields_.size(); ++i) {
    const auto& [name, value] = fields_[i];
    IntegerLayout layout{64, std::holds_alternative<int64_t>(value)};
    if (i < declared.size()) layout.bits = declared[i].size * 8;
    if (i < own_fields)
      layout = integer_layout_of(
          {event.name, name, position, i < declared.size() ? declared[i].spelling : "", layout});
    if (!name.starts_with("__")) ++position;
    const bool is_number = std::holds_alternative<int64_t>(value) || std::holds_alternative<uint64_t>(value);
    signature.variables.push_back({printable(name),
                                   is_number
                                       ? integer_type(std::clamp(layout.bits / 8, 1U, 8U), layout.is_signed)
                                       : Type{kArrays, value.index()},
                                   Place{Place::Base::record, 0, {static_cast<int64_t>(i << kFieldShift)}}});
  }
  Filter filter = filter_.for_event(
      event.name, [&](std::string_view name) { return field_named(fields_, name) != nullptr; });
  if (is_trace_cmds_) drop_comparisons_of_missing(filter.root, fields_);
  Builder builder;
  const Int passed = builder.variable(0);
  TRY(write_recorded_filter(builder, filter, signature, longest_text, builder.end()));
  builder.set(passed, 1);
  return builder.finish();
}

bool RecordedFilter::passes(const LoggedEvent& event) {
  constexpr size_t kMostHandlers = 4096;
  fields_ = event.body->fields();
  const size_t own_fields = fields_.size();
  add_other_fields(event);
  std::string key = fmt::format("{} {}", event.kind, own_fields);
  size_t longest_text = kShortText;
  for (const auto& [name, is_text] : names_) {
    const auto field = std::ranges::find(fields_, name, &EventFields::value_type::first);
    key += '/';
    if (field == fields_.end()) continue;
    FieldValue& value = field->second;
    // Saved text does not tell a name that is all digits from a number.
    if (is_text && event.body->typed() == nullptr) {
      if (const auto* digits = std::get_if<int64_t>(&value)) value = std::to_string(*digits);
      if (const auto* digits = std::get_if<uint64_t>(&value)) value = std::to_string(*digits);
    }
    if (bytes_of(value).size() >= kShortText) longest_text = kLongText;
    key += fmt::format("{} {}", field - fields_.begin(), value.index());
  }
  if (longest_text == kLongText) key += '+';
  if (handlers_.size() > kMostHandlers) handlers_.clear();
  const auto [known, is_new] = handlers_.try_emplace(std::move(key));
  std::optional<Program>& handler = known->second;
  if (is_new) {
    Result<Program> compiled = compile(event, own_fields, longest_text);
    if (compiled) {
      handler = compiled.take();
    } else if (!first_error_) {
      first_error_ = error("{}: {}", event.full_name(), compiled.error().message);
    }
    for (const auto& [name, is_text] : names_) {
      if (field_named(fields_, name) != nullptr) found_.insert(name);
    }
  }
  if (!handler) return false;
  has_compiled_ = true;
  frame_.assign(handler->frame.size(), 0);
  FieldWorld world{fields_, frame_};
  interpret(handler->code(), frame_.data(), world);
  return frame_[0] != 0;
}

Result<void> RecordedFilter::check() const {
  if (first_error_ && !has_compiled_) return *first_error_;
  for (const std::string& name : handlers_.empty() ? std::set<std::string>{} : tested_) {
    if (!found_.contains(name))
      return error("the filter '{}' names {}, which none of its events has", printable(filter_.text), name);
  }
  return {};
}

}  // namespace sonde::ir
