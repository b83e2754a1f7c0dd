#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <sys/stat.h>

#include "base/text.h"
#include "capture/ftrace/ftrace_run.h"
#include "cli/commands.h"
#include "cli/options/scope_options.h"
#include "cli/output/destination.h"
#include "format/tracedat/writer.h"
#include "kernel/cpus.h"
#include "probe/events.h"
#include "target/process.h"
#include "view/text/remarks.h"

namespace sonde {
namespace {

constexpr const char* kFtraceExamples = R"(  sonde ftrace -p function_graph -g vfs_write ./app
  sonde ftrace -p function -O func-args cat /etc/passwd
  sonde ftrace -e syscalls:sys_enter_write -e sched --btf -F ./app
  sonde ftrace -e sched_switch -f 'prev_state == 2' -e irq -v -e softirq_raise --duration 5
)";

struct FtraceOptions {
  std::vector<Options::Given> events;
  std::vector<std::string> roots, only, never, options, threads;
  std::optional<std::string> tracer, clock, mask, output, version, compression;
  std::optional<uint64_t> buffer_kb, depth;
  std::optional<double> duration;
  UserOption user;
  bool follows_command = false;
  bool children = false;
  bool stacks = false;
  bool types = false;
  bool quiet = false;

  void add_to(Options& all) {
    all.choice("-p,--tracer", "TRACER", {"function", "function_graph", "nop"}, tracer, "The tracer");
    all.in_order("-e,--event", "PROBE", events, "A tracepoint, a subsystem, syscall:NAME, or all");
    all.in_order("-f,--filter", "EXPR", events, "Of the -e before it, only the events that pass");
    all.flag_in_order("-v,--invert", events, "Leave out the events of each later -e");
    all.texts("-g", "FUNCTIONS", roots, "Graph only these and what they call");
    all.texts("-l", "FUNCTIONS", only, "Trace only these");
    all.texts("-n", "FUNCTIONS", never, "Never trace these; in a graph, nor what they call");
    all.count("--max-graph-depth", depth, 0, 1000, "Graph N levels");
    all.texts("-O", "OPTION", options, "Set one of ftrace's options, or with 'no' before it, clear it");
    all.flag("-F", follows_command, "Trace only the command");
    all.texts("-P,--pid", "TIDS", threads, "Trace only these threads");
    all.flag("-c", children, "With -F or -P, their new threads and children too");
    user.add_to(all);
    all.flag("-T", stacks, "The kernel's stack with each event");
    all.count("-b", buffer_kb, 1, uint64_t{1} << 32, "Each CPU's buffer in KB (8192)");
    all.text("-C", "CLOCK", clock, "One of `sonde list clock`");
    all.text("-M", "MASK", mask, "Only the CPUs of this hexadecimal mask");
    all.flag("--btf", types, "Store the types of the kernel and its modules");
    all.text("-o,--output", "FILE", output, "Write to FILE (trace.dat)");
    all.choice("--file-version", "N", {"6", "7"}, version, "By default, 7");
    all.choice("--compression", "METHOD", {"zstd", "zlib", "none", "any"}, compression, "By default, zstd");
    all.seconds("--duration", duration, "Stop after this long, and send SIGTERM to the command");
    all.flag("-q,--quiet", quiet, "No summary");
    all.refuse("-B,-k", "sonde records in an instance of its own, which it removes");
    all.refuse("-R", "sonde sets no triggers");
    all.refuse("-a", "the whole system is traced unless -F or -P is given");
    all.refuse("--func-stack", "give -O func_stack_trace, with -l");
    all.refuse("-N,-A,-V,-t,-s,-r,-m,-i,-d,-D,-S,-H,-G,--date,--profile,--poll,--tsc2nsec,--module,--stderr",
               "sonde ftrace has no such option");
  }

  bool has_option(std::string_view name) const { return std::ranges::count(options, name) > 0; }
};

std::vector<std::string> patterns_in(const std::vector<std::string>& lists) {
  std::vector<std::string> patterns;
  for (const std::string& list : lists) {
    for (const std::string_view pattern : split(list, ',')) patterns.emplace_back(pattern);
  }
  return patterns;
}

Result<std::vector<int>> cpus_of_mask(const std::string& mask) {
  std::vector<int> cpus = TRY(online_cpus());
  if (mask == "-1") return cpus;
  const std::string digits = absl::StrReplaceAll(absl::StripPrefix(mask, "0x"), {{",", ""}});
  if (digits.empty() || !std::ranges::all_of(digits, absl::ascii_isxdigit))
    return error("-M needs a hexadecimal mask, such as 3 for CPUs 0 and 1, not '{}'", printable(mask));
  std::erase_if(cpus, [&](int cpu) {
    const auto place = static_cast<size_t>(cpu / 4);
    return place >= digits.size() ||
           (parse_number(digits.substr(digits.size() - 1 - place, 1), 16).value_or(0) >> cpu % 4 & 1) == 0;
  });
  if (cpus.empty()) return error("-M {} has none of the CPUs that are online", mask);
  return cpus;
}

Result<void> check_combinations(const FtraceOptions& given, bool has_command) {
  const std::string tracer = given.tracer.value_or("nop");
  if (tracer == "nop" && given.events.empty())
    return error("nothing to record; give -e EVENT, or -p function or function_graph");
  if (tracer != ftrace::kGraphTracer && (!given.roots.empty() || given.depth))
    return error("{} needs -p function_graph", given.depth ? "--max-graph-depth" : "-g");
  if (tracer == "nop" && (!given.only.empty() || !given.never.empty()))
    return error("-l and -n need -p function or function_graph");
  if (given.follows_command && !has_command) return error("-F needs a command to run");
  if (given.children && !given.follows_command && given.threads.empty()) return error("-c needs -F or -P");
  if (given.stacks && given.events.empty())
    return error(
        "-T adds stacks to events, and there is no -e; for functions, give -O func_stack_trace with -l");
  if (given.has_option("func_stack_trace") && given.only.empty())
    return error("a stack for every function would bring the machine to a halt; choose some with -l");
  if (given.has_option("event-fork") || given.has_option("function-fork"))
    return error("to follow children, give -c");
  if (given.version == "6" && given.types) return error("version 6 has no place for --btf");
  if (given.version == "6" && given.compression.value_or("none") != "none")
    return error("version 6 cannot be compressed");
  TRY(check_name_of_recording(given.output, "trace.dat"));
  struct stat status {};
  if (given.output == "-" ||
      (::stat(given.output.value_or("trace.dat").c_str(), &status) == 0 && !S_ISREG(status.st_mode)))
    return error("a trace.dat must be a regular file, and {} is not", given.output.value_or("trace.dat"));
  return {};
}

Result<FtraceRequest> make_request(const FtraceOptions& given, const std::vector<std::string>& command) {
  TRY(check_combinations(given, !command.empty()));
  FtraceRequest request;
  ftrace::Settings& settings = request.settings;
  settings.tracer = given.tracer.value_or("nop");
  settings.graph_roots = patterns_in(given.roots);
  settings.only = patterns_in(given.only);
  // A graph begins only at a function that is traced.
  if (!settings.only.empty())
    settings.only.insert(settings.only.end(), settings.graph_roots.begin(), settings.graph_roots.end());
  if (settings.tracer == ftrace::kGraphTracer) {
    settings.graph_pruned = patterns_in(given.never);
  } else {
    settings.never = patterns_in(given.never);
  }
  if (given.depth.value_or(0) != 0) settings.graph_depth = given.depth;
  settings.options = given.options;
  if (given.stacks) settings.options.emplace_back("stacktrace");
  settings.buffer_kb = given.buffer_kb;
  settings.clock = given.clock;
  if (given.mask) settings.cpus = TRY(cpus_of_mask(*given.mask));
  settings.follows_children = given.children;
  for (const std::string& word : patterns_in(given.threads)) {
    const uint64_t id = parse_number(word).value_or(0);
    if (id == 0 || id > INT32_MAX) return error("-P needs the ids of threads, not '{}'", printable(word));
    request.threads.push_back(TRY(find_thread(static_cast<pid_t>(id))).id);
  }
  request.follows_command = given.follows_command;
  const bool has_values = given.has_option("func-args") || given.has_option("funcgraph-args") ||
                          given.has_option("funcgraph-retval");
  request.keeps_types = given.types || (has_values && given.version != "6");
  TRY(given.user.set_command(request.launch, command));
  if (given.duration) request.duration = Seconds{*given.duration};
  return request;
}

Result<std::vector<Tracepoint>> tracepoints_of(const Probe& probe, RunningKernel& kernel) {
  if (probe.kind == ProbeKind::tracepoint) return match_tracepoints(kernel, probe.scope, probe.name);
  if (probe.kind == ProbeKind::bare) {
    TRY(kernel.tracepoints());
    std::vector<Tracepoint> found = tracepoints_called(kernel, probe.name == "all" ? "*" : probe.name);
    if (!found.empty()) return found;
    if (!match_syscalls(probe.name)) return match_tracepoints(kernel, "*", probe.name);
  } else if (probe.kind != ProbeKind::syscall) {
    return usage_error(
        "{} is no tracepoint; -l names functions, and `sonde probe --add` makes an event of one", probe.text);
  }
  std::vector<Tracepoint> found;
  for (const Syscall* call : TRY(match_syscalls(probe.name))) {
    for (const bool on_return : {false, true}) {
      const Tracepoint tracepoint = tracepoint_of(*call, on_return);
      if ((on_return || !probe.on_return) && TRY(kernel.tracefs())->has(event_file(tracepoint, "id")))
        found.push_back(tracepoint);
    }
  }
  return found;
}

Result<void> add_events(const std::vector<Options::Given>& given, RunningKernel& kernel,
                        ftrace::Settings& settings) {
  std::map<std::string, ftrace::Settings::Event> chosen;
  std::vector<Tracepoint> latest;
  bool is_inverted = false;
  bool has_marks = false;
  for (const auto& [option, value] : given) {
    is_inverted |= option == "--invert";
    if (option == "--filter") {
      if (latest.empty() || is_inverted) return usage_error("-f needs an -e before it, and cannot follow -v");
      for (const Tracepoint& tracepoint : latest) TRY(add_filter(chosen[tracepoint.text()].filter, value));
    }
    if (option != "--event") continue;
    latest.clear();
    // trace-cmd takes a slash for the colon too.
    const bool is_path = std::ranges::count(value, '/') == 1;
    for (const Probe& probe : TRY(parse_probes(is_path ? absl::StrReplaceAll(value, {{"/", ":"}}) : value))) {
      if (probe.name == "print" && !is_inverted) has_marks = true;
      for (const Tracepoint& tracepoint : TRY(tracepoints_of(probe, kernel))) {
        if (tracepoint.system != "ftrace") latest.push_back(tracepoint);
      }
    }
    for (const Tracepoint& tracepoint : latest) {
      if (is_inverted) {
        chosen.erase(tracepoint.text());
      } else {
        chosen[tracepoint.text()].tracepoint = tracepoint;
      }
    }
  }
  if (chosen.empty() && !given.empty() && !has_marks) return error("no event is left to record");
  if (has_marks && !TRY(kernel.tracefs())->has("options/copy_trace_marker"))
    return error(
        "before Linux 6.16, what is written to trace_marker reaches only the top-level buffer, which sonde "
        "leaves alone; save that buffer's `trace` file, which `sonde report` reads");
  if (has_marks) settings.options.emplace_back("copy_trace_marker");
  for (auto& [text, event] : chosen) settings.events.push_back(std::move(event));
  return {};
}

Result<int> record(const FtraceOptions& given, FtraceRequest& request) {
  RunningKernel kernel;
  TRY(add_events(given.events, kernel, request.settings));
  const std::string path = given.output.value_or("trace.dat");
  const std::string method = given.compression.value_or(given.version == "6" ? "none" : "zstd");
  trace_dat::Writer writer{{path, given.version == "6" ? 6 : 7,
                            trace_dat::compression_named(method).value_or(trace_dat::Compression::zstd)}};
  StopSignals signals = TRY(StopSignals::install());
  if (request.launch.path.empty() && !given.duration && !given.quiet)
    request.when_ready = [] { tell_user("recording; Ctrl-C ends it"); };
  FtraceRun run = TRY(run_ftrace(request, writer, kernel, signals));
  for (const Remark& caveat : caveats(run.losses, run.notes)) tell_user(caveat.text);
  for (const std::string& failure : run.errors) tell_user(failure);
  if (!given.quiet && run.errors.empty())
    tell_user(fmt::format("wrote {} to {} ({:.3f} MB)", counted(run.events, "event"), path,
                          static_cast<double>(writer.size()) / 1e6));
  return status_after(run.ending, signals, run.errors.empty() ? 0 : kFailure);
}

}  // namespace

int ftrace_command(Arguments arguments) {
  Options options{"ftrace", "[OPTIONS] [[--] COMMAND [ARGUMENTS]]",
                  "Record the kernel's events and functions into a trace.dat file.", kFtraceExamples,
                  Options::Words::command};
  FtraceOptions given;
  given.add_to(options);
  return with_words(options, arguments, [&](const std::vector<std::string>& command) {
    Result<FtraceRequest> request = make_request(given, command);
    if (!request) return fail(request.error(), kUsageError);
    return with_command(request->launch, [&] { return record(given, *request); });
  });
}

}  // namespace sonde
