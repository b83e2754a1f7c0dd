#include "engine/patch/sampling/call_sampler.h"

#include <poll.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "engine/patch/agent_channel.h"
#include "target/control/stray_signal.h"
#include "target/process.h"

namespace sonde::patch {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostStackFrames = 1 << 22;  // For one program. Stacks share their outer frames.
constexpr auto kPollPeriod = 1930us;
constexpr auto kInterruptPeriod = 230us;
constexpr auto kSlowInterruptPeriod = 940us;
// Perf events may be unable to see the kernel. ptrace takes over once a thread's unseen time exceeds the
// tolerable share by kMostUnseenNs.
constexpr double kMostUnseenNs = 10e6;
constexpr double kTolerableKernelShare = 0.05;

// A thread that is exiting may still run destructors and the handlers of atexit.
bool is_recording(const agent::ThreadRecord& record) {
  const bool is_held =
      record.state == agent::RecordState::in_use || record.state == agent::RecordState::exiting;
  return is_held && record.ended <= record.last && record.tid > 0;
}

// A seccomp filter may refuse the call outright. Otherwise the kernel answers that sonde is not traced.
bool has_ptrace() { return ::ptrace(PTRACE_INTERRUPT, ::getpid(), nullptr, nullptr) != 0 && errno == ESRCH; }

}  // namespace

Result<std::unique_ptr<CallSampler>> CallSampler::create(std::vector<pid_t> threads, pid_t command,
                                                         bool every_call, int events) {
  std::unique_ptr<CallSampler> made{new CallSampler{every_call}};
  made->timer_ = Fd{::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)};
  if (!made->timer_ || !watch_for_input(events, made->timer_))
    return os_error(errno, "cannot create a timer");
  if (Result<std::unique_ptr<PerfTicks>> perf = PerfTicks::open(std::move(threads)))
    made->perf_ = perf.take();
  if ((!made->perf_ || !made->perf_->sees_kernel()) && has_ptrace()) {
    made->interrupter_ = TRY(Interrupter::create(command));
    watch_for_input(events, made->interrupter_->descriptor());
  }
  if (!made->perf_ && !made->interrupter_) return error("perf events and ptrace are both refused");
  made->last_tick_ = Steady::now();
  made->set_timer(kPollPeriod);
  return made;
}

// Reading that file takes the same right as ptrace does.
bool CallSampler::can_sample(pid_t pid) { return read_setting(proc_folder(pid) + "/syscall").has_value(); }

Result<void> CallSampler::add(const Arena& arena, pid_t pid) {
  Mapping mapping =
      TRY(Mapping::create(arena.file(), agent::whole_arena_size(arena.size()), "shared memory"));
  Program& program =
      programs_.emplace(&arena, Program{{arena, std::move(mapping), objects_}, pid}).first->second;
  program.processes.try_emplace(pid, above_programs_, pid);
  if (perf_ && every_call_) perf_->start();
  return {};
}

void CallSampler::note_end(const Arena& arena) {
  if (const auto found = programs_.find(&arena); found != programs_.end())
    found->second.processes.erase(found->second.pid);
}

// A forked child sends sonde no message, so it is found by the record that it takes.
void CallSampler::find_forks(Program& program) {
  std::set<pid_t> forks;
  for (uint32_t i = 0; i < program.view.record_count(); ++i) {
    const agent::ThreadRecord& record = program.view.record(i);
    if (is_recording(record) && record.pid != program.pid) forks.insert(record.pid);
  }
  // A child that was killed has not freed its record.
  std::erase_if(forks, [](pid_t pid) { return pid <= 0 || (::kill(pid, 0) != 0 && errno == ESRCH); });
  std::erase_if(program.processes, [&](const auto& entry) {
    return entry.first != program.pid && !forks.contains(entry.first);
  });
  for (const pid_t pid : forks) program.processes.try_emplace(pid, above_programs_, pid);
}

Samples CallSampler::remove(const Arena& arena) {
  const auto found = programs_.find(&arena);
  if (found == programs_.end()) return {};
  Program& program = found->second;
  program.processes.clear();
  find_threads(program);
  drain_perf();
  if (interrupter_) interrupter_->forget(program.view);
  absl::erase_if(threads_, [&](const auto& entry) { return entry.second.program == &program; });
  Samples samples = std::move(program.view.samples());
  programs_.erase(found);
  return samples;
}

// A hold may be shorter than the time between two polls, so there is a poll at each of its ends.
void CallSampler::begin_hold(pid_t pid) {
  if (Steady::now() >= next_poll_at_) tick();
  holds_.emplace(std::piecewise_construct, std::tuple{pid}, std::tie(above_holds_, pid));
}

void CallSampler::end_hold(pid_t pid) {
  const auto hold = holds_.find(pid);
  if (hold == holds_.end()) return;
  if (Steady::now() >= next_poll_at_) tick();
  holds_.erase(hold);
}

bool CallSampler::serve(int descriptor) {
  if (descriptor == timer_.get()) {
    tick();
  } else if (interrupter_ && descriptor == interrupter_->descriptor().get()) {
    collect_interrupted();
  } else {
    return false;
  }
  return true;
}

void CallSampler::set_timer(Steady::duration delay) const {
  const itimerspec once{{}, {delay / 1s, (delay % 1s) / 1ns}};
  ::timerfd_settime(timer_.get(), 0, &once, nullptr);
}

// The period is random, and slow to follow the threads, so that polls keep step with no rhythm of theirs.
CallSampler::Steady::duration CallSampler::next_period() {
  constexpr auto kLongestLull = 100ms;
  Steady::duration period = kPollPeriod;
  // Where no CPU is free, sonde's own work takes one from the program, and each stop may move a thread.
  if (last_tick_ < busy_at_ + kLongestLull && running_threads_ < cpus_)
    period = has_many_samples() ? kSlowInterruptPeriod : kInterruptPeriod;
  return period * std::uniform_int_distribution{75, 125}(random_) / 100;
}

// One poll: finds new threads, takes the samples of perf events, looks at each thread, and sets the timer.
void CallSampler::tick() {
  constexpr int kSmoothing = 8;
  constexpr auto kLongestSpin = 40us;
  constexpr int kIdleShare = 4;  // sonde idles this many times as long as polling takes.
  const Steady::time_point woken = Steady::now();
  for (auto& [arena, program] : programs_) find_forks(program);
  for (auto& [arena, program] : programs_) find_threads(program);
  const Steady::duration finding = Steady::now() - woken;
  drain_perf();
  // A thread that has ended is kept for its last samples, until another takes its record.
  absl::erase_if(threads_, [](const auto& entry) {
    const auto& [tid, thread] = entry;
    return thread.program->view.record(thread.record).tid != tid;
  });

  const Steady::time_point start = Steady::now();
  const double elapsed_ns = nanoseconds_of(start - std::exchange(last_tick_, start));
  had_queues_ = std::exchange(running_threads_, 0) > cpus_;
  for (auto& [arena, program] : programs_) poll_threads(program, elapsed_ns);
  const Steady::time_point polled = Steady::now();
  poll_gap_ += (kIdleShare * (finding + (polled - start)) - poll_gap_) / kSmoothing;
  next_poll_at_ = polled + poll_gap_;
  set_timer(std::max(next_period(), poll_gap_));
  // Spin, because a thread on another CPU stops sooner than sonde could sleep and wake. That is of no use if
  // all CPUs are busy, since sonde may have displaced the thread.
  if (!interrupter_ || running_threads_ >= cpus_) return;
  while (interrupter_->awaited() != 0 && Steady::now() < polled + kLongestSpin) collect_interrupted();
}

void CallSampler::find_threads(Program& program) {
  for (uint32_t i = 0; i < program.view.record_count(); ++i) {
    const agent::ThreadRecord& record = program.view.record(i);
    if (perf_ && record.log != 0) perf_->start();
    if (!needs_stacks(record) && record.latest_fork == 0 && !above_programs_.contains(record.pid) &&
        !above_holds_.contains(record.pid))
      continue;
    // The id is copied, since the record may pass to another thread at any moment.
    const pid_t tid = record.tid;
    // A thread that has gone on to another program has left its record here.
    Thread& thread = threads_[tid];
    const bool is_known = thread.program == &program && thread.record == i;
    if (!is_known && (thread.program == nullptr || is_recording(record)))
      thread = {&program, i, task_of(record.pid, tid)};
  }
}

// Each thread gets one try at opening the folder, since another's may have failed only because it had ended.
const TaskFolder* CallSampler::folder_for(Thread& thread, pid_t pid) {
  Program& program = *thread.program;
  if (const auto found = program.folders.find(pid); found != program.folders.end()) return &found->second;
  if (!thread.folder_failure) {
    if (std::optional<TaskFolder> folder = TaskFolder::open(pid, thread.task, program.view.arena().file()))
      return &program.folders.emplace(pid, *std::move(folder)).first->second;
    const bool is_refused = !may_access(proc_folder(pid) + "/mem", R_OK) && errno == EACCES;
    thread.folder_failure = is_refused ? TaskFolder::State::refused : TaskFolder::State::ended;
  }
  if (thread.folder_failure == TaskFolder::State::refused && needs_stacks(program.view.record(thread.record)))
    unsampled_.insert(thread.task.id);
  return nullptr;
}

void CallSampler::poll_threads(Program& program, double elapsed_ns) {
  std::map<pid_t, TaskFolder> unused = std::exchange(program.folders, {});
  for (uint32_t i = 0; i < program.view.record_count(); ++i) {
    const agent::ThreadRecord& record = program.view.record(i);
    const pid_t pid = record.pid;
    const pid_t tid = record.tid;
    const auto found = is_recording(record) ? threads_.find(tid) : threads_.end();
    if (found == threads_.end() || found->second.program != &program || found->second.record != i) continue;
    Thread& thread = found->second;
    program.folders.insert(unused.extract(pid));
    if (const TaskFolder* folder = folder_for(thread, pid)) poll_thread(thread, *folder, pid, elapsed_ns);
  }
}

void CallSampler::poll_thread(Thread& thread, const TaskFolder& folder, pid_t pid, double elapsed_ns) {
  const bool is_wanted = needs_stacks(thread.program->view.record(thread.record));
  const bool is_awaited = interrupter_ && interrupter_->is_awaited(thread.task.id);
  const bool is_due = !is_awaited && thread.pacing.is_due(last_tick_);
  const std::optional<Steady::duration> preempted = is_due ? preempt(thread, folder) : std::nullopt;
  BlockedCall call;
  const TaskFolder::State state =
      is_awaited ? TaskFolder::State::running : folder.read_state(thread.task, call);
  const bool is_running = state == TaskFolder::State::running;
  if (is_running && is_wanted && is_for_ptrace(thread, folder, elapsed_ns) && is_due)
    interrupt(thread, folder, pid, preempted);
  if (preempted) preempter_->give_back();

  if (state == TaskFolder::State::blocked) {
    if (!perf_) thread.pacing.pass(last_tick_, elapsed_ns);
    take_blocked(thread, folder, pid, call, elapsed_ns);
    return;
  }
  thread.wait.reset();
  running_threads_ += is_running ? 1 : 0;
  if (state == TaskFolder::State::refused && is_wanted) unsampled_.insert(thread.task.id);
}

// Where threads queue for the CPUs, a preemption would let another one in, and most samples find their thread
// in the queue anyway.
std::optional<CallSampler::Steady::duration> CallSampler::preempt(const Thread& thread,
                                                                  const TaskFolder& folder) {
  if (!thread.pacing.needs_preemption() || had_queues_) return std::nullopt;
  if (!preempter_) preempter_.emplace();
  const std::optional<int> cpu = folder.cpu_of(thread.task);
  return cpu ? preempter_->take(*cpu) : std::nullopt;
}

SampleKey CallSampler::key_for(const Thread& thread, const ThreadState& state, uint32_t node) {
  SampledProgram& program = thread.program->view;
  // Where every call is timed, the tree has the paths, and a sample need only tell the function.
  const bool keeps_paths = !every_call_ && program.samples().stacks.size() < kMostStackFrames;
  const WalkedStack walked = walk_stack(program, state, keeps_paths ? SIZE_MAX : 1);
  const bool is_truncated = !walked.frames.empty() && walked.frames.back() == frame::kTruncated;
  if (is_truncated && !every_call_ && !state.is_blocked) ++truncated_count_;
  NodeId stack = CallTree::kRoot;
  for (auto frame = walked.frames.rbegin(); frame != walked.frames.rend(); ++frame)
    stack = program.samples().stacks.child(stack, *frame);
  return {node, stack, walked.activity};
}

void CallSampler::take_blocked(Thread& thread, const TaskFolder& folder, pid_t pid, const BlockedCall& call,
                               double elapsed_ns) {
  SampledProgram& program = thread.program->view;
  const agent::ThreadRecord& record = program.record(thread.record);
  const bool is_held = above_holds_.contains(pid);
  // A fork that has made no hooked call is not yet known, but its time will be in the calls that it
  // inherited.
  const bool awaits_fork = record.latest_fork != 0 && (call.number == SYS_wait4 || call.number == SYS_waitid);
  const bool awaits_child =
      awaits_fork || ((is_held || above_programs_.contains(pid)) && folder.awaits_child(thread.task, call));
  if (!awaits_child && !needs_stacks(record)) return;
  const std::optional<TaskFolder::Schedule> schedule = folder.read_schedule(thread.task);
  std::optional<uint64_t> sleeps;
  if (!thread.wait || !thread.blocked_time.is_same_wait(schedule)) {
    thread.wait = key_for(thread, {pid, thread.task.id, {call.pc, call.sp}, {}, true}, record.current);
    // If the thread has woken meanwhile, its stack was changing. The next poll makes up for this one.
    BlockedCall again;
    if (folder.read_state(thread.task, again) != TaskFolder::State::blocked || again != call)
      return thread.wait.reset();
    sleeps = folder.count_sleeps(thread.task);
  }
  const SampleWeight weight = thread.blocked_time.weigh(schedule, sleeps, last_tick_, elapsed_ns);
  SampleKey key = *thread.wait;
  if (key.activity != Activity::running) return;
  key.activity = Activity::blocked;
  if (awaits_child) key.activity = is_held ? Activity::awaiting_sonde : Activity::awaiting_child;
  program.samples().weights[key].add(weight);
}

bool CallSampler::may_get_stray_signal(const Thread& thread, const TaskFolder& folder) {
  constexpr double kLongestForkNs = 100e6;
  const uint64_t latest_fork = thread.program->view.record(thread.record).latest_fork;
  const double age_ns = static_cast<double>(read_ticks() - latest_fork) * tick_rate_.nanoseconds_per_tick();
  return sonde::may_get_stray_signal(folder.path_of(thread.task), age_ns < kLongestForkNs);
}

// Adds to the time that the running thread's next sample stands for, and says whether ptrace is to take it.
bool CallSampler::is_for_ptrace(Thread& thread, const TaskFolder& folder, double elapsed_ns) {
  if (!interrupter_) return false;
  InterruptPacing& pacing = thread.pacing;
  pacing.run(elapsed_ns);
  if (perf_) {
    // Samples by perf events reduce this. If they see only user mode, what builds up is time in the kernel.
    pacing.unsampled_ns = std::max(pacing.unsampled_ns - kTolerableKernelShare * elapsed_ns, 0.0);
    if (pacing.unsampled_ns < kMostUnseenNs || may_get_stray_signal(thread, folder)) return false;
    perf_.reset();
    for (auto& [id, other] : threads_) other.pacing.unsampled_ns = std::max(other.pacing.unsampled_ns, 0.0);
  }
  busy_at_ = last_tick_;
  return true;
}

void CallSampler::interrupt(Thread& thread, const TaskFolder& folder, pid_t pid,
                            std::optional<Steady::duration> preempted) {
  if (may_get_stray_signal(thread, folder)) {
    if (thread.pacing.skip() > kMostUnseenNs) unsampled_.insert(thread.task.id);
    return;
  }
  thread.pacing.begin(folder, thread.task, preempted);
  if (!interrupter_->interrupt(thread.program->view, thread.record, pid, thread.task.id,
                               folder.path_of(thread.task))) {
    unsampled_.insert(thread.task.id);
    thread.pacing.unsampled_ns = 0;
  }
}

void CallSampler::collect_interrupted() {
  interrupter_->collect([&](const ThreadState& state, uint64_t ticks, bool was_in_kernel) {
    const auto found = threads_.find(state.tid);
    if (found == threads_.end()) return;
    Thread& thread = found->second;
    const SampleWeight weight = thread.pacing.end(was_in_kernel);
    thread.blocked_time.add_stop(weight.cost_ns);
    take_running(state, ticks, weight);
  });
}

void CallSampler::drain_perf() {
  if (!perf_) return;
  perf_->drain(tick_rate_.nanoseconds_per_tick(),
               [&](const ThreadState& state, uint64_t ticks, const SampleWeight& weight) {
                 take_running(state, ticks, weight);
               });
  if (has_many_samples()) perf_->slow_down();
}

void CallSampler::take_running(const ThreadState& state, uint64_t ticks, const SampleWeight& weight) {
  const auto found = threads_.find(state.tid);
  if (found == threads_.end()) return;
  Thread& thread = found->second;
  if (perf_) thread.pacing.unsampled_ns -= weight.ns + weight.cost_ns;
  SampledProgram& program = thread.program->view;
  const agent::ThreadRecord& record = program.record(thread.record);
  if (record.tid != state.tid || (record.state == agent::RecordState::free && ticks > record.last)) return;
  const uint32_t node =
      every_call_ ? program.record_offset(thread.record) : program.node_at(thread.record, ticks);
  if (node == 0) return;
  program.samples().weights[key_for(thread, state, node)].add(weight);
  ++sample_count_;
  sampled_ns_ += weight.ns + weight.cost_ns;
}

void CallSampler::stop() {
  set_timer({});
  // A thread that has still not stopped by then is let go when sonde exits.
  const Steady::time_point limit = Steady::now() + 1s;
  while (interrupter_ && interrupter_->awaited() != 0 && Steady::now() < limit) {
    pollfd stopped{interrupter_->descriptor().get(), POLLIN, 0};
    ::poll(&stopped, 1, 1);
    collect_interrupted();
  }
}

// A few stacks are always cut short by chance, and change no figure by more than its error.
Losses CallSampler::losses() const {
  constexpr uint64_t kFew = 200;
  Losses losses;
  losses.add(Loss::unsampled_threads, unsampled_.size());
  if (truncated_count_ > kFew + sample_count_ / 10) losses.add(Loss::truncated_stacks, truncated_count_);
  return losses;
}

SamplingFacts CallSampler::facts() const {
  const char* sampler = "ptrace";
  if (perf_) sampler = perf_->sees_kernel() ? "perf" : "perf-user";
  const double period_ns = sample_count_ != 0 ? sampled_ns_ / static_cast<double>(sample_count_)
                                              : nanoseconds_of(kInterruptPeriod);
  return {sampler, sample_count_, std::llround(period_ns)};
}

}  // namespace sonde::patch
