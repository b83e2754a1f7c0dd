#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "capture/calls/profile_run.h"
#include "cli/commands.h"
#include "cli/options/scope_options.h"
#include "cli/output/destination.h"
#include "cli/output/profile_output.h"
#include "engine/patch/arena.h"
#include "probe/bare_names.h"

namespace sonde {
namespace {

constexpr const char* kProfileExamples = R"(  sonde profile -- ./app --its-option
  sonde profile --tree -- python3 script.py
  sonde profile -e 'user:libc:*' --calls-only -- ls -l
  sonde profile -e 'kernel:ext4_*' --histogram -- dd if=/dev/zero of=out bs=4k count=1000
  sonde profile -e 'syscall:*' --filter 'duration > 1ms' -p 1234 --duration 5
  sonde profile --exclude 'std::*' -o app.pb.gz -- ./app
)";

struct ProfileOptions {
  std::vector<Options::Given> events;  // -e and --filter, whose order matters.
  std::vector<std::string> exclude;
  bool calls_only = false;
  bool every_call = false;
  bool no_calibrate = false;
  bool histogram = false;
  std::optional<uint64_t> max_nodes;
  std::optional<double> duration;
  std::vector<std::string> cgroups;
  ScopeOptions scope;

  void add_to(Options& options) {
    options.in_order("-e,--event", "PROBE", events,
                     "Follow these; by default, all of a program's functions but its runtimes'");
    options.in_order("--filter", "EXPR", events, "Of the -e before it, only the calls that pass");
    options.texts("--exclude", "PROBE", exclude, "Leave these out");
    scope.add_options(options);
    options.flag("--calls-only", calls_only, "Count calls and read no clock");
    options.flag("--every-call", every_call,
                 "Time every call, count every path and keep every uprobe, at any cost");
    options.flag("--histogram", histogram, "Add each function's distribution of times");
    options.flag("--no-calibrate", no_calibrate,
                 "Time every call, and leave the hooks' own cost in the times");
    options.count("--max-nodes", max_nodes, 1, patch::RecordingOptions::kLargestMaxNodes,
                  "Keep N call paths and fold the rest; by default, 2097152 for each hooked program and "
                  "65536 in the kernel");
    options.seconds("--duration", duration,
                    "Stop after this long, print the result and send SIGTERM to the command");
    options.texts("--cgroup", "NAME", cgroups, "All that runs in this cgroup");
  }
};

Result<std::vector<Probe>> call_probes(std::string_view list) {
  std::vector<Probe> probes = TRY(parse_probes(list));
  for (const Probe& probe : probes) {
    if (probe.on_return)
      return error("'{}': a profile follows each function to its return; drop %return",
                   printable(probe.text));
    if (probe.kind != ProbeKind::tracepoint && probe.kind != ProbeKind::pmu && probe.modifiers.empty())
      continue;
    return error("'{}' is not a function or a system call; {}", printable(probe.text),
                 probe.scope.starts_with("lib") ? fmt::format("did you mean user:{}?", printable(probe.text))
                                                : "`sonde stat` counts events");
  }
  return probes;
}

Result<void> gather_probes(const ProfileOptions& given, CallRequest& calls) {
  const FilteredEvents bound = TRY(bind_filters(given.events));
  if (!bound.events.empty() && !bound.leading_filter.empty())
    return error("--filter applies to the -e before it, so put it after one");
  std::vector<std::string> filters;  // One for each probe, or without any -e, one for the default probe.
  if (bound.events.empty()) filters.push_back(bound.leading_filter);
  for (const auto& [probes, filter] : bound.events) {
    for (Probe& probe : TRY(call_probes(probes))) calls.include.push_back(std::move(probe));
    filters.resize(calls.include.size(), filter);
  }
  for (const std::string& filter : filters) {
    ir::Predicate& predicate = calls.predicates.emplace_back();
    if (!filter.empty()) predicate.filter = TRY(ir::parse_filter(filter));
  }
  for (const std::string& list : given.exclude) {
    for (Probe& probe : TRY(call_probes(list))) calls.exclude.push_back(std::move(probe));
  }
  return {};
}

Result<ProfileRequest> make_request(const ProfileOptions& given, ProfileOutput& output,
                                    const std::vector<std::string>& command) {
  TRY(output.check_options());
  ProfileRequest request;
  CallRequest& calls = request.calls;
  TRY(gather_probes(given, calls));
  if (given.cgroups.size() > 1) return error("a profile takes one --cgroup");
  if (command.empty() && given.cgroups.empty() && !given.scope.is_given())
    return error("no command to profile; try: sonde profile -- ls -l, or -p PID");
  calls.scope = TRY(given.scope.scope(!command.empty(), !given.cgroups.empty()));
  if (!given.cgroups.empty()) calls.scope.cgroup = given.cgroups.front();
  if (!calls.scope.cpus.empty() && calls.include.empty() && calls.scope.cgroup.empty() &&
      calls.scope.name.empty())
    return error("the whole system needs -e, as in -e 'syscall:*' or -e 'kernel:vfs_*'");
  for (const auto& [option, is_given] :
       {std::pair{"--histogram", given.histogram}, {"--no-calibrate", given.no_calibrate}}) {
    if (given.calls_only && is_given)
      return error("{} does not apply to --calls-only, which measures no time", option);
  }
  if (given.calls_only && given.max_nodes && !output.needs_paths())
    return error("--max-nodes does not apply to --calls-only, which keeps no call paths without --tree");
  RunFacts figures;
  figures.has_max = figures.has_times = !given.calls_only;
  figures.has_histograms = given.histogram;
  figures.per_thread = true;
  TRY(output.check_figures(figures));

  calls.engine = given.scope.engine();
  calls.times = !given.calls_only;
  calls.paths = calls.times || output.needs_paths();
  calls.every_call = given.every_call || given.histogram || given.no_calibrate;
  calls.histograms = given.histogram;
  calls.per_thread = output.per_thread();
  calls.calibrate = !given.no_calibrate;
  calls.max_nodes = given.max_nodes;
  TRY(given.scope.set_command(request.launch, command));
  request.launch.keep_output = output.uses_standard_output() || command.empty();
  if (given.duration) request.duration = Seconds{*given.duration};
  return request;
}

Result<int> record(ProfileRequest& request, ProfileOutput& output) {
  RunningKernel kernel;
  for (Probe& probe : request.calls.include) {
    const Probe settled = TRY(resolve_call_name(probe, kernel, request.calls.scope, request.launch.path));
    if (settled.kind != probe.kind && settled.kind != ProbeKind::user)
      tell_user(fmt::format("Note: taking {} for {}", probe.text, settled.text));
    probe = settled;
  }
  TRY(output.open(request.launch.path.empty() ? STDOUT_FILENO : STDERR_FILENO));
  ProfileRun run = TRY([&]() -> Result<ProfileRun> {
    StopSignals signals = TRY(StopSignals::install());
    return run_profile(request, kernel, signals);
  }());
  Result<void> written;
  if (is_worth_writing(run.recorder->has_match(), output.path)) {
    written = output.write(
        run.profile, run.ending.command ? ProfileOutput::Paging::never : ProfileOutput::Paging::allowed);
  } else {
    tell_shortfalls(run.profile.run, {});
  }
  return status_after_summary(run.ending, run.errors, written);
}

}  // namespace

int profile_command(Arguments arguments) {
  Options options{"profile", "[OPTIONS] [[--] COMMAND [ARGUMENTS]]",
                  "Count calls and their time: of a program's functions, of the kernel's, or of the system.",
                  kProfileExamples, Options::Words::command};
  ProfileOptions given;
  ProfileOutput output;
  given.add_to(options);
  output.add_options(options);
  return with_words(options, arguments, [&](const std::vector<std::string>& command) {
    Result<ProfileRequest> request = make_request(given, output, command);
    if (!request) return fail(request.error(), kUsageError);
    return with_command(request->launch, [&] { return record(*request, output); });
  });
}

}  // namespace sonde
