#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "capture/named/named_places.h"
#include "capture/samples/record_run.h"
#include "cli/commands.h"
#include "cli/options/scope_options.h"
#include "cli/output/destination.h"
#include "format/perf/writer.h"
#include "ir/filter/kernel_filter.h"
#include "port/machine.h"
#include "probe/bare_names.h"
#include "probe/events.h"
#include "view/text/remarks.h"

namespace sonde {
namespace {

using Chains = SamplingOptions::Chains;

constexpr const char* kRecordExamples = R"(  sonde record -g -- ./app
  sonde record --call-graph fp -F 999 -p 1234 --duration 10
  sonde record -e sched:sched_switch -g -a sleep 1
  sonde record -e user:libc:malloc --filter 'arg1 > 4096' -g -z -- ./app
)";

struct RecordOptions {
  std::vector<Options::Given> events;
  ScopeOptions scope;
  std::optional<std::string> chains, frequency, pages, output, cgroup;
  std::optional<uint64_t> period, level;
  std::optional<double> duration;
  bool with_chains = false;
  bool raw = false;
  bool compresses = false;
  bool forces = false;
  bool no_inherit = false;
  bool keeps_no_copies = false;
  bool quiet = false;

  void add_to(Options& options) {
    options.in_order("-e,--event", "PROBE", events, "Sample these; by default, cycles, or else cpu-clock");
    options.in_order("--filter", "EXPR", events, "Of the -e before it, only the events that pass");
    options.flag("-g", with_chains, "With whole call stacks, with or without frame pointers");
    options.text(
        "--call-graph", "MODE", chains,
        "fp, which the kernel follows; dwarf, which is -g; or dwarf,BYTES for only so much of each stack");
    options.text("-F,--freq", "HZ", frequency, "Samples a second (4000), or max");
    options.count("-c,--count", period, 1, INT64_MAX, "One sample for each N events");
    scope.add_options(options);
    options.text("-G,--cgroup", "NAME", cgroup, "All that runs in this cgroup");
    options.flag("-i,--no-follow,--no-inherit", no_inherit, "Leave out new threads and children");
    options.text("-m,--mmap-pages", "SIZE", pages, "Each CPU's ring, in pages or as in 16M");
    options.flag("-R,--raw-samples", raw, "Keep each event's raw record, as tracepoints always do");
    options.flag("-z", compresses, "Compress with zstd");
    options.count("--compression-level", level, 1, 22, "The same, at this level (1)");
    options.text("-o,--output", "FILE", output, "Write to FILE (perf.data); - is standard output");
    options.seconds("--duration", duration, "Stop after this long, and send SIGTERM to the command");
    options.flag("-N,--no-buildid-cache", keeps_no_copies,
                 "Keep no copies of the sampled programs in ~/.debug");
    options.flag("-q,--quiet", quiet, "No summary");
    options.flag("-f", forces, "Obsolete: an older file is always kept as FILE.old");
    options.refuse("-b,--branch-any,-j,--branch-filter,-d,--data,-W,--weight,-I,--intr-regs,-S,--snapshot",
                   "sonde records samples and their call chains only");
    options.refuse("-k,--clockid", "times are always by the monotonic clock");
    options.refuse("-u,--uid", "give a user's processes to -p; --user runs the command as a user");
    options.refuse("-s,--stat,-T,--timestamp,-P,--period,-B,-D,--delay,-r,-n",
                   "sonde record has no such option");
  }
};

Result<SamplingOptions> sampling_of(const RecordOptions& given) {
  constexpr uint64_t kLargestCopy = 65528;
  SamplingOptions sampling{given.with_chains ? Chains::unwound : Chains::none};
  if (given.chains) {
    const std::vector<std::string_view> words = split(*given.chains, ',');
    const uint64_t bytes = words.size() == 2 ? parse_number(words[1]).value_or(0) : sampling.stack_bytes;
    if (given.chains != "fp" &&
        (words[0] != "dwarf" || words.size() > 2 || bytes == 0 || bytes > kLargestCopy))
      return error("--call-graph needs fp, dwarf, or dwarf,BYTES up to {}, not '{}'", kLargestCopy,
                   *given.chains);
    sampling.chains = given.chains == "fp" ? Chains::frame_pointers : Chains::unwound;
    sampling.extends_copies = words.size() == 1;
    sampling.stack_bytes = static_cast<uint32_t>((bytes + 7) / 8 * 8);
  }
  if (given.frequency && given.period) return error("give only one of -F and -c");
  if (given.frequency)
    sampling.frequency = given.frequency == "max" ? UINT64_MAX : parse_number(*given.frequency).value_or(0);
  if (sampling.frequency == 0)
    return error("-F needs a number of samples a second, or max, not '{}'", given.frequency.value_or(""));
  sampling.period = given.period;
  sampling.raw = given.raw;
  return sampling;
}

Result<size_t> parse_pages(const std::string& text) {
  constexpr uint64_t kMostPages = 1 << 18;
  const size_t unit = text.empty() ? std::string::npos : std::string_view{"BKMG"}.find(text.back());
  const uint64_t number = std::min<uint64_t>(
      parse_number(text.substr(0, text.size() - (unit != std::string::npos ? 1 : 0))).value_or(0),
      UINT32_MAX);
  const uint64_t pages =
      unit != std::string::npos ? ((number << (10 * unit)) + port::kPageSize - 1) / port::kPageSize : number;
  if (pages == 0 || pages > kMostPages)
    return error("-m needs a number of pages, or a size such as 16M, up to 1G; not '{}'", text);
  return size_t{std::bit_ceil(pages)};
}

Result<RecordRequest> make_request(const RecordOptions& given, const std::vector<std::string>& command) {
  RecordRequest request;
  TRY(check_name_of_recording(given.output, "perf.data"));
  request.sampling = TRY(sampling_of(given));
  if (given.pages) request.ring_pages = TRY(parse_pages(*given.pages));
  if (request.sampling.chains == Chains::unwound && request.ring_pages &&
      *request.ring_pages * port::kPageSize < size_t{4} * request.sampling.stack_bytes)
    return error("-m is too small for samples that each copy {} bytes of the stack",
                 request.sampling.stack_bytes);
  const FilteredEvents bound = TRY(bind_filters(given.events));
  if (!bound.leading_filter.empty())
    return error("--filter applies to the -e before it, so put it after one");
  for (const auto& [probes, filter] : bound.events) {
    for (Probe& probe : TRY(parse_probes(probes))) request.events.emplace_back(std::move(probe), filter);
  }
  Scope& scope = request.calls.scope;
  scope = TRY(given.scope.scope(!command.empty(), given.cgroup.has_value()));
  scope.cgroup = given.cgroup.value_or("");
  scope.inherits = !given.no_inherit;
  if (given.scope.engine() == EngineChoice::hooks)
    return error("a recording uses the kernel's probes; `sonde callers` uses hooks");
  TRY(given.scope.set_command(request.launch, command));
  request.launch.keep_output = given.output == "-" || command.empty();
  // The command's own output would spoil the recording.
  if (given.output == "-")
    request.launch.last_step = [] { return ::dup2(STDERR_FILENO, STDOUT_FILENO) < 0 ? errno : 0; };
  request.keeps_code = !given.keeps_no_copies;
  if (given.duration) request.duration = Seconds{*given.duration};
  return request;
}

// The kernel's form of a filter differs from one event to the next.
Result<void> add_filtered_events(Probe probe, const std::string& filter, RunningKernel& kernel,
                                 RecordRequest& request) {
  for (const Tracepoint& event : TRY(match_tracepoints(kernel, probe.scope, probe.name))) {
    probe.scope = event.system;
    probe.name = event.name;
    request.events.emplace_back(
        probe, TRY(ir::divide_filter(filter, event, *TRY(kernel.tracefs()), true)).for_kernel);
  }
  return {};
}

// Sorts out the probes that perf events cannot sample.
Result<void> resolve(RecordRequest& request, RunningKernel& kernel) {
  CallRequest& calls = request.calls;
  for (auto& [typed, filter] : std::exchange(request.events, {})) {
    const Probe probe =
        stand_in_for_missing(TRY(resolve_bare_name(typed, kernel, calls.scope, request.launch.path)), kernel);
    if (probe.kind != typed.kind) tell_user(fmt::format("Note: taking {} for {}", typed.text, probe.text));
    // A sample from BPF has no fields, so with -R the kernel is left to read what a field points at.
    const bool is_event = probe.kind == ProbeKind::tracepoint;
    if (probe.kind == ProbeKind::bare || probe.kind == ProbeKind::pmu || (is_event && filter.empty())) {
      request.events.emplace_back(probe, filter);
      continue;
    }
    if (is_event && TRY(ir::kernel_can_filter(filter, probe, kernel, request.sampling.raw))) {
      TRY(add_filtered_events(probe, filter, kernel, request));
      continue;
    }
    if (is_event && request.sampling.raw)
      return error(
          "{}: with -R a filter can only compare fields with constants; `sonde ftrace` keeps fields under "
          "any",
          probe.text);
    if (is_event)
      tell_user(fmt::format("Note: the filter of {} needs BPF, so its samples have no fields", probe.text));
    ir::Predicate& predicate = calls.predicates.emplace_back();
    if (!filter.empty()) predicate.filter = TRY(ir::parse_filter(filter));
    if (probe.on_return || (predicate.needs_return() && !is_event))
      return usage_error("{}: a recording takes a call as it begins; `sonde callers` can wait for its return",
                         probe.text);
    calls.include.push_back(probe);
  }
  const bool has_counters = !request.events.empty() || calls.include.empty();
  if (!calls.scope.name.empty() && has_counters)
    return error("perf events cannot choose by --comm; record -a, and give report --comms");
  if (!has_counters && (request.sampling.frequency || request.sampling.raw))
    return error("-F and -R are for counters and tracepoints; -c N samples one call in N");
  return {};
}

Result<int> record(const RecordOptions& given, RecordRequest& request, std::vector<std::string> own_words) {
  RunningKernel kernel;
  TRY(resolve(request, kernel));
  if (given.forces) tell_user("Note: -f is obsolete: an older file is always kept as FILE.old");
  const std::string path = given.output.value_or("perf.data");
  perf_data::Writer writer{
      {path, static_cast<int>(given.level.value_or(given.compresses ? 1 : 0)), std::move(own_words)}};
  StopSignals signals = TRY(StopSignals::install());
  RecordRun run = TRY(run_record(request, writer, kernel, signals));
  for (const Remark& caveat : caveats(run.facts.losses, run.facts.notes)) tell_user(caveat.text);
  if (!run.facts.skipped.empty())
    tell_user(fmt::format("Note: {} skipped, such as {}: {}", counted(run.facts.skipped.size(), "function"),
                          run.facts.skipped.front().name, run.facts.skipped.front().reason));
  for (const std::string& failure : run.errors) tell_user(failure);
  if (!given.quiet && run.errors.empty())
    tell_user(fmt::format("wrote {} to {} ({:.3f} MB)", counted(run.samples, "sample"),
                          path == "-" ? "standard output" : path, static_cast<double>(writer.size()) / 1e6));
  return status_after(run.ending, signals, run.errors.empty() ? 0 : kFailure);
}

}  // namespace

int record_command(Arguments arguments) {
  Options options{"record", "[OPTIONS] [[--] COMMAND [ARGUMENTS]]",
                  "Sample a program or the system into a perf.data file.", kRecordExamples,
                  Options::Words::command};
  RecordOptions given;
  given.add_to(options);
  return with_words(options, arguments, [&](const std::vector<std::string>& command) {
    Result<RecordRequest> request = make_request(given, command);
    if (!request) return fail(request.error(), kUsageError);
    std::vector<std::string> own_words{"sonde", "record"};
    own_words.insert(own_words.end(), arguments.begin(), arguments.end());
    return with_command(request->launch, [&] { return record(given, *request, own_words); });
  });
}

}  // namespace sonde
