// The points for the stages of a run, timers and counters, and the table that leads to every family of
// points.
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "base/text.h"
#include "kernel/perf/perf_event.h"
#include "script/sites/site.h"

namespace sonde::script {
namespace {

using Kind = Site::Kind;

constexpr int64_t kSecond = 1'000'000'000;

Found only(const Point& point, Kind kind, int64_t number = 0) {
  Site site{kind, point.text()};
  site.number = number;
  return {{std::move(site)}};
}

Found sampled(const Point& point, perf_event_attr attributes, int64_t amount, bool is_frequency) {
  attributes.freq = is_frequency;
  attributes.sample_period = static_cast<uint64_t>(amount);
  Found found = only(point, Kind::sample);
  found.sites[0].event = std::make_shared<perf_event_attr>(attributes);
  return found;
}

Result<Found> find_profile(const Point& point, PointReader rest) {
  const int64_t* rate = rest.skip("freq") ? rest.number("hz") : nullptr;
  rest.skip("tick");
  TRY(rest.finish("tick or freq.hz(N)"));
  if (rate != nullptr && (*rate < 1 || *rate > 100'000)) return error("the rate must be from 1 to 100,000");
  return sampled(point, attributes_for(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK),
                 kSecond / (rate != nullptr ? *rate : tick_rate()), false);
}

Result<Found> find_timer(const Point& point, Environment& /*env*/) {
  constexpr int64_t kShortest = 100'000;
  constexpr std::pair<std::string_view, int64_t> kUnits[] = {
      {"s", kSecond}, {"sec", kSecond}, {"ms", 1'000'000}, {"msec", 1'000'000}, {"us", 1000},
      {"usec", 1000}, {"ns", 1},        {"nsec", 1},       {"hz", kSecond},     {"jiffies", 0}};
  PointReader rest{point};
  rest.word();
  if (rest.skip("profile")) return find_profile(point, rest);
  for (const auto& [name, size] : kUnits) {
    const int64_t* count = rest.number(name);
    if (count == nullptr) continue;
    const int64_t* spread = name != "hz" ? rest.number("randomize") : nullptr;
    TRY(rest.finish(name != "hz" ? "randomize(N)" : ""));
    const int64_t unit = size != 0 ? size : kSecond / tick_rate();
    if (*count < 1 || *count > INT64_MAX / 4 / unit)
      return error("the interval must be positive, and under 70 years");
    if (spread != nullptr && (*spread < 0 || *spread > *count))
      return error("it cannot stray by more than its interval");
    Found found = only(point, Kind::timer, name == "hz" ? unit / *count : unit * *count);
    if (found.sites[0].number < kShortest) return error("the interval must be at least 100 us");
    found.sites[0].spread = spread != nullptr ? *spread * unit : 0;
    return found;
  }
  return rest.mismatch("s(N), ms(N), us(N), ns(N), hz(N), jiffies(N) or profile");
}

// Finds a counter by turning SystemTap's name for it into perf's.
Result<perf_event_attr> named_counter(PointReader& rest) {
  const bool is_cache = rest.skip("hw_cache");
  if (!is_cache && !rest.skip("sw") && !rest.skip("hw"))
    return rest.mismatch("sw, hw, hw_cache or type(N).config(N)");
  std::string name;
  for (int part = 0; part < (is_cache ? 3 : 1); ++part) {
    const std::string* word = rest.word();
    if (word == nullptr) return rest.mismatch("a counter's name");
    name += (name.empty() ? "" : "-") + *word;
  }
  name = absl::StrReplaceAll(
      name, {{"page_faults_min", "minor-faults"}, {"page_faults_maj", "major-faults"}, {"_", "-"}});
  const std::optional<Counter> counter = find_generic_counter(name);
  if (!counter) return error("there is no such counter; `sonde list hw` and `sonde list sw` name them");
  return attributes_for(*counter);
}

Result<Found> find_counter(const Point& point, Environment& /*env*/) {
  constexpr int64_t kUsualPeriod = 1'000'000;
  PointReader rest{point};
  rest.word();
  const int64_t* type = rest.number("type");
  const int64_t* config = type != nullptr ? rest.number("config") : nullptr;
  if (type != nullptr && config == nullptr) return rest.mismatch("config(N)");
  const perf_event_attr attributes =
      type != nullptr ? attributes_for(static_cast<uint32_t>(*type), static_cast<uint64_t>(*config))
                      : TRY(named_counter(rest));
  const int64_t* period = rest.number("sample");
  const int64_t* rate = period == nullptr ? rest.number("hz") : nullptr;
  const bool only_target = rest.skip("process");
  TRY(rest.finish("sample(N), hz(N) or process"));
  const int64_t amount = period != nullptr ? *period : rate != nullptr ? *rate : kUsualPeriod;
  if (amount < 1) return error("the period or rate must be positive");
  if (const Result<Fd> trial = open_perf_event(attributes, {0});
      !trial && means_not_supported(trial.error().os_code))
    return error("this machine has no such counter");
  Found found = sampled(point, attributes, amount, rate != nullptr);
  found.sites[0].only_target = only_target;
  return found;
}

Result<Found> find_stage(const Point& point, Environment& /*env*/) {
  constexpr std::pair<std::string_view, Kind> kStages[] = {{"begin", Kind::begin},
                                                           {"end", Kind::end},
                                                           {"error", Kind::error},
                                                           {"never", Kind::never},
                                                           {"prometheus", Kind::metrics}};
  PointReader rest{point};
  if (rest.skip("input")) {
    const bool by_line = rest.skip("line");
    if (!by_line && !rest.skip("char")) return rest.mismatch("line or char");
    TRY(rest.finish(""));
    return only(point, by_line ? Kind::input_line : Kind::input_character);
  }
  for (const auto& [name, kind] : kStages) {
    const int64_t* order = kind <= Kind::error ? rest.number(name) : nullptr;
    if (order == nullptr && !rest.skip(name)) continue;
    TRY(rest.finish(""));
    return only(point, kind, order != nullptr ? *order : 0);
  }
  return error("it takes no such argument");
}

struct Family {
  std::string_view names;
  Result<Found> (*find)(const Point&, Environment&);
};

constexpr Family kFamilies[] = {
    {"begin end error never prometheus input", find_stage},
    {"timer", find_timer},
    {"perf", find_counter},
    {"kernel module kprobe __new_task", find_kernel_sites},
    {"syscall nd_syscall tp_syscall syscall_any __target_syscall", find_syscall_sites},
    {"process", find_process_sites},
};

}  // namespace

int64_t tick_rate() {
  constexpr int64_t kUsual = 250;
  const Result<std::string> rate = RunningKernel::option("CONFIG_HZ");
  return rate ? static_cast<int64_t>(parse_number(*rate).value_or(kUsual)) : kUsual;
}

std::vector<std::string> point_families() {
  std::vector<std::string> names;
  for (const Family& family : kFamilies) {
    for (const std::string_view name : words_of(family.names)) names.emplace_back(name);
  }
  return names;
}

Result<Found> find_sites(const Point& point, Environment& env) {
  for (const Family& family : kFamilies) {
    if (std::ranges::count(words_of(family.names), point.components.front().name) > 0)
      return family.find(point, env);
  }
  return Error{{}, ENOENT};
}

}  // namespace sonde::script
