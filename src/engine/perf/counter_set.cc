#include "engine/perf/counter_set.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "engine/perf/dummy_event.h"
#include "kernel/rights.h"

namespace sonde::perf {
namespace {

Error explained(const CounterRequest& request, const PerfTarget& target, const Error& failure) {
  const int code = failure.os_code;
  const std::string what = "cannot count " + request.name;
  if (is_denial(code)) {
    PerfAccess wanted = PerfAccess::kernel_code;
    if (request.attributes.exclude_kernel || request.may_leave_out_kernel) wanted = PerfAccess::own_user_code;
    if (target.thread < 0) wanted = PerfAccess::whole_system;
    return Error{fmt::format("{}: {}", what, why_perf_is_denied(wanted)), code};
  }
  if (code == EMFILE)
    return error(
        "{}: each event takes a descriptor for each thread or CPU; raise `ulimit -Hn`, or count fewer", what);
  if (code == EBUSY) return error("{}: another tool has the PMU to itself", what);
  return error("{}: {}", what, failure.message);
}

constexpr uint64_t kWithTimes = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;

std::optional<Reading> read_event(const Fd& event) {
  Reading now;
  if (::read(event.get(), &now, sizeof now) != sizeof now) return std::nullopt;
  return now;
}

// Together these events run for as long as the thread is on one of the request's CPUs.
Result<std::vector<Fd>> open_time_on_cpus(const CounterRequest& request, pid_t thread, Start start) {
  perf_event_attr attributes = dummy_event_attributes();
  attributes.read_format = kWithTimes;
  attributes.inherit = request.attributes.inherit;
  attributes.enable_on_exec = start == Start::on_exec;
  std::vector<Fd> events;
  for (const int cpu : request.cpus) {
    Result<Fd> event = open_perf_event(attributes, {thread, cpu});
    if (event) {
      events.push_back(event.take());
    } else if (event.error().os_code != ESRCH) {
      return explained(request, {thread}, event.error());
    }
  }
  return events;
}

}  // namespace

Result<Fd> CounterSet::open_one(size_t request, const PerfTarget& target, int leader, Start start) {
  State& state = states_[request];
  perf_event_attr attributes = requests_[request].attributes;
  attributes.read_format = kWithTimes;
  // A member follows its leader.
  attributes.disabled = leader < 0;
  attributes.enable_on_exec = leader < 0 && start == Start::on_exec;
  if (leader >= 0) attributes.pinned = attributes.exclusive = 0;
  if (state.left_out_kernel) attributes.exclude_kernel = attributes.exclude_hv = 1;
  Result<Fd> event = open_perf_event(attributes, target, leader);
  // Once the request counts the kernel on some target, a denial is about this target.
  if (event || !is_denial(event.error().os_code) || state.left_out_kernel || state.opened ||
      !requests_[request].may_leave_out_kernel)
    return event;
  state.left_out_kernel = true;
  return open_one(request, target, leader, start);
}

Result<CounterSet> CounterSet::open(std::span<const CounterRequest> requests,
                                    std::span<const PerfTarget> targets, Start start) {
  CounterSet set{requests};
  for (size_t i = 0; i < requests.size(); ++i) set.states_[i].refused = requests[i].per_package;
  for (const PerfTarget& target : targets) TRY(set.add_target(target, start));
  return set;
}

Result<bool> CounterSet::add_target(const PerfTarget& target, Start start) {
  Target added{std::vector<Opened>(requests_.size())};
  bool has_ended = false;
  // No group can span two kinds of core, so each kind has a leader of its own.
  std::map<std::pair<int, std::string>, int> leaders;
  for (size_t i = 0; i < requests_.size() && !has_ended; ++i) {
    const CounterRequest& request = requests_[i];
    const PerfTarget where{target.thread, target.cpu, request.cgroup};
    if (where.cpu >= 0 ? !request.cpus.empty() && std::ranges::count(request.cpus, where.cpu) == 0
                       : request.per_package)
      continue;
    const auto found = leaders.find({request.group, request.core_kind});
    const int leader = found != leaders.end() ? found->second : -1;
    Result<Fd> event = open_one(i, where, leader, start);
    if (!event) {
      const int code = event.error().os_code;
      has_ended = code == ESRCH;
      if (has_ended) continue;
      if (!means_not_supported(code)) return explained(request, where, event.error());
      if (leader >= 0 && open_one(i, where, -1, start))
        return error("{} cannot be counted together with the rest of its group; make the group smaller",
                     request.name);
      states_[i].refused = true;
      continue;
    }
    if (!request.filter.empty() &&
        ::ioctl(event->get(), PERF_EVENT_IOC_SET_FILTER, request.filter.c_str()) != 0)
      return Error{request.name, EINVAL};
    if (request.group >= 0) leaders.try_emplace({request.group, request.core_kind}, event->get());
    added.counters[i] = {event.take(), leader < 0};
    states_[i].opened = true;
    if (where.cpu < 0 && !request.core_kind.empty() && !added.time_on_kind.contains(request.core_kind))
      added.time_on_kind.emplace(request.core_kind, TRY(open_time_on_cpus(request, where.thread, start)));
  }
  if (start == Start::at_once) enable(added);
  targets_.push_back(std::move(added));
  return !has_ended;
}

// The time on a kind of core starts last, stops first and is read first. So it never exceeds the running
// time of a counter that had the hardware to itself.
void CounterSet::enable(const Target& target) {
  for (const Opened& opened : target.counters) {
    if (opened.leads) ::ioctl(opened.event.get(), PERF_EVENT_IOC_ENABLE, 0);
  }
  for (const auto& [kind, events] : target.time_on_kind) {
    for (const Fd& event : events) ::ioctl(event.get(), PERF_EVENT_IOC_ENABLE, 0);
  }
}

void CounterSet::enable() const {
  for (const Target& target : targets_) enable(target);
}

void CounterSet::disable() const {
  for (const Target& target : targets_) {
    for (const auto& [kind, events] : target.time_on_kind) {
      for (const Fd& event : events) ::ioctl(event.get(), PERF_EVENT_IOC_DISABLE, 0);
    }
    for (const Opened& opened : target.counters) {
      if (opened.leads) ::ioctl(opened.event.get(), PERF_EVENT_IOC_DISABLE, 0);
    }
  }
}

std::optional<Reading> CounterSet::read(size_t request, size_t target) {
  Opened& opened = targets_[target].counters[request];
  if (!opened.event) return std::nullopt;
  const auto& kinds = targets_[target].time_on_kind;
  const auto kind = kinds.find(requests_[request].core_kind);
  uint64_t on_kind_ns = 0;
  if (kind != kinds.end()) {
    for (const Fd& event : kind->second) on_kind_ns += read_event(event).value_or(Reading{}).running_ns;
  }
  std::optional<Reading> now = read_event(opened.event);
  // A pinned counter that lost its hardware reads as empty: enabled, and never running.
  if (!now) return Reading{0, 1, 0};
  if (kind != kinds.end()) now->enabled_ns = std::max(on_kind_ns, now->running_ns);
  return now->since(std::exchange(opened.last, *now));
}

}  // namespace sonde::perf
