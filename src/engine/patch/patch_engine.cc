#include "engine/patch/patch_engine.h"

#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/text.h"
#include "engine/patch/inherited_sandbox.h"
#include "engine/patch/install_fault.h"
#include "ir/native/process_facts.h"
#include "port/machine.h"
#include "symbols/elf/debug_file.h"
#include "symbols/elf/runtimes.h"
#include "target/namespaces.h"
#include "target/preloading.h"

namespace sonde::patch {
namespace {

using Verdict = Preloading::Verdict;

// How sonde and the kernel's probes number the thread that asks, and how its clock differs from theirs.
agent::Reply identify(const Question& question) {
  agent::Reply reply{};
  reply.pid = question.sender.pid;
  reply.tid = outer_thread_id(reply.pid, static_cast<pid_t>(question.value));
  const std::optional<int64_t> offset = time_namespace_offset_ns(reply.pid);
  reply.clock_offset_ns = offset.value_or(0);
  reply.has_clock_offset = offset.has_value();
  return reply;
}

Answer tell_fact(const Question& question) {
  const std::optional<ir::ProcessFacts> facts = ir::read_process_facts(question.sender.pid);
  if (!facts || question.value >= std::size(facts->values)) return {};
  return {{.value = static_cast<uint32_t>(facts->values[question.value])}};
}

}  // namespace

GoHooks go_hooks_for(agent::Mode mode, const ir::PredicateSet& predicates) {
  return can_count_go(mode, !predicates.is_trivial() || predicates.is_tracing()) ? GoHooks::suffice
                                                                                 : GoHooks::fall_short;
}

Result<std::unique_ptr<PatchEngine>> PatchEngine::create(FunctionSelector& selector,
                                                         ir::PredicateSet& predicates,
                                                         RecordingOptions options, Fallback* fallback,
                                                         HookedScript* script) {
  if (script != nullptr) options.script = script->hooks()->settings;
  options.reads_memory = script != nullptr || predicates.looks_into_program();
  options.takes_stacks |= script != nullptr && script->hooks()->takes_stacks;
  options.has_filters = !predicates.is_trivial();
  options.awaits_returns = predicates.needs_return();
  Fd events{::epoll_create1(EPOLL_CLOEXEC)};
  if (!events) return os_error(errno, "cannot create an event queue");
  AgentChannel channel = TRY(AgentChannel::open(events.get()));
  AgentFile agent = TRY(AgentFile::create());
  std::shared_ptr<TaskQueue> queue = TRY(TaskQueue::create());
  watch_for_input(events.get(), queue->descriptor());
  return std::unique_ptr<PatchEngine>{new PatchEngine{selector, predicates, options, fallback, script,
                                                      std::move(events), std::move(channel), std::move(agent),
                                                      std::move(queue)}};
}

PatchEngine::PatchEngine(FunctionSelector& selector, ir::PredicateSet& predicates,
                         const RecordingOptions& options, Fallback* fallback, HookedScript* script, Fd events,
                         AgentChannel channel, AgentFile agent, std::shared_ptr<TaskQueue> queue)
    : options_(options),
      fallback_(fallback),
      script_(script),
      go_hooks_(go_hooks_for(options.mode, predicates)),
      events_(std::move(events)),
      channel_(std::move(channel)),
      agent_(std::move(agent)),
      planning_(std::move(queue), selector, predicates, options.mode,
                fallback != nullptr ? fallback->kernel_probes() : KernelProbes::none,
                script != nullptr ? script->hooks() : nullptr) {}

Result<void> PatchEngine::prepare(Launch& launch, Arrival arrival) {
  const Preloading preloading = TRY(judge_preloading(launch, go_hooks_));
  if (preloading.verdict == Verdict::impossible) return Error{printable(preloading.remark)};
  note(preloading.remark);
  TRY(Arena::create(options_));  // Finds a limit on file size before the command starts.
  injects_command_ = preloading.needs_injection || arrival == Arrival::by_injection;
  launch.lets_sonde_trace |= injects_command_;
  if (arrival == Arrival::by_injection) TRY(keeper());
  if (injects_command_) return {};
  const char* own_preload = std::getenv("LD_PRELOAD");
  launch.extra_environment = {
      fmt::format("{}{}:{}:{}{}", agent::kPreloadVariable, preloading.must_be_first,
                  own_preload != nullptr ? own_preload : "", agent::kAgentPathPrefix, agent_.file().get()),
      fmt::format("{}{}{}{}", agent::kAgentVariable, channel_.credentials(), agent_.file().get(),
                  filters_as_text(describe_inherited_sandbox()))};
  launch.inherited_file = agent_.file().get();
  return {};
}

PatchEngine::~PatchEngine() { leave_targets(); }

Result<void> PatchEngine::attach(pid_t command) {
  command_ = command;
  if (injects_command_) {
    const Result<void> followed = TRY(keeper())->await({KeeperTask::Kind::follow_exec, command, command});
    if (!followed)
      return error("cannot hook a static, musl or Go program without ptrace: {}", followed.error().message);
  }
  agent_.start_heartbeat();
  start_sampler({command});
  return {};
}

void PatchEngine::start_sampler(std::vector<pid_t> threads) {
  if (!options_.samples) return;
  Result<std::unique_ptr<CallSampler>> sampler =
      CallSampler::create(std::move(threads), command_, options_.mode == agent::Mode::timed, events_.get());
  if (sampler) {
    sampler_ = sampler.take();
  } else {
    note(fmt::format("there is no sampler, so every call is timed, and short ones are distorted: {}",
                     sampler.error().message));
  }
}

void PatchEngine::serve() {
  epoll_event event{};
  if (::epoll_wait(events_.get(), &event, 1, 0) != 1) return;
  const int descriptor = event.data.fd;
  if (descriptor == planning_.descriptor().get()) return planning_.serve();
  if (keeper_ && descriptor == keeper_->descriptor().get()) return keeper_->serve();
  if ((sampler_ && sampler_->serve(descriptor)) || channel_.serve(descriptor, *this)) return;
  for (auto& [number, image] : images_) {
    if (image.watch.get() == descriptor) mark_ended(image);
  }
  collect_abandoned();
}

void PatchEngine::begin_hold(pid_t pid) {
  if (sampler_) sampler_->begin_hold(pid);
}

void PatchEngine::end_hold(pid_t pid) {
  if (sampler_) sampler_->end_hold(pid);
}

std::optional<Answer> PatchEngine::answer(Question& question) {
  switch (question.ask) {
    case agent::Ask::join: return join(question);
    case agent::Ask::plan: request_plan(question); return std::nullopt;
    case agent::Ask::exec: return exec(question);
    case agent::Ask::follow: follow_exec(question); return std::nullopt;
    case agent::Ask::agent: return Answer{{.size = AgentFile::size()}, agent_.file().get()};
    case agent::Ask::thunks: {
      const Result<int> file = agent_.thunk_file();
      return Answer{{.size = 1}, file ? *file : -1};
    }
    case agent::Ask::ring:
      if (options_.ring == nullptr) return Answer{};
      return Answer{{.size = static_cast<uint32_t>(options_.ring->bytes())}, options_.ring->file().get()};
    case agent::Ask::tables:
      return script_ != nullptr ? Answer{{.size = 1}, script_->tables().get()} : Answer{};
    case agent::Ask::end:
      if (script_ != nullptr) script_->end_process(question.sender.pid);
      return Answer{};
    case agent::Ask::identify:
      if (script_ != nullptr) script_->meet_process(question.sender.pid);
      return Answer{identify(question)};
    case agent::Ask::fact: return tell_fact(question);
    case agent::Ask::failed:
      leave_unhooked(question.name, describe_install_fault(static_cast<agent::InstallFault>(question.value)));
      return std::nullopt;
  }
  return Answer{};
}

// A program that cannot be sampled must have every call timed.
RecordingOptions PatchEngine::options_for(const Question& join) {
  RecordingOptions options = options_;
  options.samples = sampler_ && CallSampler::can_sample(join.sender.pid);
  options.nanoseconds_per_tick = tick_rate_.nanoseconds_per_tick();
  options.samples_by_ptrace = sampler_ && sampler_->may_use_ptrace();
  if (!options.samples && options.mode == agent::Mode::throttled) options.mode = agent::Mode::timed;
  if (sampler_ && !options.samples)
    note("a program has every call timed, and short ones are distorted, since sonde may not read its stack");
  return options;
}

Answer PatchEngine::join(const Question& question) {
  between_programs_.erase(question.sender.pid);
  for (auto& [number, image] : images_) {
    if (image.pid == question.sender.pid) mark_ended(image);
  }
  collect_abandoned();
  RecordingOptions options = options_for(question);
  if (script_ != nullptr) {
    options.script.program_number = script_->begin_program(question.sender.pid);
    options.script.known_facts = ir::read_process_facts(question.sender.pid).value_or(ir::ProcessFacts{});
  }
  Result<Arena> arena = Arena::create(options);
  const auto refuse = [&](const Error& failure) {
    miss_program(failure);
    return Answer{};
  };
  if (!arena) return refuse(arena.error());
  const uint32_t number = images_made_++;
  Image made{arena.take(), question.sender.pid, watch_process(question.sender.pid)};
  const Image& image = images_.emplace(number, std::move(made)).first->second;
  if (const Result<void> added = options.samples ? sampler_->add(image.arena, image.pid) : Result<void>{};
      !added) {
    images_.erase(number);
    return refuse(added.error());
  }
  watch_for_input(events_.get(), image.watch);
  Answer given{identify(question), image.arena.file().get()};
  given.reply.value = number;
  given.reply.has_other_users = !shares_namespace(image.pid, "user");
  given.reply.size = image.arena.size();
  fmt::format("{}/fd/{}", proc_folder(::getpid()), agent_.file().get())
      .copy(given.reply.text, sizeof given.reply.text - 1);
  return given;
}

void PatchEngine::request_plan(Question& question) {
  if (question.is_injected) {
    Result<LinkedFile> object = open_linked_file(question.sender.pid, question.address);
    if (!object) {
      if (object.error().os_code != ENOENT) leave_unhooked("a library", object.error().message);
      return channel_.reply(question.connection, {});
    }
    question.file = std::move(object->file);
    question.name = object->path;
  }
  const auto reply = [this, name = question.name, arena = question.arena, pid = question.sender.pid,
                      previous = question.latest_load, base = question.base,
                      connection = question.connection](const Result<const CachedPlan*>& made) {
    if (!made) leave_unhooked(name, made.error().message);
    channel_.reply(connection, made ? give_plan(arena, {pid, previous, base, *made}) : Answer{});
  };
  planning_.request({std::move(question.file), question.name, question.value != 0, question.is_injected,
                     root_of(question.sender.pid)},
                    reply);
}

Answer PatchEngine::give_plan(uint32_t arena, const ObjectLoad& load) {
  const CachedPlan& cached = *load.plan;
  const pid_t pid = load.pid;
  const auto image = images_.find(arena);
  if (image == images_.end()) return {};
  if (!roots_.empty()) plans_by_image_[arena].insert(&cached.plan);
  if (cached.code && is_joining_) put_off_fallbacks_.emplace_back(pid, &cached);
  if (cached.code && !is_joining_) fall_back(pid, cached);
  if (!cached.plan.refusal.empty() && taken_skips_[&cached.plan].empty())
    leave_unhooked(cached.plan.label, cached.plan.refusal);
  if (!cached.plan.unwatched.empty()) {
    note(fmt::format("{} in {} cannot be hooked, so what it leads to may be missed", cached.plan.unwatched,
                     cached.plan.label));
  }
  const std::optional<Arena::Admitted> admitted = image->second.arena.admit(cached);
  if (admitted) {
    const uint32_t number = script_ != nullptr ? script_->note_load(load) : 0;
    return {{admitted->first_function, admitted->number, number, cached.image_size, pid}, cached.image.get()};
  }
  leave_unhooked(cached.plan.label,
                 "the process already has a million hooked functions; select fewer with -e");
  return {};
}

Answer PatchEngine::exec(const Question& question) {
  if (script_ != nullptr) script_->meet_process(question.sender.pid);
  std::erase_if(between_programs_, [](const auto& entry) { return has_ended(entry.second); });
  between_programs_[question.sender.pid] = watch_process(question.sender.pid);
  const Preloading preloading = judge_preloading(
      question.file,
      {question.sender.pid, question.sender.uid, question.sender.gid, root_of(question.sender.pid)},
      go_hooks_);
  if (preloading.verdict == Verdict::impossible && fall_back(question)) return {};
  note(preloading.remark);
  if (preloading.verdict == Verdict::impossible) collector_.facts().losses.add(Loss::unhooked_programs);
  if (preloading.verdict != Verdict::possible) return {};
  // An injected agent has its like follow it, since a preloaded one could not be taken out of a joined
  // process.
  if (preloading.needs_injection || question.is_injected) {
    Answer to_follow;
    to_follow.reply.must_follow = true;
    if (joined_.empty() && shares_namespace(question.sender.pid, "pid")) to_follow.reply.pid = ::getpid();
    return to_follow;
  }
  Answer given{{.size = AgentFile::size()}, agent_.file().get()};
  preloading.must_be_first.copy(given.reply.text, sizeof given.reply.text - 1);
  return given;
}

void PatchEngine::fall_back(pid_t pid, const CachedPlan& cached) {
  const ObjectPlan& plan = cached.plan;
  const Result<std::vector<uint64_t>> taken = fallback_->probe_functions(pid, cached);
  if (!taken)
    return note(fmt::format("kernel probes cannot stand in for {}'s skipped functions: {}", plan.label,
                            taken.error().message));
  for (const UnpatchedFunction& function : plan.unpatched) {
    if (std::ranges::count(*taken, function.address) > 0) taken_skips_[&plan].insert(function.skip);
  }
}

// Kernel probes get only static and Go programs that cannot be hooked.
bool PatchEngine::fall_back(const Question& exec) {
  Result<Fd> file = fallback_ != nullptr ? open_regular_file(proc_path(exec.file)) : Error{};
  Result<ElfFile> program = file ? ElfFile::open(file.take(), path_of(exec.file)) : file.error();
  if (!program || !program->is_native() || (!program->interpreter().empty() && !is_go(*program)))
    return false;
  const std::string name{base_name(program->path())};
  // Valgrind's tools translate the code that they run, and would turn a uprobe's breakpoint into a real
  // SIGTRAP.
  if (name.ends_with(port::kValgrindToolSuffix)) return false;
  const Result<void> probed = fallback_->probe_program(exec.sender.pid, program.take());
  if (!probed) note(probed.error().message);
  if (probed && agent::reads_clock(options_.mode))
    note(fmt::format("{} cannot be hooked, so the kernel's probes are used, and its times include their cost",
                     name));
  return static_cast<bool>(probed);
}

void PatchEngine::note(const std::string& text) {
  constexpr size_t kMostNotes = 1000;
  if (!text.empty() && noted_.size() < kMostNotes && noted_.insert(text).second)
    collector_.facts().notes.push_back(text);
}

void PatchEngine::miss_program(const Error& failure) {
  collector_.facts().losses.add(Loss::unhooked_programs);
  note(failure.message);
}

void PatchEngine::leave_unhooked(std::string_view object, std::string_view reason) {
  collector_.facts().losses.add(Loss::unhooked_objects);
  note(fmt::format("{} is not hooked: {}", base_name(object), reason));
}

void PatchEngine::mark_ended(Image& image) {
  if (image.ended == 0) image.ended = read_ticks();
  image.watch.reset();
  if (sampler_) sampler_->note_end(image.arena);
}

void PatchEngine::collect(Collector& collector, const Image& image, uint64_t now, const Samples& samples) {
  collector.add(
      image.arena,
      [&](int32_t pid) -> uint64_t {
        if (pid == image.pid || pid == 0) return image.ended != 0 ? image.ended : now;
        const bool alive = pid > 0 && ::kill(pid, 0) == 0;
        return alive ? now : 0;
      },
      samples);
}

Samples PatchEngine::take_samples(const Image& image) {
  return sampler_ ? sampler_->remove(image.arena) : Samples{};
}

// Freeing each arena as soon as it is final keeps memory flat through a build of any length.
void PatchEngine::collect_abandoned() {
  std::erase_if(images_, [&](const auto& entry) {
    const Image& image = entry.second;
    if (image.ended == 0 || !image.arena.is_abandoned()) return false;
    collect(collector_, image, 0, take_samples(image));
    return true;
  });
}

Profile PatchEngine::snapshot() const {
  Collector so_far = collector_;
  for (const auto& [number, image] : images_) collect(so_far, image, read_ticks());
  return so_far.finish(plans_, tick_rate_.nanoseconds_per_tick());
}

bool PatchEngine::has_hooked(uint32_t probe) const {
  return std::ranges::any_of(plans_.plans(), [&](const CachedPlan& cached) {
    return std::ranges::any_of(cached.plan.functions, [&](const PlannedFunction& function) {
      return std::ranges::count(function.probes, probe) > 0;
    });
  });
}

// An image's first process is asked about first, because it may have yet to map its arena.
bool PatchEngine::has_running_programs() const {
  const auto is_running = [](const auto& entry) {
    return !has_ended(entry.second.watch) || !entry.second.arena.is_abandoned();
  };
  return std::ranges::any_of(images_, is_running) ||
         std::ranges::any_of(between_programs_, [](const auto& entry) { return !has_ended(entry.second); });
}

Profile PatchEngine::finish() {
  const uint64_t now = read_ticks();
  for (const auto& [number, image] : images_) image.arena.stop();
  leave_targets();
  const size_t in_use =
      std::ranges::count_if(images_, [](const auto& entry) { return !entry.second.arena.is_abandoned(); });
  if (in_use > 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds{3});
    // Children that outlive the command are reported by the run's loop, and not here.
    if ((options_.ring == nullptr || options_.ring->counts_stacks()) && !has_ended(watch_process(command_)))
      note(fmt::format("{} still running; calls are counted and timed up to this moment",
                       counted(in_use, "program was", "programs were")));
  }
  for (const auto& [number, image] : std::exchange(images_, {}))
    collect(collector_, image, now, take_samples(image));
  if (sampler_) {
    collector_.facts().sampling = sampler_->facts();
    collector_.facts().losses.add(sampler_->losses());
  }
  if (images_made_ == 0 && collector_.facts().losses.counts().empty()) {
    collector_.facts().losses.add(Loss::unhooked_programs);
    note("the command never loaded sonde's hooks: it failed to start, or its loader ran in secure mode");
  }
  if (agent::reads_clock(options_.mode) && ticks_are_counters() && !kernel_trusts_counter())
    note(
        "the kernel found the time-stamp counter unreliable during the run, so times may be wrong; run it "
        "again");
  Profile profile = collector_.finish(plans_, tick_rate_.nanoseconds_per_tick());
  if (script_ == nullptr) describe_plans(profile);
  return profile;
}

std::vector<const ObjectPlan*> PatchEngine::plans_that_matter() const {
  const auto is_root = [&](const auto& function) {
    return std::ranges::any_of(function.probes, [&](uint32_t probe) { return roots_.contains(probe); });
  };
  const auto has_root = [&](const ObjectPlan* plan) {
    return std::ranges::any_of(plan->functions, is_root) || std::ranges::any_of(plan->unpatched, is_root);
  };
  std::set<const ObjectPlan*> beside_roots;
  for (const auto& [image, plans] : plans_by_image_) {
    if (std::ranges::any_of(plans, has_root)) beside_roots.insert(plans.begin(), plans.end());
  }
  // If no root was hooked, every plan matters, since any of them may tell why.
  std::vector<const ObjectPlan*> plans;
  for (const CachedPlan& cached : plans_.plans()) {
    if (beside_roots.empty() || beside_roots.contains(&cached.plan)) plans.push_back(&cached.plan);
  }
  return plans;
}

void PatchEngine::describe_plans(Profile& profile) const {
  constexpr size_t kMostAdvice = 2;
  RunFacts& run = profile.run;
  run.hooked_functions = 0;
  std::set<std::string_view> paths_that_matter;
  for (const ObjectPlan* plan : plans_that_matter()) {
    run.hooked_functions += plan->functions.size();
    paths_that_matter.insert(plan->path);
    const auto taken = taken_skips_.find(plan);
    for (size_t i = 0; i < plan->skipped.size(); ++i) {
      if (taken == taken_skips_.end() || !taken->second.contains(i)) run.skipped.push_back(plan->skipped[i]);
    }
  }
  const auto counts_go = [](const CachedPlan& cached) {
    return cached.header.go_resumption.end != 0 && !cached.plan.functions.empty();
  };
  if (run.has_times && std::ranges::any_of(plans_.plans(), counts_go)) {
    run.notes.emplace_back(
        "Go's times are from samples of its threads, and leave out the time for which a goroutine is parked; "
        "each "
        "call's own duration needs a uprobe, which root gets with --every-call");
  }
  // List the stripped objects, beginning with those whose unnamed functions have the most time or calls.
  std::vector<const Function*> stripped;
  for (const FunctionRow& row : sorted_rows(profile, combined_totals(profile), SortKey::self)) {
    if (row.function->symbol.empty() && paths_that_matter.contains(row.function->path) &&
        std::ranges::count(stripped, row.function->path, &Function::path) == 0) {
      stripped.push_back(row.function);
    }
  }
  // The command itself always gets its advice.
  std::stable_partition(stripped.begin(), stripped.end(), [&](const Function* function) {
    return function->path == plans_.plans().front().plan.path;
  });
  const std::vector<std::string> advice = [&] {
    std::vector<std::string> paths;
    for (size_t i = 0; i < std::min(stripped.size(), kMostAdvice); ++i) paths.push_back(stripped[i]->path);
    return debug_symbols_advice(paths);
  }();
  for (size_t i = 0; i < advice.size(); ++i) {
    run.notes.push_back(
        fmt::format("{0} is stripped; to name the {0}+0x... functions, {1}", stripped[i]->object, advice[i]));
  }
  if (stripped.size() > kMostAdvice) {
    run.notes.push_back(
        counted(stripped.size() - kMostAdvice, "more object is stripped", "more objects are stripped"));
  }
}

}  // namespace sonde::patch
