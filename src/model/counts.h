// How often things happened: what `stat` measures.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/losses.h"

namespace sonde {

// What a counter measures. This decides which rate is derived from its count.
enum class Quantity {
  events,
  clock,  // In milliseconds.
  cycles,
  instructions,
  frontend_stalls,
  backend_stalls,
  branches,
  branch_misses,
  cache_references,
  cache_misses,
  l1_data_loads,
  l1_data_misses,
  l1_code_loads,
  l1_code_misses,
  last_level_loads,
  last_level_misses,
  data_tlb_loads,
  data_tlb_misses,
  code_tlb_loads,
  code_tlb_misses,
};

// One reading of a perf counter. A counter is enabled but not running while the kernel has multiplexed its
// hardware to other counters.
struct Reading {
  uint64_t count = 0;
  uint64_t enabled_ns = 0;
  uint64_t running_ns = 0;

  Reading since(const Reading& earlier) const;
  // The count, scaled up to what it would be had the counter always been running.
  long double estimate() const;
};

enum class CountStatus { counted, not_counted, not_supported };

struct Rate {
  double value = 0;
  std::string_view unit;
  int decimals = 3;
  bool is_percentage = false;
};

// The count of one event, on one CPU, thread or cgroup if the run keeps those apart.
struct Count {
  std::string event;
  std::string unit;
  std::string cgroup;
  std::optional<int> cpu;
  std::string thread;  // "NAME-TID".
  Quantity quantity = Quantity::events;
  std::string context;  // The modifiers and the kind of core. A rate divides only counts that agree in them.
  bool on_one_kind_of_core = false;  // If set, `enabled_ns` is only the time on that kind of core.
  bool whole_numbers = true;
  // The index of the run's probe that matched this event, if it has a wildcard.
  std::optional<size_t> wildcard;

  CountStatus status = CountStatus::counted;
  long double value = 0;        // A long double holds any 64-bit count exactly.
  bool is_lower_bound = false;  // The event's probes were removed before the end.
  uint64_t enabled_ns = 0;
  uint64_t running_ns = 0;
  std::optional<double> spread_percent;  // The standard error of a mean of several runs.
  std::optional<Rate> rate;

  void add(const Reading& reading, double unit_scale, bool estimate);
  double running_percent() const;
};

// The counts of a whole run, of one interval, or the mean of several runs.
struct CountTable {
  std::vector<Count> counts;
  double seconds = 0;
  std::optional<double> interval_end;  // In seconds from the start.
  std::optional<double> user_seconds;  // This and the next: the CPU time of a command and its children.
  std::optional<double> system_seconds;
  size_t runs = 1;
  double seconds_spread = 0;  // The standard error of `seconds`, over several runs.

  // Whether any of the counts belongs to a single CPU, or to a single thread.
  bool by_cpu() const {
    return std::ranges::any_of(counts, [](const Count& count) { return count.cpu.has_value(); });
  }
  bool by_thread() const { return !std::ranges::all_of(counts, &std::string::empty, &Count::thread); }
};

// The losses and notes that a reader needs in order to judge the counts.
struct CountCaveats {
  Losses losses;
  std::vector<std::string> notes;

  // Sums the losses, and keeps each note once.
  void add(const CountCaveats& other);
};

// The value as perf prints it: "12", "0.25" or "<not counted>".
std::string plain_value(const Count& count);
// The value for machine-readable output, with six decimals unless it is whole.
std::string precise_value(const Count& count);
// The count's status in machine-readable output.
std::string_view status_key(const Count& count);
// The unit of the rate in perf's formats. They have no status, so this is also where a lower bound is marked.
std::string_view metric_unit(const Count& count);

// Keeps the mean and spread of any number of runs in constant memory. A count that a run lacks is zero there.
class RunAverage {
 public:
  void add(const CountTable& run);
  size_t runs() const { return sum_.runs; }
  CountTable mean() const;

 private:
  CountTable sum_{.runs = 0};
  std::vector<long double> squares_;
  long double seconds_squares_ = 0;
};

// Keeps only those matches of each wildcard that fired, the busiest first. If none fired, one row remains,
// which is named after the wildcard's entry in `patterns`.
void rank_matches(std::vector<Count>& counts, std::span<const std::string> patterns);

// Gives each count the rate that perf would: CPUs utilized, GHz, instructions per cycle, a miss ratio, or
// otherwise events per second of the CPU clock.
void derive_rates(CountTable& table);

}  // namespace sonde
