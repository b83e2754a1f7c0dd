#include "kernel/perf/pmu.h"

#include <absl/strings/numbers.h>
#include <linux/perf_event.h>

#include <algorithm>

#include "base/fd.h"
#include "base/text.h"
#include "kernel/cpus.h"

namespace sonde {
namespace {

constexpr std::array<std::string_view, 3> kConfigNames = {"config", "config1", "config2"};

std::optional<size_t> config_index(std::string_view name) {
  const auto* found = std::ranges::find(kConfigNames, name);
  return found != kConfigNames.end() ? std::optional<size_t>{found - kConfigNames.begin()} : std::nullopt;
}

// `format` is as in "config:0-7,32-35": the value's bits go to those places, lowest first.
Result<void> place_bits(std::string_view term, std::string_view format, uint64_t value, Counter& counter) {
  const size_t colon = format.find(':');
  const std::optional<size_t> index = config_index(format.substr(0, colon));
  const Result<std::vector<int>> bits = parse_cpu_list(format.substr(colon + 1));
  if (!index || !bits || bits->back() > 63)
    return error("sonde cannot set '{}', whose format is {}", term, format);
  uint64_t& config = counter.config[*index];
  uint64_t left = value;
  for (const int bit : *bits) {
    config = (config & ~(uint64_t{1} << bit)) | (left & 1) << bit;
    left >>= 1;
  }
  if (left != 0)
    return error("{:#x} is too large for '{}', which has {}", value, term, counted(bits->size(), "bit"));
  return {};
}

bool is_instance_of(std::string_view name, const std::string& pmu) {
  const size_t last = name.rfind('_');
  const std::string family{
      last != std::string_view::npos && parse_number(name.substr(last + 1)) ? name.substr(0, last) : name};
  return glob_matches(pmu, std::string{name}) || family == pmu || family == "uncore_" + pmu;
}

bool is_on_core(const Counter& generic) {
  return generic.kind == CounterKind::hardware || generic.kind == CounterKind::cache ||
         generic.kind == CounterKind::raw;
}

}  // namespace

std::optional<std::string> Pmus::setting(std::string_view pmu, std::string_view file) const {
  return read_setting(fmt::format("{}/{}/{}", root_, pmu, file));
}

std::optional<uint32_t> Pmus::type_of(std::string_view pmu) const {
  return parse_number(setting(pmu, "type").value_or(""));
}

std::vector<Pmus::Event> Pmus::events() const {
  std::vector<Event> all;
  for (const std::string& pmu : names_in_folder(root_)) {
    if (is_offline(pmu)) continue;
    for (const std::string& name : names_in_folder(fmt::format("{}/{}/events", root_, pmu))) {
      if (name.find('.') == std::string::npos) all.push_back({pmu, name});
    }
  }
  return all;
}

// Only a core's PMU has a file called "cpus": cpu_core, cpu_atom and cpu_lowpower on Intel's processors.
std::vector<std::string> Pmus::kinds_of_core() const {
  std::vector<std::string> kinds = names_in_folder(root_);
  std::erase_if(kinds, [&](const std::string& pmu) { return !setting(pmu, "cpus"); });
  std::ranges::sort(kinds, {}, [&](const std::string& pmu) { return type_of(pmu); });
  if (kinds.size() == 1) kinds.clear();
  return kinds;
}

// The kernel keeps a PMU whose CPUs are all offline or disabled, with an empty list of them.
bool Pmus::is_offline(const std::string& pmu) const {
  return setting(pmu, "cpus") == "" || setting(pmu, "cpumask") == "";
}

Counter Pmus::blank_counter(const std::string& pmu) const {
  Counter counter{{}, {}, CounterKind::pmu, type_of(pmu).value_or(0)};
  const std::optional<std::string> readers = setting(pmu, "cpumask");
  counter.per_package = readers.has_value();
  if (Result<std::vector<int>> cpus = parse_cpu_list(readers ? *readers : setting(pmu, "cpus").value_or("")))
    counter.cpus = cpus.take();
  if (std::ranges::count(kinds_of_core(), pmu) > 0) counter.core_kind = pmu;
  return counter;
}

Counter Pmus::on_core_pmu(const std::string& pmu, Counter generic) const {
  const Counter own = blank_counter(pmu);
  generic.cpus = own.cpus;
  generic.core_kind = own.core_kind;
  if (generic.kind == CounterKind::raw) {
    generic.type = own.type;
  } else if (!own.core_kind.empty()) {
    generic.config[0] |= uint64_t{own.type} << PERF_PMU_TYPE_SHIFT;
  }
  return generic;
}

Result<void> Pmus::apply_terms(const std::string& pmu, std::string_view terms, bool may_name_event,
                               Counter& counter) const {
  for (const std::string_view term : split(terms, ',')) {
    if (trimmed(term).empty()) continue;
    const size_t equals = term.find('=');
    const std::string name{trimmed(term.substr(0, equals))};
    const std::string_view text = equals == std::string_view::npos ? "1" : trimmed(term.substr(equals + 1));
    const std::optional<uint64_t> value = parse_number(text, 0);
    const std::optional<std::string> format =
        config_index(name) ? name + ":0-63" : setting(pmu, "format/" + name);
    const std::string event = "events/" + (name == "event" && !value ? std::string{text} : name);
    const std::optional<std::string> definition = may_name_event ? setting(pmu, event) : std::nullopt;
    const bool may_be_generic =
        may_name_event && equals == std::string_view::npos && (pmu == "cpu" || setting(pmu, "cpus"));
    const std::optional<Counter> generic = may_be_generic ? find_generic_counter(name) : std::nullopt;
    if (generic) counter.quantity = generic->quantity;
    if (name == "name") {
      counter.name = text.substr(text.starts_with('\''), text.size() - (text.starts_with('\'') ? 2 : 0));
    } else if (definition && !(format && value)) {
      TRY(apply_terms(pmu, *definition, false, counter));
      counter.unit = setting(pmu, event + ".unit").value_or("");
      if (!absl::SimpleAtod(setting(pmu, event + ".scale").value_or(""), &counter.scale)) counter.scale = 1;
    } else if (format && text != "?") {  // An event's own "?" is for the user to fill in.
      if (!value) return error("'{}' needs a number, not '{}'", name, text);
      TRY(place_bits(name, *format, *value, counter));
    } else if (generic && is_on_core(*generic)) {
      const Counter encoded = on_core_pmu(pmu, *generic);
      counter.type = encoded.type;
      counter.config[0] |= encoded.config[0];
    } else if (!format) {
      std::vector<std::string> known = names_in_folder(fmt::format("{}/{}/format", root_, pmu));
      for (const Event& other : events()) {
        if (other.pmu == pmu) known.push_back(other.name);
      }
      const std::vector<std::string> near = near_matches(name, known);
      return error("{} has no event or term '{}'{}", pmu, name,
                   near.empty() && !known.empty() ? "; it has " + listed(known, 30) : did_you_mean(near));
    }
  }
  return {};
}

Result<std::vector<Counter>> Pmus::counters(const std::string& pmu, std::string_view terms) const {
  std::vector<Counter> found;
  const std::vector<std::string> all = names_in_folder(root_);
  if (is_offline(pmu)) return error("none of the CPUs of {} is online", pmu);
  const std::vector<std::string> kinds = pmu == "cpu" ? kinds_of_core() : std::vector<std::string>{};
  for (const std::string& name : kinds.empty() ? all : kinds) {
    const bool is_meant = !kinds.empty() || (type_of(pmu) ? name == pmu : is_instance_of(name, pmu));
    if (!is_meant || is_offline(name)) continue;
    TRY(apply_terms(name, terms, true, found.emplace_back(blank_counter(name))));
  }
  if (found.empty())
    return Error{fmt::format("this machine has no PMU called {}; it has {}", pmu, listed(all, 30)), ENODEV};
  return found;
}

std::vector<Counter> Pmus::for_each_kind_of_core(const Counter& generic) const {
  if (!is_on_core(generic)) return {generic};
  std::vector<Counter> each;
  for (const std::string& pmu : kinds_of_core()) {
    if (!is_offline(pmu)) each.push_back(on_core_pmu(pmu, generic));
  }
  return each.empty() ? std::vector{generic} : each;
}

}  // namespace sonde
