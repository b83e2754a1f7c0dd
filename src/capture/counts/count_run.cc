#include "capture/counts/count_run.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "ir/filter/kernel_filter.h"
#include "probe/events.h"

namespace sonde {
namespace {

using Sources = std::vector<std::unique_ptr<CountSource>>;

// The kernel's own filters need no BPF, and work on named probes too.
Result<bool> suits_perf_events(const CountedProbe& counted, const Scope& scope, RunningKernel& kernel) {
  const Probe& probe = counted.probe;
  if (probe.kind == ProbeKind::bare || probe.kind == ProbeKind::pmu)
    return counted.filter.empty() && scope.name.empty();
  if (probe.kind != ProbeKind::tracepoint || !scope.name.empty()) return false;
  return ir::kernel_can_filter(counted.filter, probe, kernel, false);
}

Result<Sources> choose_sources(const CountRequest& request, RunningKernel& kernel) {
  std::vector<size_t> events;
  std::map<std::string, std::vector<size_t>> calls;  // By cgroup.
  for (size_t i = 0; i < request.probes.size(); ++i)
    (TRY(suits_perf_events(request.probes[i], request.scope, kernel)) ? events
                                                                      : calls[request.probes[i].cgroup])
        .push_back(i);
  if (!events.empty() && request.breakdown == Breakdown::by_thread && request.scope.is_command())
    return error("--per-thread needs -p, -t or -a, unless only functions and system calls are counted");
  Sources sources;
  if (!events.empty()) sources.push_back(TRY(perf_counts(request, events, kernel)));
  for (const auto& [cgroup, probes] : calls) sources.push_back(TRY(call_counts(request, probes, kernel)));
  return sources;
}

class Counting {
 public:
  Counting(const CountRequest& request, Sources sources, StopSignals& signals)
      : request_(request), loop_(signals) {
    run_.sources = std::move(sources);
  }

  Result<CountRun> run(const IntervalTaker& take) {
    TRY(begin());
    const Clock::time_point end =
        request_.duration ? time_after(start_, *request_.duration) : Clock::time_point::max();
    RunLoop::Woken woken = RunLoop::Woken::deadline;
    for (uint64_t intervals = 1;; ++intervals) {
      woken = loop_.wait(std::min(end, next_tick()));
      if (woken != RunLoop::Woken::deadline || Clock::now() >= end || intervals == request_.interval_count)
        break;
      CountTable interval = period_until(Clock::now());
      if (command_ && wants_cpu_time()) take_cpu_time(cpu_time_of_family(command_->pid()), interval);
      run_.was_abandoned = !take(read(std::move(interval)));
      if (run_.was_abandoned) break;
    }
    for (const auto& source : run_.sources) source->stop();
    CountTable period = period_until(Clock::now());
    run_.interrupted = woken == RunLoop::Woken::stopped;
    if (command_ && woken == RunLoop::Woken::target_ended) {
      const Child::Ending ending = command_->wait();
      run_.status = ending.status;
      take_cpu_time({ending.user_seconds, ending.system_seconds}, period);
      if (std::optional<std::string> remark = remark_on(ending))
        run_.caveats.notes.push_back(*std::move(remark));
    } else if (command_) {
      if (wants_cpu_time()) take_cpu_time(cpu_time_of_family(command_->pid()), period);
      if (!run_.was_abandoned) command_->restore_terminal();
      run_.running = std::move(command_);
    }
    run_.last = read(std::move(period));
    for (const auto& source : run_.sources) source->report(run_.caveats, run_.errors);
    loop_.add_notes(run_.caveats.notes);
    return std::move(run_);
  }

 private:
  Result<void> begin() {
    Launch launch = request_.launch;
    for (const auto& source : run_.sources) TRY(source->prepare(launch, loop_));
    launch.before_exec = [this](pid_t command) -> Result<void> {
      for (const auto& source : run_.sources) TRY(source->attach(command));
      start_ = read_at_ = Clock::now();
      for (const auto& source : run_.sources) source->start();
      return {};
    };
    command_ = TRY(loop_.begin(launch, request_.scope));
    return {};
  }

  // Ticks keep to the start, so they never drift; any that a delay has passed are left out.
  Clock::time_point next_tick() const {
    if (!request_.interval) return Clock::time_point::max();
    return time_after(start_,
                      *request_.interval * (std::floor((read_at_ - start_) / *request_.interval) + 1));
  }

  CountTable period_until(Clock::time_point now) {
    CountTable period;
    period.seconds = Seconds{now - std::exchange(read_at_, now)}.count();
    if (request_.interval) period.interval_end = Seconds{now - start_}.count();
    return period;
  }

  bool wants_cpu_time() const {
    return std::ranges::any_of(request_.probes, [](const CountedProbe& counted) {
      return counted.probe.kind == ProbeKind::bare && (glob_matches(counted.probe.name, "user_time") ||
                                                       glob_matches(counted.probe.name, "system_time"));
    });
  }

  // Gives the period what has been used since the one before. A total falls when a child is orphaned.
  void take_cpu_time(const CpuTime& total, CountTable& period) {
    period.user_seconds = std::max(total.user_seconds - taken_.user_seconds, 0.0);
    period.system_seconds = std::max(total.system_seconds - taken_.system_seconds, 0.0);
    taken_.user_seconds += *period.user_seconds;
    taken_.system_seconds += *period.system_seconds;
  }

  CountTable read(CountTable period) const {
    std::vector<std::vector<Count>> by_probe(request_.probes.size());
    for (const auto& source : run_.sources) source->read(period, by_probe);
    for (std::vector<Count>& counts : by_probe) std::ranges::move(counts, std::back_inserter(period.counts));
    return period;
  }

  const CountRequest& request_;
  RunLoop loop_;
  CountRun run_;
  std::optional<Child> command_;
  Clock::time_point start_;
  Clock::time_point read_at_;
  CpuTime taken_;
};

}  // namespace

bool is_pattern(const Probe& probe) {
  return has_wildcard(probe.name) || (probe.kind != ProbeKind::pmu && has_wildcard(probe.scope)) ||
         (probe.kind == ProbeKind::syscall && probe.name.starts_with('%'));
}

Result<CountRun> run_counts(const CountRequest& request, RunningKernel& kernel, StopSignals& signals,
                            const IntervalTaker& take) {
  return Counting{request, TRY(choose_sources(request, kernel)), signals}.run(take);
}

}  // namespace sonde
