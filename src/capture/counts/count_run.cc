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

Result<Sources> choose_sources(const CountRequest& request, RunningKernel& kernel, LiveRun& run) {
  std::vector<size_t> events;
  std::map<std::string, std::vector<size_t>> calls;  // By cgroup.
  for (size_t i = 0; i < request.probes.size(); ++i) {
    if (TRY(suits_perf_events(request.probes[i], request.scope, kernel))) {
      events.push_back(i);
    } else {
      calls[request.probes[i].cgroup].push_back(i);
    }
  }
  if (!events.empty() && request.breakdown == Breakdown::by_thread && request.scope.is_command())
    return error("--per-thread needs -p, -t or -a, unless only functions and system calls are counted");
  Sources sources;
  if (!events.empty()) sources.push_back(TRY(perf_counts(request, events, kernel, run)));
  for (const auto& [cgroup, probes] : calls)
    sources.push_back(TRY(call_counts(request, probes, kernel, run)));
  return sources;
}

// Reads the sources' counts at the end of each interval, and at the end of the run.
class CountReader final : public LiveSource {
 public:
  CountReader(const CountRequest& request, const Sources& sources, LiveRun& run, const IntervalTaker& take)
      : request_(request), sources_(sources), run_(run), take_(take) {}

  Result<void> start(pid_t command) override {
    command_ = command;
    counts_from_ = read_at_ = Clock::now();
    return {};
  }

  Clock::time_point poll(Clock::time_point now) override {
    if (now < next_tick() || now >= run_.deadline()) return next_tick();
    if (++intervals_ == request_.interval_count) {
      run_.end(RunEnding::Cause::limit);
    } else if (!take_(read(std::nullopt))) {
      run_.end(RunEnding::Cause::abandoned);
    }
    return next_tick();
  }

  // Yields the counts since the previous call. `reaped` is how the command ended, if it has been reaped.
  CountTable read(const std::optional<Child::Ending>& reaped) {
    const Clock::time_point now = Clock::now();
    CountTable period;
    period.seconds = Seconds{now - read_at_}.count();
    read_at_ = now;
    if (request_.interval) period.interval_end = Seconds{now - counts_from_}.count();
    if (reaped) {
      take_cpu_time({reaped->user_seconds, reaped->system_seconds}, period);
    } else if (command_ != 0 && wants_cpu_time()) {
      take_cpu_time(cpu_time_of_family(command_), period);
    }
    std::vector<std::vector<Count>> by_probe(request_.probes.size());
    for (const auto& source : sources_) source->read(period, by_probe);
    for (std::vector<Count>& counts : by_probe) std::ranges::move(counts, std::back_inserter(period.counts));
    return period;
  }

 private:
  // Ticks are counted from the start, so they never drift. Any that a delay has passed are left out.
  Clock::time_point next_tick() const {
    if (!request_.interval) return kNever;
    const Clock::time_point start = run_.start_time();
    const double passed = std::floor((std::max(read_at_, start) - start) / *request_.interval);
    return time_after(start, *request_.interval * (passed + 1));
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

  const CountRequest& request_;
  const Sources& sources_;
  LiveRun& run_;
  const IntervalTaker& take_;
  pid_t command_ = 0;
  uint64_t intervals_ = 0;
  Clock::time_point counts_from_;  // The reader starts before the sources do.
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
  LiveRun live{request.launch, request.scope, request.duration, signals};
  CountRun run;
  run.sources = TRY(choose_sources(request, kernel, live));
  CountReader reader{request, run.sources, live, take};
  std::vector<LiveSource*> all{&reader};
  for (const auto& source : run.sources) all.push_back(source.get());
  run.ending = TRY(live.run(all));

  run.last = reader.read(run.ending.reap_if_ended(run.caveats.notes));
  for (const auto& source : run.sources) source->report(run.caveats, run.errors);
  run.ending.note_survivors(run.caveats.notes);
  return run;
}

}  // namespace sonde
