// The counters that perf names the same on every machine.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "model/counts.h"

namespace sonde {

enum class CounterKind { hardware, software, cache, raw, pmu, tool };

// What sonde measures itself, as `config[0]` of a counter of kind `tool`.
enum class ToolCounter : uint64_t { duration, user_time, system_time };

struct Counter {
  std::string name;
  std::string alias;
  CounterKind kind = CounterKind::software;
  uint32_t type = 0;  // The type and the config are those of perf_event_attr.
  std::array<uint64_t, 3> config{};
  Quantity quantity = Quantity::events;
  double scale = 1;
  std::string unit;
  std::vector<int> cpus;     // The CPUs on which its PMU can count, or none if it can on all.
  bool per_package = false;  // It counts for a whole package, and for no task.
  std::string core_kind;     // On a hybrid machine, the PMU of the one kind of core that it counts on.
};

// Hardware, software, tool and cache counters, whether or not this machine has them.
const std::vector<Counter>& generic_counters();

// Finds a counter by its name or alias, in any of perf's spellings of a cache counter, or as rNNNN.
std::optional<Counter> find_generic_counter(std::string_view name);

}  // namespace sonde
