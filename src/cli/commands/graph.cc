#include <unistd.h>

#include "base/files/output_file.h"
#include "base/text.h"
#include "capture/events/graph_run.h"
#include "cli/commands.h"
#include "cli/options/scope_options.h"
#include "cli/output/destination.h"
#include "cli/output/profile_output.h"
#include "cli/output/row_output.h"
#include "format/json/log.h"
#include "model/graph/graph_profile.h"
#include "model/rows/graph_rows.h"
#include "probe/bare_names.h"
#include "view/text/graph_text.h"

namespace sonde {
namespace {

constexpr const char* kGraphExamples = R"(  sonde graph vfs_write -- ./app
  sonde graph vfs_write --args -l 'vfs_*,ext4_*' -- ./app
  sonde graph user:parse_config --args -- ./app
  sonde graph user:save --kernel --min-time 20us --first 1 -- ./app
  sonde graph do_sys_openat2 --summary --depth 4 -p 1234 --duration 5
)";

struct GraphOptions {
  ScopeOptions scope;
  ProfileOutput output;
  std::vector<std::string> only, never;
  std::optional<std::string> least_time;
  std::optional<uint64_t> depth, first, buffer;
  std::optional<double> duration;
  bool values = false;
  bool into_kernel = false;
  bool interrupts = false;
  bool summary = false;

  void add_to(Options& options) {
    options.flag("--args", values, "Show arguments and results");
    options.count("--depth", depth, 1, 1000, "Show N levels, of which the function is the first");
    options.text("--min-time", "TIME", least_time, "Only the calls that take this long, as in 50us");
    options.count("--first", first, 1, UINT32_MAX, "Stop tracing after N calls of the function");
    options.texts("-l,--only", "FUNCTIONS", only, "Beneath it, only these");
    options.texts("-n,--never", "FUNCTIONS", never, "Never these");
    options.flag("--kernel", into_kernel, "Follow a program's system calls into the kernel");
    options.flag("--interrupts", interrupts, "Show what interrupts the target too");
    options.flag("--summary", summary, "Merge all calls into one tree, with counts, total and self time");
    scope.add_options(options);
    options.seconds("--duration", duration, "Stop after this long, and send SIGTERM to the command");
    options.count("--buffer", buffer, 1, 1024, "Hold N MiB of calls that are not yet written");
    options.text("-o,--output", "FILE", output.path,
                 "Write to FILE (.jsonl, .pftrace, .parquet, or else text; merged as .html or .svg; a "
                 "summary also as .json, .csv, .folded or .pb.gz)");
    options.choice("--format", "FORMAT", all_format_names(), output.format_name, "Override the extension");
    add_host_option(options, output.host);
    options.refuse("-e,-g", "the function is the first word: sonde graph FUNCTION -- COMMAND");
    options.refuse("--filter,--cgroup", "sonde graph has no such option");
  }
};

Result<std::vector<Probe>> parse_functions(const std::vector<std::string>& lists) {
  std::vector<Probe> all;
  for (const std::string& list : lists) {
    for (Probe& probe : TRY(parse_probes(list))) {
      // ftrace knows a system call without arguments as __do_sys_NAME, and the others by the port's prefix.
      if (probe.kind == ProbeKind::syscall) probe = TRY(parse_probes("kernel:__*_sys_" + probe.name)).front();
      if (probe.on_return || !probe.modifiers.empty() ||
          (probe.kind != ProbeKind::bare && probe.kind != ProbeKind::kernel && probe.kind != ProbeKind::user))
        return error("{} is no function, so nothing runs beneath it", probe.text);
      all.push_back(std::move(probe));
    }
  }
  return all;
}

Result<GraphRequest> make_request(GraphOptions& given, const std::string& roots,
                                  const std::vector<std::string>& command) {
  if (command.empty() && !given.scope.is_given())
    return error("no command; try: sonde graph {} -- ls -l, or -p PID", printable(roots));
  ProfileOutput& output = given.output;
  const std::vector<std::string> formats = with_row_formats({"text", "jsonl", "svg"});
  if (!given.summary && !output.format_name)
    output.format_name =
        TRY(format_by_extension(output.path.value_or(""), formats, "a graph, without --summary,"));
  const std::string format = output.format_name.value_or("");
  if (!given.summary && std::ranges::count(formats, format) == 0)
    return error("{} output needs --summary", format);
  if (given.summary || format == "html" || format == "svg") {
    if (given.values)
      return error("{} shows no single call, so --args does not apply",
                   given.summary ? "--summary" : format + " output");
    given.summary = true;
    TRY(output.check_options());
    output.show_paths();
  } else {
    TRY(check_host_option(output.host, format, output.path));
  }
  GraphRequest request;
  request.scope = TRY(given.scope.scope(!command.empty(), false));
  request.roots = TRY(parse_functions({roots}));
  request.only = TRY(parse_functions(given.only));
  request.never = TRY(parse_functions(given.never));
  const std::string least_time = given.least_time.value_or("0s");
  const std::optional<double> least_ns = parse_time(least_time);
  if (!least_ns) return error("--min-time needs a number and one of ns, us, ms and s, not '{}'", least_time);
  request.limits = {given.depth.value_or(UINT64_MAX), given.first.value_or(UINT64_MAX),
                    static_cast<int64_t>(*least_ns), given.interrupts};
  request.engine = given.scope.engine();
  request.with_values = given.values;
  request.into_kernel = given.into_kernel;
  request.buffer_megabytes = given.buffer;
  TRY(given.scope.set_command(request.launch, command));
  request.launch.keep_output = output.uses_standard_output() || command.empty();
  if (given.duration) request.duration = Seconds{*given.duration};
  return request;
}

// A name alone in -l or -n is a function of the root's kind and object.
Result<void> resolve(GraphRequest& request, RunningKernel& kernel) {
  for (Probe& probe : request.roots) {
    if (probe.kind != ProbeKind::bare) continue;
    const std::string typed = probe.text;
    probe = TRY(resolve_function_name(probe, kernel, request.scope, request.launch.path));
    tell_user(fmt::format("Note: taking {} for {}", typed, probe.text));
  }
  const Probe& root = request.roots.front();
  const bool in_kernel = root.kind == ProbeKind::kernel;
  if (std::ranges::any_of(request.roots, [&](const Probe& probe) { return probe.kind != root.kind; }))
    return usage_error("a graph begins either in the kernel or in a program");
  if (in_kernel && (request.into_kernel || request.engine != EngineChoice::automatic))
    return usage_error("--kernel and --engine are for a program's function, and {} is the kernel's",
                       root.name);
  if (!in_kernel && !request.into_kernel && request.limits.has_interrupts)
    return usage_error("--interrupts needs --kernel");
  for (std::vector<Probe>* probes : {&request.only, &request.never}) {
    for (Probe& probe : *probes) {
      if (probe.kind == ProbeKind::bare) {
        probe.kind = root.kind;
        probe.object = root.object;
      }
      for (const Probe& each : request.roots) {
        if (probes == &request.never && probe.kind == each.kind && glob_matches(probe.name, each.name))
          return usage_error("-n {} would leave out {} itself", probe.text, each.name);
      }
      if (probe.kind != root.kind && !request.into_kernel)
        return usage_error(fmt::runtime(in_kernel ? "{} cannot run beneath a function of the kernel's"
                                                  : "{} needs --kernel"),
                           probe.text);
    }
  }
  return {};
}

Result<LiveOutput> open_calls(const GraphOptions& given, int stream) {
  constexpr unsigned kMode = 0600;
  const ProfileOutput& output = given.output;
  const std::string format = output.format_name.value_or("");
  if (!given.summary && is_row_format(format))
    return LiveOutput::of_rows({format, output.path, output.host, "", true, kMode, stream});
  if (!given.summary && output.path && !output.uses_standard_output())
    return LiveOutput::of_lines(create_stream_file(*output.path, kMode, OldContents::replace));
  return LiveOutput::of_lines(stream_sink(stream));
}

std::unique_ptr<GraphSink> make_graph_sink(const GraphOptions& given, LiveOutput& out) {
  if (out.rows() != nullptr) return std::make_unique<GraphRows>(*out.rows());
  return given.output.format_name == "jsonl" ? graph_json_lines(out.lines()) : graph_text(out.lines());
}

Result<int> graph(GraphOptions& given, GraphRequest& request) {
  RunningKernel kernel;
  TRY(resolve(request, kernel));
  ProfileOutput& output = given.output;
  const int stream = request.launch.keep_output ? STDOUT_FILENO : STDERR_FILENO;
  if (given.summary) TRY(output.open(stream));
  LiveOutput out = TRY(open_calls(given, stream));
  GraphProfile totals{false};
  const std::unique_ptr<GraphSink> lines = make_graph_sink(given, out);
  StopSignals signals = TRY(StopSignals::install());
  TraceRun run = TRY(run_graph(request, given.summary ? totals : *lines, out.lines(), kernel, signals));
  const bool has_reader = !out.lines().failed();
  const bool writes = is_worth_writing(run.has_match, output.path);
  Result<void> written = writes ? out.finish(run.facts, request.launch.arguments) : Result<void>{};
  if (writes && given.summary) {
    Profile profile = totals.take();
    describe_this_machine(profile.run);
    profile.run.command = request.launch.arguments;
    profile.run.elapsed_ns = run.facts.elapsed_ns;
    profile.run.losses.add(std::exchange(run.facts.losses, {}));
    profile.run.notes = std::exchange(run.facts.notes, {});
    profile.run.hooked_functions = run.facts.hooked_functions;
    profile.run.skipped = std::exchange(run.facts.skipped, {});
    written = output.write(profile, ProfileOutput::Paging::never);
  }
  if (has_reader) tell_shortfalls(run.facts, run.errors);
  const bool has_failed = status_of(written) != 0 || (has_reader && !run.errors.empty());
  return status_after(run.ending, signals, has_failed ? kFailure : 0);
}

}  // namespace

int graph_command(Arguments arguments) {
  GraphOptions given;
  const ProbeFirst command{"graph", "FUNCTION",
                           "Show the calls that run beneath a function, and how long each takes.",
                           kGraphExamples, "vfs_write"};
  return with_probe_first(
      command, [&](Options& options) { given.add_to(options); }, arguments,
      [&](const std::string& roots, const std::vector<std::string>& words) {
        Result<GraphRequest> request = make_request(given, roots, words);
        if (!request) return fail(request.error(), kUsageError);
        return with_command(request->launch, [&] { return graph(given, *request); });
      });
}

}  // namespace sonde
