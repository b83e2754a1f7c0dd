#include "syscall/decoder.h"

#include <algorithm>
#include <cerrno>
#include <memory>

#include "base/text.h"
#include "syscall/codes.h"

namespace sonde::decode {
namespace {

// Takes what follows `mark` off the end of `text`.
std::optional<std::string_view> take_suffix(std::string_view& text, char mark) {
  const size_t at = text.find(mark);
  if (at == std::string_view::npos) return std::nullopt;
  return std::exchange(text, text.substr(0, at)).substr(at + 1);
}

uint8_t source_of(char digit) { return digit == 'r' ? kResult : static_cast<uint8_t>(digit - '0'); }

Parameter parse_parameter(std::string_view text, size_t position) {
  Parameter parameter;
  const std::optional<std::string_view> argument = take_suffix(text, '@');
  parameter.argument = argument ? source_of(argument->front()) : static_cast<uint8_t>(position);
  if (const std::optional<std::string_view> count = take_suffix(text, '/'))
    parameter.count = {source_of(count->back()), count->starts_with('*')};
  const std::optional<std::string_view> kind = take_suffix(text, ':');
  parameter.is_labelled = take_suffix(text, '=').has_value();
  parameter.name = text;
  parameter.kind = &Kinds::all().get(kind.value_or(Kinds::all().has(text) ? text : "hex"));
  return parameter;
}

RecordSchema schema_of(const Prototype& prototype) {
  using Style = Field::Style;
  RecordSchema schema{
      .is_syscall = true, .in_kernel = true, .result = Field{.style = Style::integer, .is_signed = true}};
  for (const Parameter& parameter : prototype.parameters) {
    const Kind& kind = *parameter.kind;
    Style style = kind.is_number ? Style::integer : Style::text;
    if (&kind == &Kinds::all().get("hex") || &kind == &Kinds::all().get("address")) style = Style::pointer;
    schema.arguments.push_back({.name = std::string{parameter.name},
                                .style = style,
                                .bits = kind.size * 8U,
                                .is_signed = kind.is_signed});
  }
  return schema;
}

Prototype make_prototype(uint64_t number) {
  const auto known = std::ranges::find(syscalls(), number, &Syscall::number);
  Prototype made{known != syscalls().end() ? std::string{known->name} : fmt::format("syscall_{:#x}", number)};
  made.probe = "syscall:" + made.name;
  made.result = parse_parameter("long", kResult);
  for (const std::string_view word : words_of(prototype_text(made.name))) {
    if (word == "=never") {
      made.returns = false;
    } else if (word.starts_with('=')) {
      made.result = parse_parameter(word.substr(1), kResult);
    } else {
      made.parameters.push_back(parse_parameter(word, made.parameters.size()));
    }
  }
  made.schema = schema_of(made);
  return made;
}

}  // namespace

std::vector<Fetch> Prototype::fetches() const {
  std::vector<Fetch> all;
  const auto add = [&](const Parameter& parameter) {
    for (Fetch fetch : parameter.kind->fetches) {
      fetch.argument = parameter.argument;
      fetch.count = parameter.count;
      fetch.at_end |= parameter.argument == kResult;
      all.push_back(fetch);
    }
  };
  std::ranges::for_each(parameters, add);
  add(result);
  std::ranges::stable_sort(all, {}, &Fetch::at_end);
  return all;
}

const Prototype& prototype_of(uint64_t number) {
  constexpr uint64_t kTabled = 1024;
  constexpr size_t kMostOthers = 4096;
  static std::array<std::unique_ptr<Prototype>, kTabled> tabled;
  static std::map<uint64_t, std::unique_ptr<Prototype>> others;
  // A program can try every possible number, so the cache of unknown calls is bounded.
  if (number >= kTabled && others.size() >= kMostOthers && !others.contains(number)) number = UINT64_MAX;
  std::unique_ptr<Prototype>& prototype = number < kTabled ? tabled[number] : others[number];
  if (!prototype) prototype = std::make_unique<Prototype>(make_prototype(number));
  return *prototype;
}

void print_arguments(const Prototype& prototype, const Call& call, const PrintOptions& options,
                     Progress& progress, Event& event) {
  Values& values = event.arguments;
  Printer out{values, call, options};
  out.paths = progress.paths;
  for (; progress.next < prototype.parameters.size(); ++progress.next) {
    const Parameter& parameter = prototype.parameters[progress.next];
    const size_t before = values.text().size();
    if (before != 0 && event.has_all_arguments) values.put(", ");
    const size_t separated = values.text().size();
    if (parameter.is_labelled) out.print("{}=", parameter.name);
    const size_t labelled = values.text().size();
    values.open(parameter.name);
    out.count_source = parameter.count;
    parameter.kind->print(out, call.arguments[parameter.argument]);
    event.has_all_arguments = !out.is_deferred;
    if (out.is_deferred) return values.drop(separated);
    if (values.text().size() == labelled)
      values.drop(before);
    else
      values.close();
    if (std::exchange(out.has_missed, false) && call.result && *call.result != -EFAULT) ++progress.unread;
  }
}

void print_result(const Prototype& prototype, const Call& call, const PrintOptions& options, Event& event) {
  Values& values = event.result;
  Printer out{values, call, options};
  const int64_t result = call.result.value_or(0);
  values.open({});
  values.type_as(Values::Typed::Form::signed_number, result);
  if (call.has_succeeded()) {
    out.from_end([&] { prototype.result.kind->print(out, static_cast<uint64_t>(result)); });
  } else if (event.error = error_name(-result); event.error.empty()) {
    out.print("-1 (errno {})", -result);
  } else {
    out.print("{} {} ({})", is_restart(-result) ? "?" : "-1", event.error, error_text(-result));
  }
  values.close();
}

}  // namespace sonde::decode
