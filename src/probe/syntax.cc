#include "probe/syntax.h"

#include <algorithm>

#include "base/text.h"

namespace sonde {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kModifierLetters = "ukhIGHpPSDWeb";

bool is_modifiers(std::string_view text) {
  return !text.empty() && text.find_first_not_of(kModifierLetters) == kNone;
}

// Every string_view that the parser handles is a part of `list_`, so an error can point at its position.
class ProbeParser {
 public:
  explicit ProbeParser(std::string_view list) : list_(list) {}

  Result<std::vector<Probe>> parse() {
    TRY(add_list(list_, -1));
    return std::move(probes_);
  }

  Result<std::vector<std::string_view>> split_all(char separator) const { return split(list_, separator); }

 private:
  Error fault(std::string_view at, std::string_view message) const {
    return located_error(list_, static_cast<size_t>(at.data() - list_.data()), message);
  }

  // C++'s operators are spelled with brackets and commas that pair with nothing.
  static size_t operator_size(std::string_view text, size_t at) {
    if (!text.substr(0, at).ends_with("operator")) return 0;
    if (text.substr(at).starts_with("()") || text.substr(at).starts_with("[]")) return 2;
    if (text[at] == ',') return 1;
    return std::min(text.find_first_not_of("<>=-", at), text.size()) - at;
  }

  Result<std::vector<std::string_view>> split(std::string_view text, char separator) const {
    constexpr std::string_view kOpeners = "(<{[";
    constexpr std::string_view kClosers = ")>}]";
    std::vector<std::string_view> parts;
    std::vector<size_t> open;
    size_t start = 0;
    for (size_t at = 0; at < text.size(); ++at) {
      const char c = text[at];
      if (const size_t size = operator_size(text, at)) {
        at += size - 1;
      } else if (c == '\\' || text.substr(at).starts_with("::") || text.substr(at).starts_with("->")) {
        ++at;
      } else if (c == '/' && separator == ',' && is_pmu_name(text.substr(start, at - start))) {
        at = std::min(text.find('/', at + 1), text.size());
      } else if (kOpeners.find(c) != kNone) {
        open.push_back(at);
      } else if (kClosers.find(c) != kNone) {
        if (open.empty() || text[open.back()] != kOpeners[kClosers.find(c)]) {
          return fault(text.substr(at), fmt::format("this '{}' closes nothing", c));
        }
        open.pop_back();
      } else if (c == separator && open.empty()) {
        parts.push_back(text.substr(start, at - start));
        start = at + 1;
      }
    }
    if (!open.empty())
      return fault(text.substr(open.back()), fmt::format("this '{}' is never closed", text[open.back()]));
    parts.push_back(text.substr(start));
    return parts;
  }

  static bool is_pmu_name(std::string_view text) {
    return !text.empty() && text.front() != '.' && text.find_first_of(":/") == kNone;
  }

  Result<void> add_list(std::string_view list, int group) {
    for (const std::string_view part : TRY(split(list, ','))) {
      const std::string_view text = trimmed(part);
      if (text.empty()) return fault(text, "a probe is missing here");
      if (text.front() == '{') {
        if (group >= 0) return fault(text, "a group cannot hold another");
        TRY(add_group(text));
      } else {
        probes_.push_back(TRY(parse_one(text)));
        probes_.back().group = group;
      }
    }
    return {};
  }

  Result<void> add_group(std::string_view text) {
    const size_t close = text.rfind('}');
    if (close == kNone) return fault(text, "this '{' is never closed");
    const std::string_view rest = text.substr(close + 1);
    if (!rest.empty() && (rest.front() != ':' || !is_modifiers(rest.substr(1)))) {
      return fault(rest, "only modifiers such as ':u' may follow a group");
    }
    const size_t first = probes_.size();
    TRY(add_list(text.substr(1, close - 1), groups_++));
    for (size_t i = first; i < probes_.size() && !rest.empty(); ++i) probes_[i].modifiers += rest.substr(1);
    return {};
  }

  Result<Probe> parse_pmu(std::string_view text, Probe probe) const {
    const size_t open = text.find('/');
    const size_t close = text.find('/', open + 1);
    if (close == kNone)
      return fault(text.substr(open), "this '/' is never closed; a program's function is user:PATH:NAME");
    std::string_view modifiers = text.substr(close + 1);
    if (modifiers.starts_with(':')) modifiers.remove_prefix(1);
    if (!modifiers.empty() && !is_modifiers(modifiers))
      return fault(modifiers, "expected modifiers such as 'u' or 'k'");
    probe.kind = ProbeKind::pmu;
    probe.scope = text.substr(0, open);
    probe.name = text.substr(open + 1, close - open - 1);
    probe.modifiers = modifiers;
    return probe;
  }

  Result<Probe> parse_one(std::string_view text) const {
    Probe probe;
    probe.text = text;
    if (text.find('/') != kNone && is_pmu_name(text.substr(0, text.find('/'))) &&
        text.find("operator/") == kNone) {
      return parse_pmu(text, probe);
    }
    const std::string_view whole = text;
    probe.on_return = text.ends_with("%return");
    if (probe.on_return) text.remove_suffix(std::string_view{"%return"}.size());
    std::vector<std::string_view> fields = TRY(split(text, ':'));
    for (const std::string_view field : fields) {
      if (field.empty()) return fault(field, "a name is missing here");
    }
    TRY(assign_fields(fields, probe));
    const std::string_view name = fields.back();
    const size_t percent = name.find(
        '%',
        probe.kind == ProbeKind::syscall || (probe.kind == ProbeKind::bare && name.starts_with('%')) ? 2 : 0);
    if (percent != kNone && !name.substr(0, percent).ends_with("operator")) {
      return fault(name.substr(percent), "the only suffix is %return");
    }
    if (probe.on_return && (probe.kind == ProbeKind::tracepoint || probe.kind == ProbeKind::usdt)) {
      return fault(whole.substr(text.size()), "only a function or a system call has a return");
    }
    probe.name = name;
    return probe;
  }

  // Leaves the name last in `fields`.
  Result<void> assign_fields(std::vector<std::string_view>& fields, Probe& probe) const {
    const std::string_view prefix = fields.front();
    const auto expect = [&](size_t least, size_t most, std::string_view form) -> Result<void> {
      if (fields.size() > most)
        return fault(fields[most], fmt::format("too many parts; the form is {}", form));
      if (fields.size() < least) {
        return fault(fields.back().substr(fields.back().size()),
                     fmt::format("a part is missing; the form is {}", form));
      }
      return {};
    };
    if (fields.size() == 1) return {};
    if (prefix == "user") {
      probe.kind = ProbeKind::user;
      if (fields.size() == 3) probe.object = fields[1];
      return expect(2, 3, "user:[OBJECT:]FUNCTION");
    }
    if (prefix == "usdt") {
      TRY(expect(4, 4, "usdt:OBJECT:PROVIDER:NAME"));
      probe.kind = ProbeKind::usdt;
      probe.object = fields[1];
      probe.scope = fields[2];
      return {};
    }
    if (prefix == "kernel" || prefix == "syscall") {
      probe.kind = prefix == "kernel" ? ProbeKind::kernel : ProbeKind::syscall;
      return expect(2, 2, fmt::format("{}:NAME", prefix));
    }
    if (prefix.find('/') != kNone) return fault(prefix, "a program's function is spelled user:PATH:NAME");
    if (is_modifiers(fields.back())) {
      probe.modifiers = fields.back();
      fields.pop_back();
    }
    if (fields.size() > 1) {
      probe.kind = ProbeKind::tracepoint;
      probe.scope = prefix;
    }
    return expect(1, 2, "SUBSYSTEM:EVENT");
  }

  std::string_view list_;
  std::vector<Probe> probes_;
  int groups_ = 0;
};

}  // namespace

Result<std::vector<Probe>> parse_probes(std::string_view list) { return ProbeParser{list}.parse(); }

Result<std::vector<std::string_view>> split_outside_brackets(std::string_view text, char separator) {
  return ProbeParser{text}.split_all(separator);
}

}  // namespace sonde
