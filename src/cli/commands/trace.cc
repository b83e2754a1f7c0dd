#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <filesystem>

#include "base/files/output_file.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options/scope_options.h"
#include "cli/options/trace_probes.h"
#include "cli/output/destination.h"
#include "cli/output/row_output.h"
#include "format/json/events.h"
#include "model/rows/event_rows.h"
#include "view/text/remarks.h"
#include "view/text/trace_text.h"

namespace sonde {
namespace {

constexpr const char* kTraceExamples = R"(  sonde trace -- ls -l
  sonde trace -yy -e write,sendto -- iperf3 -c localhost -t 1
  sonde trace -Z -e trace=%file -p 1234
  sonde trace -e 'kernel:vfs_*' --filter 'count > 4096' -p 1234
  sonde trace -e vfs_write --show 'file->f_path.dentry->d_name.name' -- ./app
  sonde trace -e sched:sched_switch -e user:libc:getenv -o events.jsonl -- ./app
)";

constexpr unsigned kMode = 0600;
constexpr uint64_t kLongestBuffer = 1 << 20;
constexpr uint64_t kUsualRingMegabytes = 16;

std::vector<std::string> trace_formats() { return format_names(OutputFormat::kEvents); }

struct TraceOptions {
  TraceProbes probes;
  ScopeOptions scope;
  std::vector<std::string> cgroups;
  std::vector<std::string> paths;
  std::optional<std::string> output;
  std::optional<std::string> format;
  std::optional<std::string> host;
  std::optional<uint64_t> string_limit;
  std::optional<uint64_t> ring_megabytes;
  std::optional<double> duration;
  size_t follow = 0;
  size_t time_detail = 0;
  size_t descriptor_detail = 0;
  size_t quiet = 0;
  bool no_follow = false;
  bool appends = false;
  bool summary = false;
  bool durations = false;
  bool succeeded = false;
  bool failed = false;
  bool ptrace = false;
  bool stacks = false;

  void add_to(Options& options) {
    probes.add_options(options);
    scope.add_options(options, ScopeOptions::Letters::strace);
    options.texts("--cgroup", "NAME", cgroups, "All that runs in this cgroup");
    options.times("-f,--follow-forks", follow, "Trace new threads and children too, as is the default");
    options.flag("--no-inherit,--no-follow", no_follow, "Leave them out");
    options.flag("-z,--successful-only", succeeded, "Of system calls, only those that succeed");
    options.flag("-Z,--failed-only", failed, "Only those that fail");
    options.texts("-P,--trace-path", "PATH", paths, "Only those that name this path, or a descriptor of it");
    options.count("-s,--string-limit", string_limit, 0, kLongestBuffer,
                  "Show N bytes of a buffer (32) or of a function's string (128)");
    options.times("-t", time_detail, "The time of day; -tt adds microseconds, and -ttt counts from 1970");
    options.flag("-T,--syscall-times", durations, "The time spent in each system call");
    options.times("-y", descriptor_detail,
                  "Each descriptor's path; -yy adds sockets' ends and devices' numbers");
    options.flag("-k,--stack-trace", stacks, "The call stack of each event");
    options.times("-q", quiet, "No note about ptrace; -qq leaves out exits too");
    options.flag("-c,--summary-only", summary, "Only a table of calls, errors and time");
    options.text("-o,--output", "FILE", output,
                 "Write to FILE (.jsonl, .html, .pftrace, .parquet, or else text)");
    options.flag("-A,--append,--output-append-mode", appends, "Add to that file");
    options.choice("--format", "FORMAT", trace_formats(), format, "Override the extension");
    add_host_option(options, host);
    options.seconds("--duration", duration, "Stop after this long, and send SIGTERM to the command");
    options.count("--buffer", ring_megabytes, 1, 1024, "Hold N MiB of events that are not yet written (16)");
    options.flag("--ptrace", ptrace, "Stop the target at each system call even as root, which loses none");
    options.refuse("-C,--summary", "give -c for the table; CPUs are --cpu");
    options.refuse("-w,--summary-wall-clock", "the times of -c are always by the wall clock");
    options.refuse("-v,--no-abbrev,-x,-X,-i,-n,-r,-Y,-S,-U,-O", "sonde has no such layout");
    options.refuse("-E,--env", "run the command through env");
    options.refuse("-b,-D,-I,-d,-F,--seccomp-bpf", "sonde chooses how to trace by itself");
  }

  bool is_text() const { return format == "text"; }
  bool has_rows() const { return is_row_format(format.value_or("")); }
  RowRequest rows(const Launch& launch) const {
    return {format.value_or(""),
            output,
            host,
            "",
            true,
            kMode,
            launch.keep_output ? STDOUT_FILENO : STDERR_FILENO};
  }
  bool has_file() const { return output && *output != "-"; }
};

Result<void> check_combinations(const TraceOptions& given, bool has_command) {
  if (!has_command && given.cgroups.empty() && !given.scope.is_given())
    return error("no command to trace; try: sonde trace -- ls -l, or -p PID");
  if (given.cgroups.size() > 1) return error("a trace takes one --cgroup");
  if (given.follow > 1)
    return error("-ff is not supported: every line of the one file begins with its thread's id");
  if (given.follow > 0 && given.no_follow) return error("give only one of -f and --no-follow");
  if (given.succeeded && given.failed) return error("give only one of -z and -Z");
  if (given.appends && !given.has_file()) return error("-A needs -o FILE");
  if (given.output && given.output->find_first_of("|!") == 0)
    return error("-o does not run commands; give -o - and use a pipe");
  if (given.summary && !given.is_text())
    return error("-c is only text; `sonde profile -e 'syscall:*'` has more formats");
  if (given.summary && (given.time_detail > 0 || given.durations || given.descriptor_detail > 0 ||
                        given.string_limit || given.stacks || given.probes.has_shows()))
    return error("-c prints no events, so -t, -T, -y, -s, -k and --show do not apply");
  if (given.has_rows() && given.appends)
    return error("-A adds only to text and .jsonl; a Parquet dataset grows by itself");
  if (given.format == "html" &&
      (given.descriptor_detail > 0 || given.string_limit || given.stacks || given.probes.has_shows()))
    return error(
        "a page only counts the events, so -y, -s, -k and --show do not apply; .pftrace and .parquet hold "
        "them");
  TRY(check_host_option(given.host, given.format.value_or(""), given.output));
  if (given.stacks && given.ptrace)
    return error("-k takes the stacks of system calls only through BPF, and not with --ptrace");
  return {};
}

// A descriptor is known by its file's true path.
std::set<std::string> spellings_of(const std::vector<std::string>& paths) {
  std::set<std::string> all{paths.begin(), paths.end()};
  for (const std::string& path : paths) {
    std::error_code ignored;
    all.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored));
  }
  all.erase("");
  return all;
}

// Whether what is written there can be seen, which is not so for /dev/null.
bool is_kept(int output) {
  struct stat status {};
  return ::isatty(output) != 0 || (::fstat(output, &status) == 0 && !S_ISCHR(status.st_mode));
}

Result<TraceRequest> make_request(TraceOptions& given, const std::vector<std::string>& command) {
  if (!given.format)
    given.format = TRY(format_by_extension(given.output.value_or(""), trace_formats(), "a trace"));
  TRY(check_combinations(given, !command.empty()));
  if (std::ranges::count(given.paths, "") > 0) return error("-P needs a path");
  TraceRequest request;
  EventOptions& events = request.events;
  TRY(given.probes.parse(events));
  if (given.succeeded || given.failed)
    events.status = given.failed ? EventOptions::Status::failed : EventOptions::Status::succeeded;
  events.paths = spellings_of(given.paths);
  events.print = {static_cast<uint32_t>(given.string_limit.value_or(events.print.buffer_limit)),
                  static_cast<int>(given.descriptor_detail)};
  events.values = !given.summary || !given.paths.empty();
  events.keeps_types = !given.is_text();
  events.thread_ends = given.quiet < 2;

  CallRequest& calls = request.calls;
  calls.scope = TRY(given.scope.scope(!command.empty(), !given.cgroups.empty()));
  if (!given.cgroups.empty()) calls.scope.cgroup = given.cgroups.front();
  calls.scope.inherits = !given.no_follow;
  const bool is_system_wide = !calls.scope.cpus.empty();
  if (is_system_wide && (given.ptrace || given.no_follow))
    return error("{} applies only to a command or -p", given.ptrace ? "--ptrace" : "--no-follow");
  calls.engine = given.scope.engine();
  calls.calibrate = false;
  ir::RecordOptions& records = calls.tracing.emplace();
  records.buffer_limit = events.print.buffer_limit;
  records.text_limit = static_cast<uint32_t>(given.string_limit.value_or(records.text_limit));
  records.values = events.values;
  records.descriptors = given.descriptor_detail > 0 || !given.paths.empty();
  records.names = !given.is_text() || (is_system_wide && !given.summary);
  // The largest record must fit several times.
  calls.ring_bytes = std::bit_ceil(
      std::max(given.ring_megabytes.value_or(kUsualRingMegabytes * (given.stacks ? 4 : 1)) << 20,
               uint64_t{16} * records.buffer_limit));

  request.wants_ptrace = given.ptrace;
  request.has_stacks = given.stacks;
  TRY(given.scope.set_command(request.launch, command));
  request.launch.keep_output = given.output == "-" || command.empty();
  request.shares_output = !given.has_file() && !given.summary && !given.has_rows() &&
                          is_kept(request.launch.keep_output ? STDOUT_FILENO : STDERR_FILENO);
  if (given.duration) request.duration = Seconds{*given.duration};
  return request;
}

// Checks that the trace has one type of event, as far as can be told before the run, and leaves out signals
// and exits.
Result<void> keep_to_one_type(TraceRequest& request) {
  const std::vector<Probe>& probes = request.syscalls.empty() ? request.calls.include : request.syscalls;
  if (request.syscalls.size() + request.calls.include.size() != 1 || has_wildcard(probes.front().name) ||
      probes.front().name.starts_with('%'))
    return usage_error(
        "a Parquet file holds one type of event, which -e must name; -o FOLDER --format parquet writes any "
        "number");
  request.events.signals = 0;
  request.events.thread_ends = false;
  return {};
}

Result<void> resolve(const TraceOptions& given, TraceRequest& request, RunningKernel& kernel) {
  TRY(given.probes.resolve(request, kernel));
  if (given.format == "parquet" && !given.rows(request.launch).is_dataset()) TRY(keep_to_one_type(request));
  const EventOptions& events = request.events;
  if (!request.has_syscalls && (events.status != EventOptions::Status::any || !events.paths.empty() ||
                                given.descriptor_detail > 0 || given.ptrace))
    return usage_error(
        "-z, -Z, -P, -y and --ptrace apply to system calls, and none is traced; --filter takes retval and "
        "arguments");
  if (std::optional<ir::RecordOptions>& records = request.calls.tracing)
    records->times = given.time_detail > 0 || given.durations || given.summary || !given.is_text() ||
                     given.stacks || !request.calls.include.empty();
  return {};
}

Result<std::unique_ptr<Sink>> open_output(const TraceOptions& given, const Launch& launch) {
  if (given.has_file())
    return create_stream_file(given.output.value_or(""), kMode,
                              given.appends ? OldContents::keep : OldContents::replace);
  return stream_sink(launch.keep_output ? STDOUT_FILENO : STDERR_FILENO);
}

std::unique_ptr<EventSink> make_sink(const TraceOptions& given, const Scope& scope, Sink& out,
                                     RowSink* rows) {
  const int64_t unix_offset = nanoseconds_of(std::chrono::system_clock::now()) - Clock::now_ns();
  if (rows != nullptr)
    return std::make_unique<EventRows>(*rows, unix_offset,
                                       EventRows::Extras{given.descriptor_detail > 0, given.stacks});
  if (given.summary) return trace_summary(out);
  if (!given.is_text()) return trace_json_lines(out, unix_offset);
  size_t threads = scope.cpus.empty() ? scope.threads.size() : SIZE_MAX;
  for (const pid_t pid : scope.processes) threads += threads_of(pid).size();
  if (scope.takes_descendants) threads += present_descendants(scope).size();
  using Ids = TraceLayout::Ids;
  Ids ids = threads > 1 ? Ids::bracketed : Ids::once_several;
  if (given.has_file() && (scope.inherits || threads > 1)) ids = Ids::first_column;
  return trace_text(out, {ids, !scope.cpus.empty(), given.time_detail, given.durations, unix_offset});
}

Result<int> trace(const TraceOptions& given, TraceRequest& request) {
  RunningKernel kernel;
  TRY(resolve(given, request, kernel));
  LiveOutput out = TRY(given.has_rows() ? LiveOutput::of_rows(given.rows(request.launch))
                                        : LiveOutput::of_lines(open_output(given, request.launch)));
  const std::unique_ptr<EventSink> sink = make_sink(given, request.calls.scope, out.lines(), out.rows());
  StopSignals signals = TRY(StopSignals::install());
  TraceRun run = TRY(run_trace(request, *sink, out.lines(), kernel, signals, [&](std::string_view note) {
    if (given.quiet == 0) tell_user(note);
  }));
  // Whatever has become of the output, the command goes on untraced to its own end.
  const bool has_reader = !out.lines().failed();
  const int status = is_worth_writing(run.has_match, given.output)
                         ? status_of(out.finish(run.facts, request.launch.arguments))
                         : 0;
  if (has_reader) tell_shortfalls(run.facts, run.errors);
  const int own_status = status != 0 || (has_reader && !run.errors.empty()) ? kFailure : 0;
  return status_after(run.ending, signals, own_status, !request.has_syscalls || given.summary);
}

}  // namespace

int trace_command(Arguments arguments) {
  Options options{"trace", "[OPTIONS] [[--] COMMAND [ARGUMENTS]]",
                  "Print system calls, functions and events as they happen, with their arguments.",
                  kTraceExamples, Options::Words::command};
  TraceOptions given;
  given.add_to(options);
  return with_words(options, arguments, [&](const std::vector<std::string>& command) {
    Result<TraceRequest> request = make_request(given, command);
    if (!request) return fail(request.error(), kUsageError);
    return with_command(request->launch, [&] { return trace(given, *request); });
  });
}

}  // namespace sonde
