#include "model/counts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

namespace sonde {
namespace {

long double standard_error(long double sum, long double squares, size_t runs) {
  const auto n = static_cast<long double>(runs);
  return runs < 2 ? 0 : std::sqrt(std::max(squares - sum * sum / n, 0.0L) / (n - 1) / n);
}

struct Ratio {
  Quantity of;
  Quantity per;
  std::string_view unit;
};

constexpr Ratio kPercentages[] = {
    {Quantity::frontend_stalls, Quantity::cycles, "frontend cycles idle"},
    {Quantity::backend_stalls, Quantity::cycles, "backend cycles idle"},
    {Quantity::branch_misses, Quantity::branches, "of all branches"},
    {Quantity::cache_misses, Quantity::cache_references, "of all cache refs"},
    {Quantity::l1_data_misses, Quantity::l1_data_loads, "of all L1-dcache accesses"},
    {Quantity::l1_code_misses, Quantity::l1_code_loads, "of all L1-icache accesses"},
    {Quantity::last_level_misses, Quantity::last_level_loads, "of all LL-cache accesses"},
    {Quantity::data_tlb_misses, Quantity::data_tlb_loads, "of all dTLB cache accesses"},
    {Quantity::code_tlb_misses, Quantity::code_tlb_loads, "of all iTLB cache accesses"},
};

Rate per_second(double rate) {
  if (rate > 1e9) return {rate / 1e9, "G/sec"};
  if (rate > 1e6) return {rate / 1e6, "M/sec"};
  return rate > 1e3 ? Rate{rate / 1e3, "K/sec"} : Rate{rate, "/sec"};
}

using Divisor =
    std::tuple<Quantity, std::optional<int>, std::string_view, std::string_view, std::string_view>;

// The key of the count by which `count` may be divided. A clock is the same whatever its modifiers.
Divisor divisor(Quantity quantity, const Count& count) {
  return {quantity, count.cpu, count.thread, count.cgroup,
          quantity == Quantity::clock ? std::string_view{} : count.context};
}

std::optional<Rate> rate_of(const Count& count, const std::map<Divisor, double>& divisors, double seconds) {
  const auto divided = [&](Quantity by, double factor, Rate rate) -> std::optional<Rate> {
    const auto found = divisors.find(divisor(by, count));
    if (found == divisors.end()) return std::nullopt;
    // The clock also ran on the other kinds of core, so the counter's own enabled time stands in for it.
    const double amount = by == Quantity::clock && count.on_one_kind_of_core
                              ? static_cast<double>(count.enabled_ns) / 1e6
                              : found->second;
    if (amount == 0) return std::nullopt;
    rate.value = static_cast<double>(count.value) / amount * factor;
    return rate;
  };
  if (count.quantity == Quantity::clock)
    return seconds > 0
               ? std::optional{Rate{static_cast<double>(count.value) / 1e3 / seconds, "CPUs utilized"}}
               : std::nullopt;
  if (count.quantity == Quantity::cycles) return divided(Quantity::clock, 1e-6, {0, "GHz"});
  if (count.quantity == Quantity::instructions) return divided(Quantity::cycles, 1, {0, "insn per cycle", 2});
  for (const Ratio& ratio : kPercentages) {
    if (ratio.of == count.quantity) return divided(ratio.per, 100, {0, ratio.unit, 2, true});
  }
  const std::optional<Rate> rate = divided(Quantity::clock, 1e3, {});
  return rate ? std::optional{per_second(rate->value)} : std::nullopt;
}

}  // namespace

Reading Reading::since(const Reading& earlier) const {
  const auto less = [](uint64_t now, uint64_t before) { return now - std::min(now, before); };
  return {less(count, earlier.count), less(enabled_ns, earlier.enabled_ns),
          less(running_ns, earlier.running_ns)};
}

long double Reading::estimate() const {
  const auto counted = static_cast<long double>(count);
  return running_ns == 0 || running_ns >= enabled_ns ? counted
                                                     : std::round(counted * enabled_ns / running_ns);
}

void Count::add(const Reading& reading, double unit_scale, bool estimate) {
  value += (estimate ? reading.estimate() : static_cast<long double>(reading.count)) * unit_scale;
  enabled_ns += reading.enabled_ns;
  running_ns += reading.running_ns;
  // A task that never ran has a true count of zero. A counter that never got the hardware has no count.
  status = enabled_ns > 0 && running_ns == 0 && value == 0 ? CountStatus::not_counted : CountStatus::counted;
}

double Count::running_percent() const {
  return running_ns >= enabled_ns ? 100
                                  : 100 * static_cast<double>(running_ns) / static_cast<double>(enabled_ns);
}

void CountCaveats::add(const CountCaveats& other) {
  losses.add(other.losses);
  for (const std::string& note : other.notes) {
    if (std::ranges::count(notes, note) == 0) notes.push_back(note);
  }
}

std::string plain_value(const Count& count) {
  if (count.status == CountStatus::counted)
    return fmt::format("{:.{}f}", count.value, count.whole_numbers ? 0 : 2);
  return count.status == CountStatus::not_counted ? "<not counted>" : "<not supported>";
}

std::string precise_value(const Count& count) {
  return fmt::format("{:.{}f}", count.value, count.value == std::floor(count.value) ? 0 : 6);
}

std::string_view status_key(const Count& count) {
  switch (count.status) {
    case CountStatus::counted: return count.is_lower_bound ? "lower_bound" : "counted";
    case CountStatus::not_counted: return "not_counted";
    case CountStatus::not_supported: break;
  }
  return "not_supported";
}

std::string_view metric_unit(const Count& count) {
  if (count.is_lower_bound) return "lower bound";
  return count.rate ? count.rate->unit : "";
}

void RunAverage::add(const CountTable& run) {
  using Key = std::tuple<std::string, std::string, std::optional<int>, std::string, std::optional<size_t>>;
  const auto key_of = [](const Count& count) {
    return Key{count.event, count.cgroup, count.cpu, count.thread, count.wildcard};
  };
  // A run may count the same event twice, so each sum is paired with at most one of the run's counts.
  std::multimap<Key, size_t> untaken;
  for (size_t i = 0; i < sum_.counts.size(); ++i) untaken.emplace(key_of(sum_.counts[i]), i);
  for (const Count& count : run.counts) {
    const auto found = untaken.lower_bound(key_of(count));
    if (found == untaken.end() || found->first != key_of(count)) {
      sum_.counts.push_back(count);
      squares_.push_back(count.value * count.value);
      continue;
    }
    Count& sum = sum_.counts[found->second];
    sum.value += count.value;
    sum.enabled_ns += count.enabled_ns;
    sum.running_ns += count.running_ns;
    sum.status = std::max(sum.status, count.status);
    sum.is_lower_bound |= count.is_lower_bound;
    squares_[found->second] += count.value * count.value;
    untaken.erase(found);
  }
  sum_.seconds += run.seconds;
  seconds_squares_ += static_cast<long double>(run.seconds) * run.seconds;
  ++sum_.runs;
}

CountTable RunAverage::mean() const {
  CountTable mean = sum_;
  const size_t runs = std::max<size_t>(sum_.runs, 1);
  for (size_t i = 0; i < mean.counts.size(); ++i) {
    Count& count = mean.counts[i];
    const long double spread = standard_error(count.value, squares_[i], runs);
    count.value /= runs;
    count.enabled_ns /= runs;
    count.running_ns /= runs;
    count.spread_percent = count.value > 0 ? static_cast<double>(100 * spread / count.value) : 0;
  }
  mean.seconds_spread = static_cast<double>(standard_error(mean.seconds, seconds_squares_, runs));
  mean.seconds /= static_cast<double>(runs);
  return mean;
}

void rank_matches(std::vector<Count>& counts, std::span<const std::string> patterns) {
  std::map<size_t, std::vector<Count>> matches;
  for (const Count& count : counts) {
    if (count.wildcard && (count.value > 0 || count.is_lower_bound || count.status != CountStatus::counted))
      matches[*count.wildcard].push_back(count);
  }
  std::vector<Count> ranked;
  std::vector<bool> placed(patterns.size());
  for (Count& count : counts) {
    if (!count.wildcard) {
      ranked.push_back(std::move(count));
      continue;
    }
    if (placed[*count.wildcard]) continue;
    placed[*count.wildcard] = true;
    std::vector<Count>& fired = matches[*count.wildcard];
    count.event = patterns[*count.wildcard];
    if (fired.empty()) fired.push_back(count);
    std::ranges::stable_sort(fired, std::greater{}, &Count::value);
    ranked.insert(ranked.end(), fired.begin(), fired.end());
  }
  counts = std::move(ranked);
}

void derive_rates(CountTable& table) {
  std::map<Divisor, double> divisors;
  for (const Count& count : table.counts) {
    if (count.status == CountStatus::counted && count.value > 0 && count.quantity != Quantity::events)
      divisors.try_emplace(divisor(count.quantity, count), static_cast<double>(count.value));
  }
  for (Count& count : table.counts) {
    if (count.status == CountStatus::counted && !count.is_lower_bound)
      count.rate = rate_of(count, divisors, table.seconds);
  }
}

}  // namespace sonde
