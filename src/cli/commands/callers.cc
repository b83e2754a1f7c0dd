#include <unistd.h>

#include "base/text.h"
#include "capture/calls/callers_run.h"
#include "capture/named/named_places.h"
#include "cli/commands.h"
#include "cli/options/scope_options.h"
#include "cli/output/destination.h"
#include "cli/output/stack_output.h"
#include "cli/report/sample_options.h"
#include "probe/bare_names.h"
#include "view/text/callers_text.h"

namespace sonde {
namespace {

constexpr const char* kCallersExamples =
    R"(  sonde callers kernel:__filemap_get_folio -- dd if=/dev/zero of=out bs=4k count=1000
  sonde callers malloc --weight arg1 -- python3 app.py
  sonde callers openat --filter 'retval < 0' -p 1234 --duration 5
  sonde callers sched:sched_switch -a -o switches.folded -- sleep 1
)";

struct CallersOptions {
  ScopeOptions scope;
  std::vector<std::string> filters;
  std::optional<std::string> cgroup, weight, least_percent;
  StackOutput::Given output;
  std::optional<uint64_t> depth;
  std::optional<double> duration;
  bool no_inline = false;
  bool source_lines = false;

  void add_to(Options& options) {
    options.texts("--filter", "EXPR", filters, "Only the calls that pass");
    options.text("--weight", "EXPR", weight,
                 "Shares go by the sum of this argument, or of retval, and not by calls");
    options.count("--depth", depth, 1, UINT32_MAX, "Show N levels of callers");
    options.text("--min-percent", "PERCENT", least_percent,
                 "Show the callers with at least this share; by default, a screenful");
    options.flag("--no-inline", no_inline, "No frames for inlined functions");
    options.flag("--source-lines", source_lines, "Tell callers apart by file and line");
    scope.add_options(options);
    options.text("--cgroup", "NAME", cgroup, "All that runs in this cgroup");
    options.seconds("--duration", duration,
                    "Stop after this long, print the result and send SIGTERM to the command");
    options.text(
        "-o,--output", "FILE", output.path,
        "Write to FILE (.html, .svg, .pb.gz, .folded, .json, .parquet, or else text); - is standard output");
    options.choice("--format", "FORMAT", StackOutput::format_names(StackOutput::Source::live), output.format,
                   "Override the extension");
    add_host_option(options, output.host);
    options.refuse("-e,--event", "the probe is the first word: sonde callers PROBE -- COMMAND");
  }
};

Result<CallersRequest> make_request(const CallersOptions& given, const std::string& probes,
                                    const std::vector<std::string>& command) {
  if (command.empty() && !given.cgroup && !given.scope.is_given())
    return error("no command; try: sonde callers {} -- ls -l, or -p PID", printable(probes));
  CallersRequest request;
  CallRequest& calls = request.calls;
  calls.include = TRY(parse_probes(probes));
  calls.scope = TRY(given.scope.scope(!command.empty(), given.cgroup.has_value()));
  calls.scope.cgroup = given.cgroup.value_or("");
  calls.engine = given.scope.engine();
  std::string filter;
  for (const std::string& another : given.filters) TRY(add_filter(filter, another));
  ir::Predicate predicate;
  if (!filter.empty()) predicate.filter = TRY(ir::parse_filter(filter));
  request.weight = trimmed(given.weight.value_or(""));
  if (given.weight && request.weight != kResultWeight)
    predicate.shows.push_back(TRY(ir::parse_filter(request.weight)));
  for (const Probe& probe : calls.include) {
    predicate.on_return = probe.on_return || request.weight == kResultWeight;
    calls.predicates.push_back(predicate);
  }
  request.detail = {!given.no_inline, given.source_lines};
  TRY(given.scope.set_command(request.launch, command));
  request.launch.keep_output = given.output.path == "-" || command.empty();
  if (given.duration) request.duration = Seconds{*given.duration};
  return request;
}

Result<void> write_result(CallersRun& run, StackOutput& output, const CallersStyle& style) {
  const bool is_text = output.is_text();
  if (!run.ending.command) output.allow_paging();
  if (is_text) write_callers(output.sink(), run.stacks, style, output.screen());
  if (!is_text) TRY(output.write(run.stacks));
  return output.finish(run.stacks.run, is_text);
}

Result<int> find_callers(CallersRequest& request, StackOutput& output, const std::optional<std::string>& path,
                         const CallersStyle& style) {
  RunningKernel kernel;
  for (Probe& probe : request.calls.include) {
    Probe settled = TRY(resolve_bare_name(probe, kernel, request.calls.scope, request.launch.path));
    settled = TRY(function_behind(settled, kernel));
    request.calls.predicates[static_cast<size_t>(&probe - request.calls.include.data())].on_return |=
        settled.on_return;
    if (settled.kind != probe.kind)
      tell_user(fmt::format("Note: taking {} for {}", probe.text, settled.text));
    probe = settled;
  }
  CallersRun run = TRY([&]() -> Result<CallersRun> {
    StopSignals signals = TRY(StopSignals::install());
    return run_callers(request, kernel, signals);
  }());
  Result<void> written;
  if (is_worth_writing(run.has_match, path)) {
    written = write_result(run, output, style);
  } else {
    tell_shortfalls(run.stacks.run, {});
  }
  return status_after_summary(run.ending, run.errors, written);
}

int callers(const CallersOptions& given, const std::string& probes, const std::vector<std::string>& command) {
  Result<CallersRequest> request = make_request(given, probes, command);
  if (!request) return fail(request.error(), kUsageError);
  const Result<double> least = parse_percent("--min-percent", given.least_percent.value_or("0"));
  if (!least) return fail(least.error(), kUsageError);
  Result<StackOutput> output = StackOutput::open(given.output, StackOutput::Source::live,
                                                 command.empty() ? STDOUT_FILENO : STDERR_FILENO);
  if (!output) return fail(output.error(), output.error().os_code == 0 ? kUsageError : kFailure);
  if (!output->is_text() && (given.depth || given.least_percent))
    return fail(error("{} shapes the tree, and this format holds every stack",
                      given.depth ? "--depth" : "--min-percent"),
                kUsageError);
  const CallersStyle style{given.depth, given.least_percent ? std::optional{*least} : std::nullopt};
  return with_command(request->launch,
                      [&] { return find_callers(*request, *output, given.output.path, style); });
}

}  // namespace

int callers_command(Arguments arguments) {
  CallersOptions given;
  const ProbeFirst command{"callers", "PROBE", "Show who calls a function, a system call or an event.",
                           kCallersExamples, "malloc"};
  return with_probe_first(
      command, [&](Options& options) { given.add_to(options); }, arguments,
      [&](const std::string& probes, const std::vector<std::string>& words) {
        return callers(given, probes, words);
      });
}

}  // namespace sonde
