#include <absl/strings/str_join.h>

#include <algorithm>

#include "base/text.h"
#include "capture/counts/count_run.h"
#include "cli/commands.h"
#include "cli/options/scope_options.h"
#include "cli/output/destination.h"
#include "cli/output/stat_output.h"
#include "kernel/perf/perf_event.h"
#include "probe/bare_names.h"

namespace sonde {
namespace {

constexpr const char* kStatExamples = R"(  sonde stat -- make
  sonde stat -a -e raw_syscalls:sys_enter -I 1000
  sonde stat -e user:libc:malloc -- make
  sonde stat -e 'user:libc:str*' -x, -o counts.txt -- ls -l
  sonde stat -e syscalls:sys_enter_write --filter 'count > 4096' -p 1234 --per-thread
)";

// What each -d adds.
constexpr std::array kDetails = {
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
};

struct StatOptions {
  std::vector<Options::Given> events;  // -e, --filter and -G, whose order matters.
  size_t details = 0;
  bool by_cpu = false;
  bool by_thread = false;
  bool no_inherit = false;
  bool no_scale = false;
  std::optional<uint64_t> interval_ms;
  std::optional<uint64_t> interval_count;
  std::optional<uint64_t> repeats;
  std::optional<uint64_t> timeout_ms;
  std::optional<double> duration;
  ScopeOptions scope;
  StatOutput output;

  void add_to(Options& options) {
    options.in_order("-e,--event", "PROBE", events, "Count these; `sonde list` shows what there is");
    options.in_order("--filter", "EXPR", events, "Count the -e before it only where it passes");
    options.times("-d,--detailed", details, "Add cache counters; up to three times");
    scope.add_options(options);
    options.in_order("-G,--cgroup", "NAMES", events, "One cgroup for all events, or one for each in turn");
    options.flag("-A,--no-aggr", by_cpu, "Show each CPU apart");
    options.flag("--per-thread", by_thread, "Show each thread apart");
    options.flag("-i,--no-follow,--no-inherit", no_inherit, "Leave out new threads and children");
    options.count("-I,--interval-print", interval_ms, 1, UINT32_MAX,
                  "Print the counts of every N milliseconds");
    options.count("--interval-count", interval_count, 1, UINT32_MAX, "Stop after N intervals");
    options.seconds("--duration", duration,
                    "Stop after this long, print the result and send SIGTERM to the command");
    options.count("--timeout", timeout_ms, 1, UINT32_MAX, "The same, in milliseconds");
    options.count("-r,--repeat", repeats, 0, UINT32_MAX,
                  "Run the command N times, or until Ctrl-C for 0, and show the mean");
    options.flag("--no-scale", no_scale, "Do not scale up the counters that shared hardware");
    output.add_options(options);
    options.refuse("-g,--group", "put the events in braces: -e '{cycles,instructions}'");
    options.refuse("--all-user,--all-kernel", "add :u or :k to the events");
    options.refuse("--per-core,--per-die,--per-node,--per-socket,--per-cache,--per-cluster",
                   "-A shows each CPU");
    options.refuse("-M,--metrics,--metric-only,--topdown,--td-level,-T,--transaction,--smi-cost,--iostat",
                   "sonde has no vendor's metrics");
    options.refuse(
        "-D,--delay,-n,--null,-S,--sync,-v,--verbose,-b,--bpf-prog,--bpf-counters,--pre,--post,--log-fd,--"
        "control,"
        "--summary,--table,--interval-clear,--for-each-cgroup,--no-merge,--quiet",
        "it is perf's alone");
  }
};

std::string default_events(bool whole_cpus) {
  std::string events = fmt::format("{},context-switches,cpu-migrations,page-faults,cycles",
                                   whole_cpus ? "cpu-clock" : "task-clock");
  for (const char* name : {"stalled-cycles-frontend", "stalled-cycles-backend"}) {
    if (const std::optional<Counter> counter = find_generic_counter(name); counter && can_count(*counter))
      events += fmt::format(",{}", name);
  }
  return events + ",instructions,branches,branch-misses";
}

Result<void> add_events(std::string_view list, std::vector<CountedProbe>& probes,
                        const std::string& filter = {}) {
  const auto first_group = static_cast<int>(probes.size());
  for (Probe& probe : TRY(parse_probes(list))) {
    if (probe.group >= 0) probe.group += first_group;
    probes.push_back({std::move(probe), filter});
  }
  return {};
}

Result<std::vector<CountedProbe>> gather_probes(const StatOptions& given, const Scope& scope) {
  const FilteredEvents bound = TRY(bind_filters(given.events));
  if (!bound.leading_filter.empty()) return error("--filter needs an -e before it");
  std::vector<CountedProbe> probes;
  for (const auto& [list, filter] : bound.events) TRY(add_events(list, probes, filter));
  std::vector<std::string> cgroups;
  for (const auto& [option, value] : given.events) {
    if (option != "--cgroup") continue;
    for (const std::string_view name : split(value, ',')) cgroups.emplace_back(name);
  }
  if (probes.empty() && !scope.name.empty())
    return error("--comm needs -e, with something other than a clock or a hardware counter");
  if (probes.empty()) TRY(add_events(default_events(!scope.cpus.empty()), probes));
  for (size_t level = 0; level < std::min(given.details, kDetails.size()); ++level)
    TRY(add_events(kDetails[level], probes));
  if (cgroups.size() > probes.size())
    return error("-G names {} for {}; repeat the event for each", counted(cgroups.size(), "cgroup"),
                 counted(probes.size(), "event"));
  if (cgroups.size() == 1) cgroups.resize(probes.size(), cgroups.front());
  for (size_t i = 0; i < cgroups.size(); ++i) probes[i].cgroup = cgroups[i];
  return probes;
}

Result<CountRequest> make_request(StatOptions& given, const std::vector<std::string>& command) {
  TRY(given.output.check_options(given.interval_ms.has_value()));
  const bool has_cgroups = std::ranges::count(given.events, "--cgroup", &Options::Given::option) > 0;
  CountRequest request;
  request.scope = TRY(given.scope.scope(!command.empty(), has_cgroups));
  request.probes = TRY(gather_probes(given, request.scope));
  const bool whole_cpus = !request.scope.cpus.empty();
  if (given.by_cpu && (given.by_thread || !whole_cpus))
    return error("-A shows each CPU, so it needs -a or -C, and no --per-thread");
  if (given.by_thread && whole_cpus && (has_cgroups || given.scope.names_cpus()))
    return error("--per-thread follows threads on every CPU, so it cannot be given with -C or -G");
  if (given.no_inherit && whole_cpus) return error("--no-inherit does not apply to whole CPUs");
  if (given.interval_count && !given.interval_ms) return error("--interval-count needs -I");
  if (given.duration && given.timeout_ms) return error("give only one of --duration and --timeout");
  if (given.repeats && command.empty()) return error("-r needs a command to repeat");
  if (given.repeats.value_or(1) != 1 && (given.interval_ms || given.by_thread))
    return error("-r shows one mean for each event, so it cannot be given with -I or --per-thread");

  if (given.by_cpu) request.breakdown = Breakdown::by_cpu;
  if (given.by_thread) request.breakdown = Breakdown::by_thread;
  request.scope.inherits = !given.no_inherit;
  request.engine = given.scope.engine();
  request.estimate = !given.no_scale;
  if (given.interval_ms) request.interval = std::chrono::milliseconds{*given.interval_ms};
  request.interval_count = given.interval_count;
  if (given.duration) request.duration = Seconds{*given.duration};
  if (given.timeout_ms) request.duration = std::chrono::milliseconds{*given.timeout_ms};
  TRY(given.scope.set_command(request.launch, command));
  request.launch.keep_output = given.output.uses_standard_output();
  request.launch.will_repeat = given.repeats.value_or(1) != 1;
  return request;
}

Result<void> settle_names(CountRequest& request, RunningKernel& kernel, StatOutput& output) {
  for (CountedProbe& counted : request.probes) {
    const Probe settled = TRY(resolve_bare_name(counted.probe, kernel, request.scope, request.launch.path));
    if (settled.kind != counted.probe.kind)
      output.note(fmt::format("taking {} for {}", counted.probe.text, settled.text));
    counted.probe = settled;
  }
  return {};
}

// A run that Ctrl-C cut short is left out of the mean, unless it is the only one.
Result<CountRun> run_repeatedly(const CountRequest& request, uint64_t repeats, RunningKernel& kernel,
                                StopSignals& signals) {
  RunAverage average;
  CountCaveats caveats;
  int status = 0;
  for (;;) {
    CountRun run = TRY(run_counts(request, kernel, signals, {}));
    const bool is_interrupted = run.ending.cause == RunEnding::Cause::interrupted;
    if (!is_interrupted || average.runs() == 0) average.add(run.last);
    caveats.add(run.caveats);
    if (run.ending.status != 0) status = run.ending.status;
    if (is_interrupted || average.runs() == repeats || !run.errors.empty()) {
      if (average.runs() > 1 || is_interrupted) run.last = average.mean();
      run.caveats = caveats;
      run.ending.status = status;
      return run;
    }
    run.ending.terminate_command();
  }
}

Result<int> count(CountRequest& request, StatOptions& given) {
  RunningKernel kernel;
  TRY(settle_names(request, kernel, given.output));
  std::vector<std::string> patterns;
  for (const CountedProbe& counted : request.probes) patterns.push_back(counted.probe.text);
  const std::vector<std::string>& command = request.launch.arguments;
  StopSignals signals = TRY(StopSignals::install());
  StatOutput& output = given.output;
  TRY(output.open(request.scope.is_command() ? fmt::format("'{}'", absl::StrJoin(command, " "))
                                             : given.scope.description(request.scope),
                  std::move(patterns), request.interval.has_value()));
  CountRun run = request.launch.will_repeat
                     ? TRY(run_repeatedly(request, given.repeats.value_or(1), kernel, signals))
                     : TRY(run_counts(request, kernel, signals,
                                      [&](CountTable table) { return output.write(std::move(table)); }));
  Result<void> written;
  // Intervals have been written as they ended, before it was known what would match.
  if (request.interval || is_worth_writing(run.errors.size() < request.probes.size(), output.path())) {
    output.write(std::move(run.last));
    written = output.finish(run.caveats, command);
  } else {
    tell_shortfalls({.losses = run.caveats.losses, .notes = run.caveats.notes}, {});
  }
  const int status = status_after_summary(run.ending, run.errors, written);
  if (run.ending.cause != RunEnding::Cause::abandoned) return status;
  // Whatever has become of the output, the command goes on uncounted to its own end.
  run.sources.clear();
  return status_after(run.ending, signals, status);
}

}  // namespace

int stat_command(Arguments arguments) {
  Options options{
      "stat", "[OPTIONS] [[--] COMMAND [ARGUMENTS]]",
      "Count events and function calls in a command, in running processes or in the whole system.",
      kStatExamples, Options::Words::command};
  StatOptions given;
  given.add_to(options);
  return with_words(options, arguments, [&](const std::vector<std::string>& command) {
    Result<CountRequest> request = make_request(given, command);
    if (!request) return fail(request.error(), kUsageError);
    return with_command(request->launch, [&] { return count(*request, given); });
  });
}

}  // namespace sonde
