#include "capture/events/graph_run.h"

#include <bit>

#include "capture/events/kernel_graph.h"
#include "model/graph/coroutine_nester.h"
#include "port/machine.h"
#include "probe/kernel_functions.h"
#include "target/process.h"

namespace sonde {
namespace {

using namespace std::chrono_literals;

// After a pause this long, calls that are still in progress are shown as far as they have come.
constexpr auto kLongPause = 2s;

std::vector<Probe> of_kind(const std::vector<Probe>& probes, ProbeKind kind) {
  std::vector<Probe> found;
  std::ranges::copy_if(probes, std::back_inserter(found),
                       [&](const Probe& probe) { return probe.kind == kind; });
  return found;
}

// A function's name covers its clones. Each pattern must match something that ftrace can trace, or the kernel
// would refuse the list.
Result<std::vector<std::string>> kernel_patterns(const std::vector<Probe>& probes, RunningKernel& kernel) {
  std::vector<std::string> patterns;
  for (const Probe& probe : of_kind(probes, ProbeKind::kernel)) {
    const KernelSymbols& symbols = *TRY(kernel.symbols());
    const std::vector<const KernelSymbol*> found = match_kernel_functions(symbols, probe.name);
    if (found.empty()) return Error{no_kernel_function(symbols, probe.name)};
    const auto is_named = [&](const KernelSymbol* symbol) {
      return glob_matches(probe.name, std::string{symbol->name});
    };
    patterns.push_back(std::ranges::any_of(found, is_named) ? probe.name : probe.name + ".*");
  }
  return patterns;
}

// A hook reads the strings among its arguments through this system call.
GraphLimits limits_of(const GraphRequest& request) {
  GraphLimits limits = request.limits;
  if (request.into_kernel && request.with_values)
    limits.pruned = fmt::format("{}process_vm_readv", port::kSyscallFunctionPrefix);
  return limits;
}

// Gives a trace's calls to a graph, with the kernel's among them.
class TracedCalls final : public EventSink {
 public:
  TracedCalls(const GraphRequest& request, GraphSink& sink, const GraphSelector& selector)
      : request_(request), sink_(sink), selector_(selector) {}

  void add_kernel(KernelGraph& graph, CallNester& calls) {
    kernel_ = &graph;
    kernel_calls_ = &calls;
  }

  void begin(Event& call) override { enter(call); }

  void end(const Event& call) override {
    if (!call.shown) enter(call);
    CallStep step = step_of(call, call.end_ns, call.result);
    if (call.outcome == Event::Outcome::returned) step.duration_ns = call.end_ns - call.start_ns;
    sink_.leave(step);
  }

  void reach(int64_t time_ns) override {
    if (kernel_ != nullptr) kernel_->advance(static_cast<uint64_t>(time_ns));
  }
  void idle() override {
    if (nanoseconds_of(Clock::now() - kLongPause) > latest_ns_) sink_.idle();
  }
  bool has_enough() const override { return selector_.has_enough(); }

 private:
  void enter(const Event& call) {
    CallStep step = step_of(call, call.start_ns, call.arguments);
    step.is_root = call.predicate < request_.roots.size();
    sink_.enter(step);
  }

  CallStep step_of(const Event& call, int64_t time_ns, const Values& values) {
    latest_ns_ = time_ns;
    reach(time_ns);
    if (kernel_ != nullptr) kernel_calls_->end_thread(call.tid, time_ns);
    comm_.cut();
    comm_.put_printable(call.comm);
    // The probe is "kernel:NAME" or "user:OBJECT:NAME".
    const std::string_view prefix = call.probe.substr(0, call.probe.size() - call.name.size() - 1);
    return {.thread = call.tid,
            .comm = comm_.text(),
            .function = call.name,
            .object = prefix == "kernel" ? "[kernel]" : prefix.substr(prefix.find(':') + 1),
            .values = request_.with_values ? values.text() : "",
            .time_ns = time_ns,
            .coroutine = call.coroutine};
  }

  const GraphRequest& request_;
  GraphSink& sink_;
  const GraphSelector& selector_;
  KernelGraph* kernel_ = nullptr;
  CallNester* kernel_calls_ = nullptr;
  TextBuffer comm_;
  int64_t latest_ns_ = 0;
};

// Passes on the calls of a graph that has only the kernel's.
class KernelGraphReader final : public LiveSource {
 public:
  KernelGraphReader(KernelGraph& graph, GraphSelector& selector, Sink& output, LiveRun& run)
      : graph_(graph), selector_(selector), output_(output), run_(run) {}

  Clock::time_point poll(Clock::time_point now) override {
    // A record can be read only a moment after its time is taken.
    if (graph_.advance(static_cast<uint64_t>(nanoseconds_of(now - 5ms))) > 0) latest_record_ = now;
    if (now - latest_record_.value_or(run_.start_time()) > kLongPause) selector_.idle();
    output_.flush();
    if (output_.failed() || selector_.has_enough()) run_.end(RunEnding::Cause::abandoned);
    return Clock::now() + 5ms;
  }

 private:
  KernelGraph& graph_;
  GraphSelector& selector_;
  Sink& output_;
  LiveRun& run_;
  std::optional<Clock::time_point> latest_record_;
};

class Graph {
 public:
  Graph(const GraphRequest& request, GraphSink& sink, Sink& output, RunningKernel& kernel,
        StopSignals& signals)
      : request_(request),
        selector_(limits_of(request), sink),
        output_(output),
        kernel_(kernel),
        signals_(signals) {}

  Result<TraceRun> run() {
    const bool in_kernel = request_.roots.front().kind == ProbeKind::kernel;
    if (request_.with_values && (in_kernel || request_.into_kernel)) {
      for (const char* option : {"funcgraph-args", "funcgraph-retval"}) {
        if (TRY(kernel_.tracefs())->has(std::string{"options/"} + option))
          value_options_.emplace_back(option);
      }
    }
    const bool needs_bpf =
        in_kernel && request_.with_values && value_options_.size() < 2 && !request_.only.empty();
    if (request_.with_values && !needs_bpf && (in_kernel || request_.into_kernel))
      TRY(note_missing_values(in_kernel));
    TraceRun run = TRY(in_kernel && !needs_bpf ? by_function_graph() : by_trace());
    std::ranges::move(notes_, std::back_inserter(run.facts.notes));
    if (const uint64_t count = selector_.roots_in_interrupts())
      run.facts.notes.push_back(
          fmt::format("{} in interrupts left out; --interrupts shows them", counted(count, "call")));
    if (selector_.shown_roots() == 0 && run.errors.empty())
      run.facts.notes.push_back(
          selector_.seen_roots() == 0
              ? "the target made no call of " + request_.roots.front().text
              : fmt::format("none of {} was as long as --min-time", counted(selector_.seen_roots(), "call")));
    return run;
  }

 private:
  Result<void> note_missing_values(bool is_essential) {
    const bool has_arguments = std::ranges::count(value_options_, "funcgraph-args") > 0;
    if (is_essential && value_options_.empty())
      return error(
          "this kernel's function_graph records no arguments (funcgraph-args came in Linux 6.15); name the "
          "functions with -l, as in -l 'vfs_*,ext4_*', and sonde gets theirs through BPF");
    if (value_options_.size() == 2) return {};
    std::string_view missing = has_arguments ? "results" : "arguments";
    if (value_options_.empty()) missing = "arguments or results";
    notes_.push_back(fmt::format("this kernel's function_graph records no {}{}", missing,
                                 is_essential ? "; BPF gets them for the functions that -l names" : ""));
    return {};
  }

  Result<std::unique_ptr<KernelGraph>> make_kernel_graph(std::vector<std::string> roots, Launch& launch,
                                                         CallNester& calls) {
    ftrace::Settings settings{.only = TRY(kernel_patterns(request_.only, kernel_))};
    settings.never = TRY(kernel_patterns(request_.never, kernel_));
    if (!settings.only.empty()) settings.only.insert(settings.only.end(), roots.begin(), roots.end());
    settings.graph_roots = std::move(roots);
    if (request_.limits.depth != UINT64_MAX) settings.graph_depth = request_.limits.depth;
    settings.options = value_options_;
    if (request_.buffer_megabytes) settings.buffer_kb = *request_.buffer_megabytes << 10;
    settings.cpus = request_.scope.cpus;
    settings.follows_children = request_.scope.cpus.empty();
    return KernelGraph::create(std::move(settings), request_.scope, launch, kernel_, calls);
  }

  Result<TraceRun> by_function_graph() {
    absl::flat_hash_set<std::string_view> roots;
    for (const Probe& probe : request_.roots) {
      for (const KernelSymbol* symbol : match_kernel_functions(*TRY(kernel_.symbols()), probe.name))
        roots.insert(symbol->name);
    }
    const std::string& comm = request_.scope.name;
    CallNester calls{selector_, request_.with_values, [&](const LoggedEvent& event) {
                       return roots.contains(event.function) && (comm.empty() || event.comm == comm);
                     }};
    LiveRun live{request_.launch, request_.scope, request_.duration, signals_};
    live.ask_perf_about_survivors();
    const std::unique_ptr<KernelGraph> graph =
        TRY(make_kernel_graph(TRY(kernel_patterns(request_.roots, kernel_)), live.launch(), calls));
    KernelGraphReader reader{*graph, selector_, output_, live};
    TraceRun run;
    run.ending = TRY(live.run({graph.get(), &reader}));
    run.facts.elapsed_ns = run.ending.elapsed_ns;
    run.ending.note_survivors(run.facts.notes);
    if (const Result<void> closed = graph->finish(run.facts.losses); !closed)
      run.errors.push_back(closed.error().message);
    return run;
  }

  TraceRequest trace_request() const {
    constexpr uint64_t kUsualMegabytes = 64;
    TraceRequest trace{request_.launch};
    CallRequest& calls = trace.calls;
    const Probe& root = request_.roots.front();
    std::vector<Probe> beneath = of_kind(request_.only, root.kind);
    if (beneath.empty() && request_.limits.depth > 1) {
      beneath.push_back({.kind = ProbeKind::user, .object = root.object, .name = "*"});
      beneath.back().text = root.object.empty() ? "user:*" : "user:" + root.object + ":*";
    }
    calls.include = request_.roots;
    calls.predicates.resize(calls.include.size());
    calls.include.insert(calls.include.end(), beneath.begin(), beneath.end());
    calls.predicates.resize(calls.include.size(), {.only_beneath = true});
    calls.exclude = of_kind(request_.never, root.kind);
    calls.scope = request_.scope;
    calls.engine = request_.engine;
    calls.calibrate = false;
    calls.tracing = {.values = request_.with_values, .names = true};
    calls.ring_bytes = std::bit_ceil(request_.buffer_megabytes.value_or(kUsualMegabytes) << 20);
    trace.events.values = request_.with_values;
    trace.duration = request_.duration;
    return trace;
  }

  Result<TraceRun> by_trace() {
    TraceRequest trace = trace_request();
    CoroutineNester nester{selector_};
    TracedCalls traced{request_, nester, selector_};
    CallNester kernel_calls{nester, request_.with_values};
    std::unique_ptr<KernelGraph> graph;
    if (request_.into_kernel) {
      graph = TRY(make_kernel_graph({fmt::format("{}*", port::kSyscallFunctionPrefix), "__do_sys_*"},
                                    trace.launch, kernel_calls));
      trace.extra_source = graph.get();
      traced.add_kernel(*graph, kernel_calls);
    }
    TraceRun run = TRY(run_trace(trace, traced, output_, kernel_, signals_, [](std::string_view) {}));
    if (const Result<void> closed = graph ? graph->finish(run.facts.losses) : Result<void>{}; !closed)
      run.errors.push_back(closed.error().message);
    return run;
  }

  const GraphRequest& request_;
  GraphSelector selector_;
  Sink& output_;
  RunningKernel& kernel_;
  StopSignals& signals_;
  std::vector<std::string> value_options_;  // Those of funcgraph-args and -retval that the kernel has.
  std::vector<std::string> notes_;
};

}  // namespace

Result<TraceRun> run_graph(const GraphRequest& request, GraphSink& sink, Sink& output, RunningKernel& kernel,
                           StopSignals& signals) {
  return Graph{request, sink, output, kernel, signals}.run();
}

}  // namespace sonde
