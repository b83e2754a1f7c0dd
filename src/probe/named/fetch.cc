#include "probe/named/fetch.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "probe/named/definition.h"
#include "probe/signatures.h"

namespace sonde::named {
namespace {

struct Argument {
  std::string_view name;
  std::string_view value;
  std::string_view type;
};

Argument take_apart(std::string_view text) {
  Argument argument;
  if (const size_t equals = text.find('='); equals != std::string_view::npos && !text.starts_with('\\')) {
    argument.name = text.substr(0, equals);
    text.remove_prefix(equals + 1);
  }
  const size_t colon = text.find(':');
  argument.value = text.substr(0, colon);
  if (colon != std::string_view::npos) argument.type = text.substr(colon + 1);
  return argument;
}

// Refuses only malformed integer types. The kernel knows other types, and is left to judge those.
bool is_fetch_type(std::string_view type) {
  type = type.substr(0, type.find('['));
  if (type.size() > 1 && parse_number(type.substr(1)))
    return type.find_first_of("usx") == 0 && std::ranges::count(words_of("8 16 32 64"), type.substr(1)) > 0;
  return type.size() != 1 || type.find_first_of("usx") == 0;
}

bool is_every_variable(std::string_view value) { return value == "$params" || value == "$vars"; }
bool is_raw_fetch(std::string_view value) {
  return value.find_first_of("%$@+-\\") == 0 && !is_every_variable(value);
}

// Names a field as perf does: by the last member, or else by the variable and any type, as in path_string.
std::string default_name(const Argument& argument) {
  const std::string_view last = argument.value.substr(argument.value.find_last_of(">.") + 1);
  std::string name{last.substr(0, last.find('['))};
  if (name != argument.value || argument.type.empty() || !names_variable(name)) return name;
  return fmt::format("{}_{}", name, argument.type.substr(0, argument.type.find_first_of("[@")));
}

class Fetcher {
 public:
  Fetcher(Code& code, const Site& site, std::vector<std::string>& notes)
      : code_(code), site_(site), notes_(notes) {
    const Result<std::vector<Variable>> parameters = code.known_parameters(site);
    if (parameters) variables_ = *parameters;
    const Result<const DebugInfo*> debug_info = code.debug_info();
    if (site.point && debug_info) {
      for (Variable& variable : (*debug_info)->variables_at(*site.point)) {
        if (std::ranges::count(variables_, variable.name, &Variable::name) == 0)
          variables_.push_back(std::move(variable));
      }
    } else if (!parameters) {
      const std::string& reason = parameters.error().message;
      why_no_names_ = reason + (reason.empty() ? "" : ", and ") +
                      (debug_info ? "DWARF does not describe " + site.symbol : debug_info.error().message);
    }
    named_count_ = variables_.size();
    if (site.inlined()) return;
    const ProgramObject* program = code.program();
    add_argument_words(variables_, program != nullptr
                                       ? language_of(*program->code, *program->code->unit_at(site.address))
                                       : Language::c);
    for (Variable& word : std::span{variables_}.subspan(named_count_)) {
      word.type = integer_type(sizeof(uint64_t), false);
      if (site.offset != 0 && !site.in_prologue)
        word.place = error("is known only at the function's first instruction");
    }
  }

  Result<void> add(const Argument& argument, std::vector<std::string>& fetches) const {
    if (!why_no_names_.empty() && names_variable(argument.value))
      return error("'{}' cannot be found by name: {}. At a function's entry, arg1 to arg6 need no types",
                   argument.value, why_no_names_);
    if (!is_every_variable(argument.value)) {
      const std::string name = argument.name.empty() ? default_name(argument) : std::string{argument.name};
      fetches.push_back(name + "=" + TRY(fetch(argument, TRY(find_value(argument.value, variables_)))));
      return {};
    }
    for (const Variable& variable : std::span{variables_}.first(named_count_)) {
      if (!variable.place || variable.place->base == Place::Base::in_object ||
          (argument.value == "$params" && !variable.is_parameter))
        continue;
      const Result<std::string> text = fetch({{}, variable.name, {}}, {variable.type, *variable.place});
      if (text && is_event_name(variable.name)) fetches.push_back(variable.name + "=" + *text);
      if (!text)
        notes_.push_back(
            fmt::format("{} leaves out {}: {}", argument.value, variable.name, text.error().message));
    }
    return {};
  }

 private:
  Result<std::string> fetch(const Argument& argument, Value value) const {
    if (const TypeFacts outer = value.type.underlying().facts();
        outer.kind == TypeKind::reference && named_fields(outer.target).empty()) {
      value.type = outer.target;
      value.place.loads.push_back(0);
    }
    const TypeFacts facts = value.type.underlying().facts();
    const std::string what = fmt::format("'{}' is {}", argument.value, declaration(value.type, ""));
    const bool is_array = facts.kind == TypeKind::array;
    if (argument.type.ends_with("string")) {
      if (!is_array && facts.size != sizeof(void*)) return error("{}, which cannot lead to a string", what);
      if (!is_array) value.place.loads.push_back(0);
      return fmt::format("{}:{}", TRY(expression(argument, value.place)), argument.type);
    }
    const TypeFacts element = is_array ? facts.target.underlying().facts() : facts;
    const bool composite = element.kind == TypeKind::structure || element.kind == TypeKind::union_type ||
                           element.kind == TypeKind::array;
    const bool letter = argument.type.size() <= 1;
    if (letter && (composite || !std::has_single_bit(element.size) || element.size > sizeof(uint64_t)))
      return error("{}; name one of its {}", what, is_array ? "elements" : "fields");
    char sign = element.is_signed && element.kind != TypeKind::floating ? 's' : 'x';
    if (!argument.type.empty()) sign = argument.type.front();
    std::string type = letter ? fmt::format("{}{}", sign, element.size * 8) : std::string{argument.type};
    if (const Place& place = value.place; place.bit_size != 0) {
      const uint64_t word =
          std::max<uint64_t>(element.size * 8, std::bit_ceil(place.bit_offset + place.bit_size));
      if (element.is_signed)
        notes_.push_back(
            fmt::format("{} is signed, and the kernel fetches a part of a word as unsigned", argument.value));
      type = fmt::format("b{}@{}/{}", place.bit_size, place.bit_offset, word);
    } else if (is_array && letter) {
      constexpr uint64_t kLongestArray = 64;
      if (facts.dimensions.size() != 1 || facts.dimensions[0] == 0 || facts.dimensions[0] > kLongestArray)
        return error("{}, and the kernel takes 1 to {} elements; name one, or add :string", what,
                     kLongestArray);
      type += fmt::format("[{}]", facts.dimensions[0]);
    }
    return fmt::format("{}:{}", TRY(expression(argument, value.place)), type);
  }

  Result<std::string> expression(const Argument& argument, const Place& place) const {
    std::span<const int64_t> loads = place.loads;
    std::string text;
    if (place.base == Place::Base::in_object) {
      text = TRY(code_.fetch_global(site_, place.number + static_cast<uint64_t>(loads.front())));
      loads = loads.subspan(1);
    } else if (place.base == Place::Base::constant) {
      text = fmt::format("\\{}", static_cast<int64_t>(place.number));
    } else if (const std::string_view name = register_name(place.number); !name.empty()) {
      text = fmt::format("%{}", name);
    } else {
      return error("'{}' is in a vector register, which the kernel's probes cannot read", argument.value);
    }
    for (const int64_t offset : loads) text = fmt::format("{:+}({})", offset, text);
    return text;
  }

  Code& code_;
  const Site& site_;
  std::vector<std::string>& notes_;
  std::vector<Variable> variables_;
  size_t named_count_ = 0;    // How many of the variables come before arg1.
  std::string why_no_names_;  // Set if no variable is known by name.
};

}  // namespace

bool names_variable(std::string_view argument) {
  const std::string_view value = take_apart(argument).value;
  return !is_raw_fetch(value) && !is_argument_word(value);
}

Result<std::vector<std::string>> fetches_at(Code& code, const Site& site, bool on_return,
                                            std::span<const std::string> arguments,
                                            std::vector<std::string>& notes) {
  std::optional<Fetcher> fetcher;
  std::vector<std::string> fetches;
  for (const std::string& text : arguments) {
    const Argument argument = take_apart(text);
    if (argument.name.data() != nullptr && !is_event_name(argument.name))
      return located_error(text, 0, "a field's name has only letters, digits and underscores");
    if (!is_fetch_type(argument.type))
      return located_error(text, text.size() - argument.type.size(),
                           "expected string, ustring, or u, s or x with 8, 16, 32 or 64");
    if (argument.value == "$retval" && !on_return)
      return located_error(text, text.find('$'), "only a %return probe has $retval");
    if (is_raw_fetch(argument.value)) {
      fetches.push_back(text);
      continue;
    }
    if (on_return)
      return error(
          "'{}' is gone when the function returns; $retval is there, and an entry probe has the arguments",
          argument.value);
    if (!fetcher) fetcher.emplace(code, site, notes);
    TRY(fetcher->add(argument, fetches));
  }
  std::set<std::string_view> names;
  for (const std::string_view fetch : fetches) {
    const std::string_view name = take_apart(fetch).name;
    if (!name.empty() && !names.insert(name).second)
      return error("two fields would be called {}; name one, as in other=...", name);
  }
  return fetches;
}

}  // namespace sonde::named
