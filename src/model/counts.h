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

// What a count is of, where a rate is derived from it.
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

// A counter's state. It is enabled but not running while others have its hardware.
struct Reading {
  uint64_t count = 0;
  uint64_t enabled_ns = 0;
  uint64_t running_ns = 0;

  Reading since(const Reading& earlier) const;
  // What it would have counted had it always been running.
  long double estimate() const;
};

enum class CountStatus { counted, not_counted, not_supported };

struct Rate {
  double value = 0;
  std::string_view unit;
  int decimals = 3;
  bool is_percentage = false;
};

struct Count {
  std::string event;
  std::string unit;
  std::string cgroup;
  std::optional<int> cpu;
  std::string thread;  // "NAME-TID".
  Quantity quantity = Quantity::events;
  std::string context;  // Counts are divided only by others with the same modifiers and kind of core.
  bool on_one_kind_of_core = false;  // Then `enabled_ns` is the time on that kind.
  bool whole_numbers = true;
  std::optional<size_t> wildcard;  // Which of the run's probes it is one match of, if that has a wildcard.

  CountStatus status = CountStatus::counted;
  long double value = 0;  // It holds any 64-bit count exactly.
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
  std::optional<double> user_seconds;  // These two are a launched command's, with its children.
  std::optional<double> system_seconds;
  size_t runs = 1;
  double seconds_spread = 0;  // The standard error.

  // Whether any of the counts is of one CPU, or of one thread.
  bool by_cpu() const {
    return std::ranges::any_of(counts, [](const Count& count) { return count.cpu.has_value(); });
  }
  bool by_thread() const { return !std::ranges::all_of(counts, &std::string::empty, &Count::thread); }
};

// Every way in which the counts are less than the whole truth.
struct CountCaveats {
  Losses losses;
  std::vector<std::string> notes;

  // Sums the losses, and keeps each note once.
  void add(const CountCaveats& other);
};

// As perf prints it: "12", "0.25" or "<not counted>".
std::string plain_value(const Count& count);
// With all of its digits.
std::string precise_value(const Count& count);
// The name in machine-readable output.
std::string_view status_key(CountStatus status);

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

// Of a wildcard's matches keeps those that fired, busiest first; if none did, one row named by `patterns`.
void rank_matches(std::vector<Count>& counts, std::span<const std::string> patterns);

// As perf does: CPUs utilized, GHz, instructions per cycle, miss ratios, and otherwise events per second of
// clock.
void derive_rates(CountTable& table);

}  // namespace sonde
