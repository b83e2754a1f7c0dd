#include "probe/named/definition.h"

#include <algorithm>

#include "base/text.h"

namespace sonde::named {
namespace {

constexpr size_t kNone = std::string_view::npos;

class DefinitionParser {
 public:
  explicit DefinitionParser(std::string_view text) : text_(text) {}

  Result<std::vector<Definition>> parse() const {
    if (const size_t control = text_.find_first_of("\n\r#"); control != kNone)
      return fault(text_.substr(control), "a definition cannot hold this character");
    std::vector<std::string_view> words = TRY(split_outside_brackets(text_, ' '));
    std::erase(words, "");
    if (words.empty()) return fault(text_, "a probe is missing here");
    Definition shared;
    shared.arguments = {words.begin() + 1, words.end()};
    const std::string_view points = TRY(take_names(words.front(), shared));
    std::vector<Definition> definitions;
    for (const std::string_view point : TRY(split_outside_brackets(points, ','))) {
      if (!definitions.empty() && !shared.event.empty())
        return fault(point, "one name cannot stand for several probes");
      TRY(parse_point(point, definitions.emplace_back(shared)));
    }
    return definitions;
  }

 private:
  Error fault(std::string_view at, std::string_view message) const {
    return located_error(text_, static_cast<size_t>(at.data() - text_.data()), message);
  }

  Result<std::string_view> take_names(std::string_view word, Definition& definition) const {
    const size_t equals = word.find('=');
    if (equals == kNone || word.substr(0, equals).find("operator") != kNone) return word;
    const std::vector<std::string_view> names = split(word.substr(0, equals), ':');
    for (const std::string_view name : names) {
      if (!is_event_name(name) || names.size() > 2)
        return fault(name,
                     "expected [GROUP:]NAME before '=', each of at most 63 letters, digits and underscores");
    }
    definition.event = names.back();
    if (names.size() == 2) definition.group = names.front();
    return word.substr(equals + 1);
  }

  // Takes one of %return, +OFFSET, :LINE and @FILE off the end. Returns false if there is none.
  Result<bool> take_suffix(std::string_view& point, Definition& definition) const {
    const size_t at = point.find_last_of("%+:@;");
    if (at == kNone) return false;
    const std::string_view suffix = point.substr(at);
    const std::string_view before = point.substr(0, at);
    const std::optional<uint64_t> number = parse_number(suffix.substr(1), 0);
    const bool in_operator =
        suffix != "%return" && (before.ends_with("operator") || before.ends_with("operator+"));
    if (in_operator || (suffix[0] == ':' && (!number || suffix.starts_with(":0x"))) ||
        (suffix[0] == '+' && suffix.find('/') != kNone)) {
      if (point.find('@') == kNone || suffix[0] != '+') return false;
      return take_file(point, definition);  // A path such as c++/vector.
    }
    if (suffix[0] == '@') return take_file(point, definition);
    if (suffix[0] == ';')
      return fault(suffix, "a line cannot be given as a pattern; `sonde probe --line` shows the numbers");
    if (suffix[0] == '%' && suffix != "%return") return fault(suffix, "the only suffix is %return");
    if (suffix[0] == '+' && !number) return fault(suffix.substr(1), "expected an offset in bytes");
    if (definition.probe.on_return || definition.offset || definition.line)
      return fault(suffix, "only one of +OFFSET, :LINE and %return can be given");
    definition.probe.on_return = suffix[0] == '%';
    if (suffix[0] == '+') definition.offset = number;
    if (suffix[0] == ':') definition.line = number;
    if (definition.line > INT32_MAX / 2) return fault(suffix.substr(1), "no file has so many lines");
    point = before;
    return true;
  }

  Result<bool> take_file(std::string_view& point, Definition& definition) const {
    const size_t at = point.rfind('@');
    if (at + 1 == point.size() || !definition.file.empty())
      return fault(point.substr(at), "expected one source file after '@'");
    definition.file = point.substr(at + 1);
    point = point.substr(0, at);
    return true;
  }

  Result<void> parse_point(std::string_view point, Definition& definition) const {
    definition.text = point;
    Probe& probe = definition.probe;
    // In a prefixed probe, only the last part can have suffixes; an object's path may hold anything.
    std::vector<std::string_view> parts = TRY(split_outside_brackets(point, ':'));
    size_t prefixes = 0;
    if (parts[0] == "usdt") {
      probe.kind = ProbeKind::usdt;
      prefixes = 3;
    } else if (parts[0] == "kernel") {
      probe.kind = ProbeKind::kernel;
      prefixes = 1;
    } else if (parts[0] == "user") {
      probe.kind = ProbeKind::user;
      prefixes = parts.size() > 2 && !parse_number(parts[2]) ? 2 : 1;
    }
    if (prefixes > 0) {
      if (parts.size() <= prefixes)
        return fault(point.substr(point.size()),
                     prefixes == 3 ? "a part is missing; the form is usdt:OBJECT:PROVIDER:NAME"
                                   : "a name is missing here");
      if (prefixes > 1) probe.object = parts[1];
      if (prefixes > 2) probe.scope = parts[2];
      point.remove_prefix(static_cast<size_t>(parts[prefixes].data() - point.data()));
    }
    const std::string_view whole = point;
    while (TRY(take_suffix(point, definition))) {
    }
    if (point.empty() && !(definition.line && !definition.file.empty()))
      return fault(point, "a name is missing here");
    if (probe.kind == ProbeKind::usdt && point != whole)
      return fault(whole.substr(point.size()), "a marker takes no suffix");
    if (parts = TRY(split_outside_brackets(point, ':')); parts.size() > 1)
      return fault(parts[1], "expected a line's number; a tracepoint or system call needs no probe");
    if (definition.file.empty() && is_source_file(point)) {
      if (!definition.line) return fault(whole.substr(point.size()), "expected :LINE after a source file");
      definition.file = std::exchange(point, "");
    }
    probe.name = point;
    probe.text = definition.text;
    return {};
  }

  std::string_view text_;
};

}  // namespace

Result<std::vector<Definition>> parse_definitions(std::string_view text) {
  return DefinitionParser{text}.parse();
}

bool is_source_file(std::string_view name) {
  const size_t dot = name.rfind('.');
  return dot != kNone &&
         std::ranges::count(
             words_of("c h cc cpp cxx c++ C hh hpp hxx inc ipp tcc rs go S s m f f90 d zig adb pas"),
             name.substr(dot + 1)) > 0;
}

bool is_event_name(std::string_view name) {
  constexpr size_t kLongest = 63;
  return !name.empty() && name.size() <= kLongest && std::ranges::all_of(name, is_identifier_character) &&
         !parse_number(name.substr(0, 1));
}

}  // namespace sonde::named
