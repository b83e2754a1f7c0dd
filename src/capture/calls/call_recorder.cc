#include "capture/calls/call_recorder.h"

#include <algorithm>

#include "base/text.h"
#include "capture/calls/program_follower.h"
#include "engine/bpf/calls/kernel_sites.h"
#include "engine/patch/patch_engine.h"
#include "kernel/rights.h"
#include "model/profile/split_functions.h"
#include "symbols/elf/elf_pages.h"
#include "symbols/elf/runtimes.h"
#include "target/code/link_map.h"
#include "target/preloading.h"

namespace sonde {
namespace {

constexpr uint32_t kProgramCounters = 1 << 17;

// A path in a probe means the file that the target sees, which in a container is not the one that sonde sees.
Result<FileView> view_for(const Scope& scope) {
  if (!scope.processes.empty()) return FileView::of_process(scope.processes.front());
  if (!scope.threads.empty()) return FileView::of_process(TRY(process_of_thread(scope.threads.front())));
  for (const pid_t pid : processes_in_wide_scope(scope)) {
    if (Result<FileView> view = FileView::of_process(pid); view && !view->loaded().empty()) return view;
  }
  return FileView{};
}

std::string describe_inlining(const std::string& name, const InlinedCopies& copies) {
  std::string text = fmt::format("{} is inlined at {}", name, counted(copies.all, "place"));
  if (copies.uncounted >= copies.all) return text;
  return fmt::format(
      "{}; {} counted where DWARF says that it begins, which misses copies in an unrolled loop", text,
      copies.uncounted == 0 ? "each is" : fmt::format("at {}, it is", copies.all - copies.uncounted));
}

class Recorder : public CallRecorder, patch::Fallback {
 public:
  Recorder(CallRequest request, RunningKernel& kernel, LiveRun& run, FunctionSelector selector,
           bpf::KernelSites sites)
      : request_(std::move(request)),
        kernel_(kernel),
        run_(run),
        selector_(std::move(selector)),
        sites_(std::move(sites)) {
    if (predicates_.is_trivial() && !predicates_.is_tracing()) selector_.count_inlined_copies();
  }

  Result<void> choose_engine_for_programs() {
    Launch& launch = run_.launch();
    if (!has_probes_of(ProbeKind::user) && !has_probes_of(ProbeKind::usdt)) return {};
    const std::string obstacle = TRY(why_no_hooks(launch));
    return obstacle.empty() ? start_hooks(launch) : do_without_hooks(Error{obstacle});
  }

  Result<void> attach(pid_t command) override {
    if (hooks_ && request_.scope.is_command()) TRY(hooks_->attach(command));
    if (joins_with_hooks()) {
      if (const Result<void> planned = hooks_->plan_running(request_.scope); !planned)
        TRY(do_without_hooks(planned.error()));
    }
    if (sites_.empty() && !probes_programs_ && request_.scope.is_command()) return {};
    if (!sites_.empty() || probes_programs_) {
      bpf::CallEngine& engine = *TRY(bpf_engine());
      if (request_.scope.is_command()) engine.gate().admit_at_exec(command);
      TRY(sites_.attach(engine));
    }
    if (probes_programs_) TRY(attach_programs(command));
    for (uint32_t probe = 0; probe < request_.predicates.size(); ++probe) {
      const bool of_program = kind_of(probe) == ProbeKind::user || kind_of(probe) == ProbeKind::usdt;
      if (std::optional<Error> failure = predicates_.failure(probe)) return *std::move(failure);
      if (std::optional<Error> miss = of_program && may_match_later(probe) ? std::nullopt : unmatched(probe))
        return *std::move(miss);
    }
    return {};
  }

  Result<void> start(pid_t command) override {
    if (joins_with_hooks()) {
      if (const Result<void> hooked = hooks_->hook_running(); !hooked) {
        TRY(do_without_hooks(hooked.error()));
        TRY(attach_programs(command));
      }
    }
    if (hooks_) run_.serve(hooks_->descriptor().get(), [this] { hooks_->serve(); });
    started_ = true;
    if (follower_) follower_->start();
    if (bpf_) bpf_->arm();
    return {};
  }

  void stop() override {
    if (const Result<void> stopped = bpf_ ? bpf_->stop() : Result<void>{}; !stopped)
      notes_.push_back(stopped.error().message);
    if (follower_) follower_->stop();
    if (hooks_) hooked_ = hooks_->finish();
  }

  bool has_survivors() const override {
    return (hooks_ && hooks_->has_running_programs()) || (bpf_ && bpf_->gate().has_running_members());
  }

  Result<Profile> profile() override {
    Profile all;
    if (hooks_) all = hooked_ ? *hooked_ : hooks_->snapshot();
    if (bpf_) {
      Profile probed = TRY(bpf_->profile());
      for (const Function& function : probed.functions)
        probed_.insert(function.probes.begin(), function.probes.end());
      if (hooks_) {
        add_profile(all, std::move(probed));
      } else {
        all = std::move(probed);
      }
    }
    if (!bpf_ && !hooks_) all.threads.emplace_back();
    join_split_functions(all);
    RunFacts& run = all.run;
    if (follower_) follower_->add_shortfalls(run);
    run.has_max = run.has_times = request_.times;
    run.has_histograms = request_.histograms;
    run.calibrated &= !bpf_ || run.hook_cost_ns > 0;
    if (!request_.scope.is_command() && combined_totals(all).empty() && request_.times)
      run.notes.emplace_back("no call began during the run; one that was already in progress is not seen");
    run.notes.insert(run.notes.end(), notes_.begin(), notes_.end());
    for (std::string& note : predicates_.notes()) run.notes.push_back(std::move(note));
    for (const auto& [name, copies] : selector_.inlined()) {
      run.losses.add(Loss::inlined_copies, copies.uncounted);
      run.notes.push_back(describe_inlining(name, copies));
    }
    for (const std::string& miss : selector_.unmatched_excludes()) run.notes.push_back("--exclude: " + miss);
    if (hooks_ && !sites_.empty() && !request_.tracing)
      run.notes.emplace_back(
          request_.times
              ? "the kernel's calls are shown apart from the program's, whose times include them; their "
                "counts include the work of hooking"
              : "the counts of system calls and kernel functions include the work of hooking the program's");
    return all;
  }

  std::vector<ir::RecordSource*> rings() const override {
    std::vector<ir::RecordSource*> all;
    if (ring_) all.push_back(ring_.get());
    if (bpf_) all.push_back(bpf_->records());
    return all;
  }

  const std::deque<RecordSchema>& schemas() const override { return predicates_.schemas(); }

  bool uses_hooks() const override { return hooks_ != nullptr; }
  bool may_use_kernel() const override {
    return bpf_ || (request_.engine == EngineChoice::automatic && may_use_bpf());
  }
  bool has_probed(uint32_t probe) const override {
    return probed_.contains(probe) || (hooks_ && hooks_->has_hooked(probe));
  }

  bool has_match() const override {
    for (uint32_t probe = 0; probe < request_.predicates.size(); ++probe) {
      if (request_.predicates[probe].only_beneath || predicates_.binds_nowhere(probe)) continue;
      if (selector_.has_matched(probe)) return true;
    }
    return false;
  }

  std::vector<std::string> errors() const override {
    std::vector<std::string> messages;
    for (uint32_t probe = 0; probe < request_.predicates.size(); ++probe) {
      const std::optional<Error> failure =
          predicates_.failure(probe) ? predicates_.failure(probe) : unmatched(probe);
      if (failure) messages.push_back(failure->message);
    }
    return messages;
  }

 private:
  ProbeKind kind_of(uint32_t probe) const {
    return request_.include.empty() ? ProbeKind::user : request_.include[probe].kind;
  }

  bool has_probes_of(ProbeKind kind) const {
    return request_.include.empty() ? kind == ProbeKind::user
                                    : std::ranges::count(request_.include, kind, &Probe::kind) > 0;
  }

  std::optional<Error> unmatched(uint32_t probe) const { return selector_.unmatched_include(probe); }

  // What a command runs or loads may yet have what is missing now. In a running process a miss is more likely
  // a mistake, unless the probe names a file by its path.
  bool may_match_later(uint32_t probe) const {
    if (request_.scope.is_command()) return true;
    return hooks_ && !request_.include.empty() && !selector_.findings().probes[probe].object_seen &&
           request_.include[probe].object.find('/') != std::string::npos;
  }

  bool joins_with_hooks() const { return hooks_ && !request_.scope.is_command(); }

  // Turns to the kernel's probes for the programs' functions, if the request and sonde's rights allow that.
  Result<void> do_without_hooks(const Error& obstacle) {
    hooks_.reset();
    if (request_.engine == EngineChoice::hooks || obstacle.os_code == EALREADY) return obstacle;
    if (request_.scope.cpus.empty() && request_.engine == EngineChoice::automatic) {
      // Root would get hooks where only a right is missing.
      if (!may_use_bpf() && obstacle.os_code == EPERM) return obstacle;
      if (!may_use_bpf()) return error("{}. As root, sonde would use the kernel's probes", obstacle.message);
      if (request_.times || !request_.scope.is_command())
        notes_.push_back("the kernel's probes are used: " +
                         obstacle.message.substr(0, obstacle.message.find(';')));
    }
    probes_programs_ = true;
    return {};
  }

  Result<std::string> why_no_hooks(const Launch& launch) const {
    if (!request_.scope.cpus.empty())
      return std::string{"hooks go only into a command, or the tasks of -p or -t"};
    if (request_.engine == EngineChoice::uprobes) return std::string{"--engine asks for them"};
    const ir::RecordOptions records = predicates_.record_options();
    if (records.has_stacks() && !records.counts_stacks && (!sites_.empty() || request_.beside_syscalls))
      return std::string{"the kernel cannot unwind a stack through hooked calls"};
    if (!request_.scope.inherits)
      return std::string{"hooks cannot leave out the threads and children that are to come"};
    if (falls_back() && names_inlined_go_function())
      return std::string{"a Go function that is named has inlined copies, which only uprobes can count"};
    const std::string ptrace_is_taken =
        request_.beside_syscalls && (request_.syscalls_by_ptrace || !may_use_bpf())
            ? "ptrace is needed both to inject hooks and to trace system calls; trace them in separate runs, "
              "or as root without --ptrace"
            : "";
    if (!request_.scope.is_command()) return ptrace_is_taken;
    const Preloading preloading =
        TRY(judge_preloading(launch, patch::go_hooks_for(recording_options().mode, predicates_)));
    if (preloading.verdict == Preloading::Verdict::impossible) return printable(preloading.remark);
    return preloading.needs_injection ? ptrace_is_taken : "";
  }

  agent::Mode hook_mode() const {
    if (request_.times || predicates_.needs_return()) return agent::Mode::timed;
    if (request_.paths || (request_.tracing && !predicates_.record_options().counts_stacks))
      return agent::Mode::call_tree;
    return agent::Mode::count;
  }

  // The program of the command, or of the first process to be joined, if it is Go's.
  std::optional<ElfFile> go_target() const {
    const Result<std::vector<pid_t>> joined = processes_of(request_.scope);
    const Result<LinkedFile> running =
        joined && !joined->empty() ? open_linked_file(joined->front(), 0) : Error{};
    Result<ElfFile> program =
        running ? reopen(running->file, running->path) : ElfFile::open(run_.launch().path);
    return program && is_go(*program) ? std::optional{program.take()} : std::nullopt;
  }

  // In Go, a hook has free registers only at a function's entry.
  bool names_inlined_go_function() const {
    const auto is_name = [](const Probe& probe) {
      return probe.kind == ProbeKind::user && !has_wildcard(probe.name);
    };
    std::optional<ElfFile> program =
        std::ranges::any_of(request_.include, is_name) ? go_target() : std::nullopt;
    if (!program) return false;
    const ObjectNames names = name_object(*program, program->path(), true);
    const std::unique_ptr<ObjectCode> code = ObjectCode::read(*std::move(program));
    FunctionSelector selector = selector_;
    return std::ranges::any_of(selector.select(names, *code),
                               [](const SelectedUnit& choice) { return !choice.inlined_entries.empty(); });
  }

  bool falls_back() const { return request_.engine == EngineChoice::automatic && may_use_bpf(); }

  // Functions that are named outright are timed at each call, as are all where a filter awaits the return. In
  // Go that takes uprobes, and without those it is better to sample them than to refuse.
  bool wants_samples() const {
    if (!request_.times || !request_.calibrate || request_.tracing || predicates_.needs_return())
      return false;
    const auto is_wildcard = [](const Probe& probe) {
      return probe.kind == ProbeKind::user && has_wildcard(probe.name);
    };
    return request_.include.empty() || std::ranges::any_of(request_.include, is_wildcard) ||
           (!falls_back() && go_target());
  }

  patch::RecordingOptions recording_options() const {
    patch::RecordingOptions options{hook_mode(), request_.per_thread, request_.calibrate};
    options.samples = wants_samples();
    if (options.samples && !request_.every_call && !request_.histograms)
      options.mode = agent::Mode::throttled;
    return options;
  }

  Result<void> start_hooks(Launch& launch) {
    if (request_.scope.is_command()) TRY(check_filters_early());
    const ir::RecordOptions records = predicates_.record_options();
    patch::RecordingOptions options = recording_options();
    options.max_nodes = request_.max_nodes.value_or(options.max_nodes);
    options.histograms = request_.histograms;
    if (request_.tracing) ring_ = TRY(ir::SharedRing::create(request_.ring_bytes, records.counts_stacks));
    options.ring = ring_.get();
    options.takes_stacks = records.has_stacks();
    hooks_ = TRY(patch::PatchEngine::create(selector_, predicates_, options, falls_back() ? this : nullptr));
    if (std::ranges::any_of(request_.predicates, &ir::Predicate::only_beneath)) {
      std::set<uint32_t> roots;
      for (uint32_t probe = 0; probe < request_.predicates.size(); ++probe) {
        if (!request_.predicates[probe].only_beneath) roots.insert(probe);
      }
      hooks_->set_roots(std::move(roots));
    }
    return request_.scope.is_command() ? hooks_->prepare(launch) : Result<void>{};
  }

  // A filter's mistake should not have to wait for the command to end.
  Result<void> check_filters_early() const {
    if (std::ranges::none_of(request_.predicates, [](const ir::Predicate& predicate) {
          return (predicate.filter && predicate.filter->needs_signature()) || !predicate.shows.empty();
        }))
      return {};
    FunctionSelector selector = selector_;
    ir::PredicateSet predicates = predicates_;
    std::set<uint32_t> fitted;
    for_each_startup_object(run_.launch().path, [&](const ProgramObject& object) {
      const std::vector<SelectedUnit> selected = selector.select(object.names, *object.code);
      const std::unique_ptr<DebugInfo> debug_info =
          selected.empty() ? nullptr : DebugInfo::read(*object.code);
      for (const SelectedUnit& choice : selected) {
        if (std::ranges::all_of(choice.probes, [&](uint32_t probe) { return fitted.contains(probe); }))
          continue;
        const CodeUnit& unit = object.code->units()[choice.unit];
        const auto signature = [&] {
          return signature_at_entry(*object.code, debug_info.get(), unit, unit.start);
        };
        for (const uint32_t probe : predicates
                                        .bind(choice.probes, signature, true,
                                              {ir::SiteKind::program_function, function_name(choice.symbol)})
                                        .probes)
          fitted.insert(probe);
      }
      return fitted.size() < request_.predicates.size();
    });
    for (uint32_t probe = 0; probe < request_.include.size(); ++probe) {
      // A wildcard may match more in what the command runs or loads.
      const bool is_final =
          !has_wildcard(request_.include[probe].name) || !request_.include[probe].object.empty();
      if (std::optional<Error> failure = is_final ? predicates.failure(probe) : std::nullopt)
        return *std::move(failure);
    }
    return {};
  }

  Result<bpf::CallEngine*> bpf_engine() {
    if (bpf_) return bpf_.get();
    bpf::CallOptions options{request_.paths, request_.times, request_.histograms, request_.per_thread,
                             request_.per_cpu};
    options.max_nodes = request_.max_nodes.value_or(options.max_nodes);
    options.ring_bytes = request_.ring_bytes;
    options.entries_only = predicates_.record_options().entries_only;
    options.meters_uprobes =
        (probes_programs_ || hooks_) && !request_.every_call && selector_.has_wildcards();
    bpf_ =
        TRY(bpf::CallEngine::create(request_.scope, options, predicates_, kernel_,
                                    sites_.counters() + (probes_programs_ || hooks_ ? kProgramCounters : 0)));
    if (started_) bpf_->arm();
    return bpf_.get();
  }

  Result<ProgramFollower*> follower() {
    if (follower_) return follower_.get();
    follower_ = TRY(
        ProgramFollower::create(*TRY(bpf_engine()), selector_, request_.include, hooks_ != nullptr, run_));
    if (started_) follower_->start();
    return follower_.get();
  }

  Result<void> attach_programs(pid_t command) {
    const Scope& scope = request_.scope;
    ProgramFollower& programs = *TRY(follower());
    if (scope.is_command()) return programs.follow_from_exec(command, run_.launch().path);
    if (!scope.cpus.empty()) {
      const std::vector<pid_t> examples = processes_in_wide_scope(scope);
      if (request_.include.empty() && examples.empty())
        return error("no process is in this scope now; say what to profile, as in -e 'user:./app:*'");
      every_function_.name = every_function_.text = "*";
      return programs.probe_everywhere(
          scope, request_.include.empty() ? std::span{&every_function_, 1} : std::span{request_.include},
          examples);
    }
    return programs.follow_running(TRY(processes_of(scope)));
  }

  patch::KernelProbes kernel_probes() const override {
    return request_.times && !request_.tracing ? patch::KernelProbes::sparing : patch::KernelProbes::all;
  }

  Result<std::vector<uint64_t>> probe_functions(pid_t pid, const patch::CachedPlan& cached) override {
    const patch::ObjectPlan& plan = cached.plan;
    const ObjectCode& code = *cached.code;
    std::vector<SelectedUnit> units;
    std::vector<SelectedMarker> markers;
    std::vector<uint64_t> taken;
    for (const patch::UnpatchedFunction& function : plan.unpatched) {
      const CodeUnit* unit = function.is_marker ? nullptr : code.unit_at(function.address);
      if (unit != nullptr) units.push_back({code.index_of(*unit), function.symbol, function.probes});
    }
    for (const Marker& marker : markers_of(code.elf())) {
      for (const patch::UnpatchedFunction& place : plan.unpatched) {
        if (!place.is_marker || place.address != marker.address) continue;
        markers.push_back({marker, place.probes});
        taken.push_back(marker.address);
      }
    }
    ProgramFollower& programs = *TRY(follower());
    if (request_.scope.threads.empty()) bpf_->gate().admit(pid);
    const auto is_patched = [&](uint64_t start, uint64_t end) { return plan.is_patched(start, end); };
    for (const uint32_t unit :
         TRY(programs.probe_unpatched(pid, cached.code, plan.label, units, markers, is_patched))) {
      if (unit < code.units().size()) taken.push_back(code.units()[unit].start);
    }
    return taken;
  }

  Result<void> probe_program(pid_t pid, ElfFile program) override {
    ProgramFollower& programs = *TRY(follower());
    bpf_->gate().admit(pid);
    ObjectNames names = name_object(program, program.path(), true);
    return programs.follow_from_exec(pid,
                                     ProgramObject{std::move(names), ObjectCode::read(std::move(program))});
  }

  CallRequest request_;
  RunningKernel& kernel_;
  LiveRun& run_;
  FunctionSelector selector_;
  ir::PredicateSet predicates_{request_.predicates, request_.counts_apart, request_.tracing};
  bpf::KernelSites sites_;
  Probe every_function_{ProbeKind::user};
  bool probes_programs_ = false;
  bool started_ = false;
  std::unique_ptr<ir::SharedRing> ring_;
  std::unique_ptr<patch::PatchEngine> hooks_;
  std::optional<Profile> hooked_;
  std::unique_ptr<bpf::CallEngine> bpf_;
  std::unique_ptr<ProgramFollower> follower_;
  std::set<uint32_t> probed_;
  std::vector<std::string> notes_;
};

}  // namespace

Result<std::unique_ptr<CallRecorder>> CallRecorder::create(CallRequest request, RunningKernel& kernel,
                                                           LiveRun& run) {
  request.predicates.resize(std::max<size_t>(request.include.size(), 1));
  const FileView view = TRY(view_for(request.scope));
  FunctionSelector selector = TRY(FunctionSelector::create(request.include, request.exclude, view));
  bpf::KernelSites sites = TRY(bpf::KernelSites::select(request.include, request.exclude, kernel));
  auto recorder =
      std::make_unique<Recorder>(std::move(request), kernel, run, std::move(selector), std::move(sites));
  TRY(recorder->choose_engine_for_programs());
  return std::unique_ptr<CallRecorder>{std::move(recorder)};
}

}  // namespace sonde
