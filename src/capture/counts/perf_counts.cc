// Counters and tracepoints, counted by perf events.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "capture/counts/count_source.h"
#include "capture/counts/exec_watch.h"
#include "engine/ftrace/named_probes.h"
#include "engine/perf/counter_set.h"
#include "ir/filter/kernel_filter.h"
#include "kernel/cpu_watch.h"
#include "kernel/trials.h"
#include "probe/events.h"
#include "target/cgroup.h"

namespace sonde {
namespace {

// One name in the output, and the requests that add up to it.
struct ProbeRow {
  size_t probe;
  Count blank;
  double scale = 1;
  std::vector<size_t> requests;
  std::optional<ToolCounter> tool;
};

bool has_levels(const Probe& probe) { return probe.modifiers.find_first_of("ukh") != std::string::npos; }

void measure_with_tool(ToolCounter tool, const CountTable& period, Count& count) {
  std::optional<double> seconds = period.seconds;
  if (tool != ToolCounter::duration)
    seconds = tool == ToolCounter::user_time ? period.user_seconds : period.system_seconds;
  const auto nanoseconds = static_cast<uint64_t>(std::llround(seconds.value_or(0) * 1e9));
  count.add({nanoseconds, nanoseconds, nanoseconds}, 1, false);
  if (!seconds) count.status = CountStatus::not_counted;
}

class PerfCounts : public CountSource {
 public:
  PerfCounts(const CountRequest& request, RunningKernel& kernel, LiveRun& run)
      : request_(request),
        kernel_(kernel),
        execs_(request.scope, run, [this](pid_t thread) { return count_thread(thread); }) {
    run.ask_perf_about_survivors();
  }

  Result<void> add(size_t index) {
    const CountedProbe& counted = request_.probes[index];
    const Probe& probe = counted.probe;
    if (probe.kind == ProbeKind::tracepoint) {
      for (const Tracepoint& tracepoint : TRY(match_tracepoints(kernel_, probe.scope, probe.name))) {
        // ftrace's own events are records of its tracers, which no wildcard means.
        if (tracepoint.system == "ftrace" && is_pattern(probe)) continue;
        TRY(add_tracepoint(index, tracepoint.text() + (probe.modifiers.empty() ? "" : ":" + probe.modifiers),
                           tracepoint));
      }
      return {};
    }
    const Result<std::vector<NamedCounters>> found = match_counters(kernel_.pmus(), probe);
    // A machine without hardware counters has no PMU for them either.
    if (!found && (found.error().os_code != ENODEV || probe.scope != "cpu")) return found.error();
    if (!found) new_row(index, probe.text);
    for (size_t i = 0; found && i < found->size(); ++i) TRY(add_counters(index, (*found)[i]));
    return {};
  }

  Result<void> attach(pid_t command) override {
    constexpr int kAttempts = 4;
    const bool follows_command = request_.scope.is_command();
    // A thread born meanwhile may or may not have inherited the counters, so start again.
    for (int attempt = 1;; ++attempt) {
      TRY(choose_targets(command));
      Result<perf::CounterSet> opened = perf::CounterSet::open(
          requests_, targets_, follows_command ? perf::Start::on_exec : perf::Start::on_request);
      if (!opened)
        return opened.error().os_code == EINVAL ? refused_filter(opened.error().message) : opened.error();
      set_.emplace(opened.take());
      if (!has_new_threads()) break;
      if (attempt < kAttempts) continue;
      notes_.emplace_back(
          "threads were being created while the counters were opened, and some may be left out");
      break;
    }
    std::vector<pid_t> watched;
    for (const Thread& thread : threads_) watched.push_back(thread.id);
    if (request_.scope.cpus.empty() && !requests_.empty()) execs_.attach(std::move(watched));
    missed_before_ = missed_so_far();
    return {};
  }

  Result<void> start(pid_t /*command*/) override {
    if (set_ && !request_.scope.is_command()) set_->enable();
    return {};
  }

  void stop() override {
    if (set_) set_->disable();
    execs_.stop();
  }

  void read(const CountTable& period, std::vector<std::vector<Count>>& by_probe) override {
    INVARIANT(set_);
    for (const ProbeRow& row : rows_)
      std::ranges::move(read_row(*set_, row, period), std::back_inserter(by_probe[row.probe]));
  }

  void report(CountCaveats& caveats, std::vector<std::string>& /*errors*/) override {
    bool user_only = false;
    for (size_t i = 0; set_ && i < requests_.size(); ++i) {
      user_only |= has_left_out_kernel(i) && set_->is_supported(i);
      if (requests_[i].per_package && request_.scope.cpus.empty())
        notes_.push_back(
            fmt::format("{} counts for a whole package and not for a task; add -a", requests_[i].name));
    }
    if (set_ && !request_.scope.cpus.empty()) {
      cpus_.note_departures("counted", request_.scope.cpus, notes_);
      cpus_.note_arrivals("counted", notes_);
    }
    for (const ProbeRow& row : rows_) {
      const std::string& modifiers = request_.probes[row.probe].probe.modifiers;
      const bool asks_for_one_mode =
          has_levels(request_.probes[row.probe].probe) &&
          (modifiers.find('u') == std::string::npos || modifiers.find('k') == std::string::npos);
      if (row.blank.quantity == Quantity::clock && asks_for_one_mode)
        notes_.push_back(fmt::format(
            "{} is user and kernel time together, since the kernel's clocks ignore :u and :k; user_time and "
            "system_time tell them apart",
            row.blank.event));
    }
    execs_.add_notes(notes_);
    if (user_only)
      notes_.emplace_back(
          "counts marked :u leave out the kernel, and so all context switches and migrations; root may count "
          "those");
    caveats.notes.insert(caveats.notes.end(), notes_.begin(), notes_.end());
    caveats.losses.add(Loss::missed_hits, std::max(missed_so_far(), missed_before_) - missed_before_);
  }

 private:
  // A clock runs in the kernel whatever it is told, and a system call's tracepoint fires as if in user code.
  bool has_left_out_kernel(size_t request) const {
    const perf_event_attr& attributes = requests_[request].attributes;
    const bool is_clock =
        attributes.type == PERF_TYPE_SOFTWARE &&
        (attributes.config == PERF_COUNT_SW_CPU_CLOCK || attributes.config == PERF_COUNT_SW_TASK_CLOCK);
    return set_ && set_->left_out_kernel(request) && !is_clock && attributes.type != PERF_TYPE_TRACEPOINT;
  }

  bool count_thread(pid_t id) {
    const Result<Thread> thread = find_thread(id);
    if (!thread || !set_) return false;
    const Result<bool> is_alive = set_->add_target({id}, perf::Start::at_once);
    if (!is_alive) return false;
    threads_.push_back(*thread);
    targets_.push_back({id});
    return *is_alive;
  }

  ProbeRow& new_row(size_t index, std::string name) {
    const CountedProbe& counted = request_.probes[index];
    ProbeRow& row = rows_.emplace_back(ProbeRow{index, {std::move(name), {}, counted.cgroup}});
    row.blank.context = counted.probe.modifiers;
    if (is_pattern(counted.probe)) row.blank.wildcard = index;
    return row;
  }

  Result<perf::CounterRequest*> new_request(ProbeRow& row, const perf_event_attr& attributes) {
    const CountedProbe& counted = request_.probes[row.probe];
    row.requests.push_back(requests_.size());
    perf::CounterRequest& request = requests_.emplace_back(perf::CounterRequest{row.blank.event, attributes});
    if (const Result<void> applied = apply_counting_modifiers(counted.probe.modifiers, request.attributes);
        !applied)
      return error("{}: {}", counted.probe.text, applied.error().message);
    // Every thread of the system is counted on its own already.
    request.attributes.inherit = request_.scope.inherits && request_.scope.cpus.empty();
    request.may_leave_out_kernel = !has_levels(counted.probe);
    request.group = counted.probe.group;
    if (counted.cgroup.empty()) return &request;
    if (!cgroups_.contains(counted.cgroup)) {
      const Fd& folder = cgroups_.emplace(counted.cgroup, TRY(open_cgroup(counted.cgroup))).first->second;
      // Otherwise each event would seem to be one that the machine lacks.
      if (const Result<void> tried = trials::cgroup_counters(folder); !tried)
        return error("cannot count the cgroup {}: {}", counted.cgroup, tried.error().message);
    }
    request.cgroup = cgroups_.at(counted.cgroup).get();
    return &request;
  }

  Result<void> add_counters(size_t index, const NamedCounters& named) {
    ProbeRow& row = new_row(index, named.name);
    const Counter& first = named.counters.front();
    row.blank.unit = first.unit;
    row.blank.quantity = first.quantity;
    row.blank.whole_numbers = first.scale == std::floor(first.scale);
    row.scale = first.scale;
    if (first.kind == CounterKind::tool) {
      row.tool = static_cast<ToolCounter>(first.config[0]);
      return {};
    }
    row.blank.on_one_kind_of_core = named.counters.size() == 1 && !first.core_kind.empty();
    if (row.blank.on_one_kind_of_core) row.blank.context += first.core_kind;
    for (const Counter& counter : named.counters) {
      perf::CounterRequest& request = *TRY(new_request(row, attributes_for(counter)));
      request.cpus = counter.cpus;
      request.per_package = counter.per_package;
      request.core_kind = counter.core_kind;
      // No group can span two instances of a PMU, so each further one gets a group of its own.
      const auto instance = static_cast<size_t>(&counter - &first);
      if (request.group >= 0 && counter.core_kind.empty())
        request.group += static_cast<int>(instance * request_.probes.size());
    }
    return {};
  }

  Result<void> add_tracepoint(size_t index, std::string name, const Tracepoint& tracepoint) {
    const uint64_t id = TRY(TRY(kernel_.tracefs())->id_of(tracepoint));
    perf::CounterRequest& request =
        *TRY(new_request(new_row(index, std::move(name)), attributes_for(PERF_TYPE_TRACEPOINT, id)));
    request.filter =
        TRY(ir::divide_filter(request_.probes[index].filter, tracepoint, *TRY(kernel_.tracefs()), false))
            .for_kernel;
    // Only these fire with the user's registers. Any other would read zero without the kernel.
    request.may_leave_out_kernel &= tracepoint.system == "syscalls";
    tracepoints_.emplace(request.name, tracepoint);
    return {};
  }

  Error refused_filter(const std::string& name) const {
    return error("the kernel refuses this filter for {}: {}", name,
                 std::ranges::find(requests_, name, &perf::CounterRequest::name)->filter);
  }

  Result<void> choose_targets(pid_t command) {
    const Scope& scope = request_.scope;
    const bool every_thread = !scope.cpus.empty() && request_.breakdown == Breakdown::by_thread;
    threads_ = every_thread ? all_threads() : std::vector<Thread>{};
    if (scope.is_command()) threads_.push_back({command});
    for (const pid_t pid : TRY(processes_to_join(scope))) {
      const std::vector<Thread> some = threads_of(pid);
      if (some.empty() && !has_ended(watch_process(pid)))
        return error("/proc does not show process {}; it must be mounted, without hidepid", pid);
      threads_.insert(threads_.end(), some.begin(), some.end());
    }
    for (const pid_t id : scope.threads) {
      if (std::ranges::count(threads_, id, &Thread::id) == 0) threads_.push_back(TRY(find_thread(id)));
    }
    // The command has yet to take its own name.
    if (const auto own = std::ranges::find(threads_, command, &Thread::id); own != threads_.end())
      own->name = base_name(request_.launch.path).substr(0, 15);
    targets_.clear();
    for (const Thread& thread : threads_) targets_.push_back({thread.id});
    for (size_t i = 0; !every_thread && i < scope.cpus.size(); ++i) targets_.push_back({-1, scope.cpus[i]});
    return {};
  }

  bool has_new_threads() const {
    std::set<pid_t> known;
    for (const Thread& thread : threads_) known.insert(thread.id);
    const Result<std::vector<pid_t>> processes = processes_to_join(request_.scope);
    return processes && std::ranges::any_of(*processes, [&](pid_t pid) {
             return std::ranges::any_of(threads_of(pid),
                                        [&](const Thread& thread) { return !known.contains(thread.id); });
           });
  }

  std::vector<Count> read_row(perf::CounterSet& set, const ProbeRow& row, const CountTable& period) {
    Count blank = row.blank;
    if (row.tool) {
      measure_with_tool(*row.tool, period, blank);
      return {blank};
    }
    const bool supported =
        std::ranges::any_of(row.requests, [&](size_t request) { return set.is_supported(request); });
    if (!supported) blank.status = CountStatus::not_supported;
    if (!row.requests.empty() && has_left_out_kernel(row.requests.front())) {
      const bool takes_letters =
          blank.event.ends_with('/') || !request_.probes[row.probe].probe.modifiers.empty();
      blank.event += takes_letters ? "u" : ":u";
      blank.context += "u";
    }
    const bool apart = request_.breakdown != Breakdown::none;
    std::vector<Count> counts(apart ? 0 : 1, blank);
    for (size_t target = 0; target < targets_.size(); ++target) {
      Count own = blank;
      Count& sum = apart ? own : counts.front();
      bool present = !supported;
      for (const size_t request : row.requests) {
        const std::optional<Reading> reading = set.read(request, target);
        if (reading) sum.add(*reading, row.scale, request_.estimate);
        present |= reading.has_value();
        // The kernel stops a CPU's counters for good when it goes offline.
        if (!reading || reading->enabled_ns != 0 || targets_[target].cpu < 0 || !blank.cgroup.empty() ||
            period.seconds < 1e-3)
          continue;
        own.status = CountStatus::not_counted;
      }
      if (!apart || !present) continue;
      if (request_.breakdown == Breakdown::by_cpu) {
        own.cpu = targets_[target].cpu;
      } else {
        own.thread = fmt::format("{}-{}", threads_[target].name, threads_[target].id);
      }
      // Of a whole system's threads, most do nothing.
      if (own.thread.empty() || request_.scope.cpus.empty() || own.value > 0)
        counts.push_back(std::move(own));
    }
    if (request_.breakdown == Breakdown::by_thread)
      std::ranges::stable_sort(counts, std::greater{}, &Count::value);
    if (counts.empty()) counts.push_back(blank);
    return counts;
  }

  uint64_t missed_so_far() {
    std::vector<Tracepoint> named;
    for (const auto& [name, tracepoint] : tracepoints_) named.push_back(tracepoint);
    const Result<Tracefs*> tracefs = named.empty() ? Error{} : kernel_.tracefs();
    return tracefs ? missed_hits(**tracefs, named) : 0;
  }

  const CountRequest& request_;
  RunningKernel& kernel_;
  std::vector<ProbeRow> rows_;
  std::vector<perf::CounterRequest> requests_;
  std::map<std::string, Tracepoint> tracepoints_;  // By their rows' names.
  std::map<std::string, Fd> cgroups_;
  std::vector<Thread> threads_;
  std::vector<PerfTarget> targets_;  // The threads, in their order, or else the CPUs.
  std::optional<perf::CounterSet> set_;
  uint64_t missed_before_ = 0;
  std::vector<std::string> notes_;
  CpuWatch cpus_;
  ExecWatch execs_;
};

}  // namespace

Result<std::unique_ptr<CountSource>> perf_counts(const CountRequest& request, std::span<const size_t> probes,
                                                 RunningKernel& kernel, LiveRun& run) {
  auto source = std::make_unique<PerfCounts>(request, kernel, run);
  for (const size_t index : probes) TRY(source->add(index));
  return std::unique_ptr<CountSource>{std::move(source)};
}

}  // namespace sonde
