// The counters that this machine's performance monitoring units describe in sysfs.
#pragma once

#include "base/result.h"
#include "kernel/perf/counters.h"

namespace sonde {

class Pmus {
 public:
  explicit Pmus(std::string root = "/sys/bus/event_source/devices") : root_(std::move(root)) {}

  // The number that perf_event_open knows the PMU by, if the kernel has it.
  std::optional<uint32_t> type_of(std::string_view pmu) const;

  // Every named event, as "PMU/EVENT/" with its PMU and its name apart.
  struct Event {
    std::string pmu;
    std::string name;
  };
  std::vector<Event> events() const;

  // `terms` is what stands between the slashes: "event=0x3c,umask=1" or an event's name. `pmu` also
  // names its numbered instances, such as uncore_imc_0, which get a counter each. On a hybrid
  // machine, "cpu" names every kind of core.
  Result<std::vector<Counter>> counters(const std::string& pmu, std::string_view terms) const;

  // On a hybrid machine, a generic counter is one for each kind of core that is online. Otherwise it is
  // itself.
  std::vector<Counter> for_each_kind_of_core(const Counter& generic) const;

 private:
  std::optional<std::string> setting(std::string_view pmu, std::string_view file) const;
  // The PMUs of a hybrid machine's kinds of core, in the kernel's order. Any other machine has none.
  std::vector<std::string> kinds_of_core() const;
  bool is_offline(const std::string& pmu) const;
  Counter blank_counter(const std::string& pmu) const;
  Counter on_core_pmu(const std::string& pmu, Counter generic) const;
  Result<void> apply_terms(const std::string& pmu, std::string_view terms, bool may_name_event,
                           Counter& counter) const;

  std::string root_;
};

}  // namespace sonde
