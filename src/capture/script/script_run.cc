#include "capture/script/script_run.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/files/output_file.h"
#include "capture/calls/address_book.h"
#include "capture/calls/stack_follower.h"
#include "engine/perf/present_code.h"
#include "engine/script/probes.h"
#include "kernel/cpus.h"
#include "script/lower/log.h"
#include "script/run/evaluator.h"

namespace sonde {
namespace {

using namespace script;
using namespace std::chrono_literals;
using Kind = Site::Kind;

// Follows what processes have mapped, so that a script can turn their addresses into names.
class FollowedCode final : public ProcessCode {
 public:
  explicit FollowedCode(RunningKernel& kernel) : follower(kernel) {
    follower.observe([this](Bytes record) { keep_mapping(record); });
  }

  std::vector<uint64_t> stack_in(const Invocation& event) override {
    const TakenStack* stack = follower.read(*source, event.record, event.chunks, nullptr);
    if (stack == nullptr) return {};
    const AddressSpace& space = follower.tasks().space_of(stack->pid);
    for (const uint64_t address : stack->program) book_.add_frame(address, space.place_of(address));
    return stack->program;
  }

  // During an event, an address is looked up in the event's process, and then among the stacks seen so far.
  // Outside an event, only the address book can place it.
  CodePlace place_of(const Invocation& invocation, uint64_t address) override {
    if (invocation.record.empty()) return book_.find(address);
    follower.catch_up(static_cast<uint64_t>(invocation.record[ir::record::kTime]));
    const auto process = static_cast<pid_t>(invocation.record[ir::record::kIds] >> 32);
    const CodePlace place = follower.tasks().space_of(process).place_of(address);
    return place.binary != 0 ? place : book_.find_frame(address).value_or(place);
  }

  Binaries& binaries() override { return follower.binaries(); }

  StackFollower follower;
  ir::RecordSource* source = nullptr;
  pid_t target = 0;

 private:
  void keep_mapping(Bytes bytes) {
    Cursor in{bytes, "a record"};
    PerfRecord record = next_record(in);
    if (record.type != PERF_RECORD_MMAP2 || record.in_kernel()) return;
    const auto [pid, mapping] = perf::read_mapping(record.body);
    const CodePlace place = follower.tasks().space_of(pid).place_of(mapping.start);
    book_.add_mapping({mapping.start, mapping.end, place.address - mapping.start, place.binary},
                      pid == target);
  }

  AddressBook book_;
};

class Runner final : public LiveSource {
 public:
  Runner(CompiledScript& script, ScriptRequest& request, StopSignals& signals, Output& output)
      : program_(*script.program),
        env_(*script.env),
        request_(request),
        signals_(signals),
        output_(output),
        probes_(std::move(script.hooks)) {}

  Result<ScriptRun> run() {
    if (!probes_ && has_events(program_)) {
      std::unique_ptr<Probes> loaded =
          TRY(Probes::create(program_, env_, {request_.only_target, request_.ring_bytes, &code_.binaries()}));
      TRY(loaded->load(true));
      probes_ = std::move(loaded);
    }
    if (probes_) {
      code_.source = probes_->ring();
      shared_ = &probes_->state();
    }
    Globals globals{program_, shared_};
    BpfBackend kernel;
    Evaluator evaluator{program_, globals, services_, constants_, kernel};
    globals_ = &globals;
    evaluator_ = &evaluator;
    services_.prepare_child = [&] { signals_.restore_for_command(); };
    if (!probes_ && env_.target.scope().takes_descendants) live_.ask_perf_about_survivors();
    Result<RunEnding> ending = live_.run({this});
    if (!ending && !has_begun_) return ending.error();
    if (!ending && !is_over_) fail({ending.error().message});
    if (ending) outcome_.ending = ending.take();
    // A timer that was due by the end of the duration still runs.
    if (outcome_.ending.cause == RunEnding::Cause::limit && !is_over_ && !output_.failed())
      poll(Clock::now());
    TRY(finish());
    outcome_.ending.note_survivors(outcome_.shortfalls);
    return std::move(outcome_);
  }

 private:
  using Records = std::vector<std::vector<int64_t>>;

  struct Timer {
    const Handler* handler;
    uint32_t site;
    Clock::time_point due;
  };

  Result<void> start(pid_t command) override {
    constants_ = {command != 0 ? command : env_.target.pid,
                  nanoseconds_of(std::chrono::system_clock::now()) - Clock::now_ns(),
                  probes_ ? probes_->pid_level() : 0};
    code_.target = static_cast<pid_t>(constants_.target);
    if (std::ranges::any_of(program_.handlers, log::has_origin) && probes_) {
      Scope scope = env_.target.scope();
      if (!request_.only_target) scope = {{}, {}, TRY(online_cpus())};
      TRY(code_.follower.follow(scope, command));
      code_.follower.start();
    }
    has_begun_ = true;
    run_all(Kind::begin);
    run_all(Kind::existing_process);
    // The error keeps the command from starting. run() does not report it.
    if (is_over_) return Error{};
    if (probes_) {
      shared_->set_control(kTarget, constants_.target);
      shared_->set_control(kEpoch, constants_.epoch);
      shared_->set_control(kPidLevel, constants_.pid_level);
      is_armed_ = true;
      TRY(probes_->arm(code_.target, [this] { drain(ring_words()); }));
    }
    output_.flush();
    request_.when_ready();
    return {};
  }

  void fail(const Failure& failure) {
    is_over_ = outcome_.has_failed = true;
    if (shared_ != nullptr) shared_->stop();
    output_.flush();
    request_.tell("ERROR: " + (failure.at.source != nullptr
                                   ? describe_error_at(failure.at, failure.message).message
                                   : failure.message));
  }

  void run_one(const Handler& handler, uint32_t site) {
    if (!is_armed_) return evaluate(handler, site, Globals::Phase::disarmed);
    if (handler.kernel_part == kNone && !handler.begins_generation)
      return evaluate(handler, site, Globals::Phase::armed);
    const Result<bool> is_fixed = globals_->take_snapshot(handler);
    if (!is_fixed) return fail({is_fixed.error().message, handler.at});
    if (!*is_fixed) return;
    const Records later = handler.divides_records ? drain_former_generation() : Records{};
    evaluate(handler, site, Globals::Phase::snapshot);
    for (const std::vector<int64_t>& record : later) finish_event(record);
  }

  void finish_event(std::span<const int64_t> record) {
    const size_t index = record[0] >> log::kHandlerShift & 0xffff;
    const auto site = static_cast<uint32_t>(record[0] >> log::kSiteShift);
    // A hook may have withdrawn its log, and the target may have overwritten one.
    if (drops_records_ || index >= program_.handlers.size()) return;
    const Handler& handler = program_.handlers[index];
    if (handler.site().runs_in_kernel() && site < handler.sites->size())
      evaluate(handler, site, Globals::Phase::armed, record);
  }

  // Finishes the records of the generation that has just ended. They are mixed in the ring with records of
  // the present generation, which this returns so that they can be finished after the timer.
  Records drain_former_generation() {
    ir::RecordSource& ring = *probes_->ring();
    const int64_t present = shared_->generation();
    Records later;
    for (const uint64_t end = ring.reserved();
         ring.consumed() < end && end - ring.consumed() <= request_.ring_bytes;) {
      const std::span<const int64_t> record = ring.next();
      if (record.empty()) continue;  // A handler is in the middle of writing it.
      if ((record[0] >> log::kGenerationShift & 1) == present) {
        later.emplace_back(record.begin(), record.end());
      } else {
        finish_event(record);
      }
    }
    return later;
  }

  void evaluate(const Handler& handler, uint32_t site, Globals::Phase phase,
                std::span<const int64_t> record = {}) {
    globals_->begin(phase);
    const Evaluator::Outcome outcome = evaluator_->run(handler, site, record);
    // A process that was there at the start may have ended since.
    const Site& where = (*handler.sites)[site];
    if (outcome.failure && where.kind == Kind::existing_process &&
        !watch_process(static_cast<pid_t>(where.number)))
      return;
    if (outcome.failure) fail(*outcome.failure);
    if (outcome.exit == Evaluator::Exit::none && !outcome.failure) return;
    is_over_ = true;
    if (shared_ != nullptr) shared_->stop();
    // The kernel could not know that the script had ended, so the events that it has sent since must not
    // count.
    drops_records_ |= outcome.exit == Evaluator::Exit::by_sonde || outcome.failure;
  }

  // After exit(), the remaining begin probes still run, as do those at the end. After an error, only the
  // latter do.
  void run_all(Kind kind) {
    std::vector<std::pair<const Handler*, uint32_t>> all;
    for (const Handler& handler : program_.handlers) {
      for (uint32_t site = 0; handler.site().kind == kind && site < handler.sites->size(); ++site)
        all.emplace_back(&handler, site);
    }
    std::ranges::stable_sort(all, {}, [](const auto& one) { return (*one.first->sites)[one.second].number; });
    const bool had_failed = outcome_.has_failed;
    for (const auto& [handler, site] : all) {
      if (outcome_.has_failed == had_failed && (!is_over_ || kind <= Kind::error || kind == Kind::metrics))
        run_one(*handler, site);
    }
  }

  bool has_sites(Kind kind) const {
    return std::ranges::any_of(program_.handlers,
                               [&](const Handler& handler) { return handler.site().kind == kind; });
  }

  // Finishes events from the ring, and returns whether there were any. The limit leaves time for timers and
  // Ctrl-C, however fast events come.
  bool drain(size_t most_words) {
    ir::RecordSource* ring = probes_ ? probes_->ring() : nullptr;
    const int64_t start = Clock::now_ns();
    size_t taken = 0;
    while (ring != nullptr && taken < most_words) {
      const std::span<const int64_t> record = ring->next();
      if (record.empty()) break;
      finish_event(record);
      taken += record.size() + 1;
    }
    is_behind_ = taken >= most_words;
    if (!is_behind_) code_.follower.catch_up(static_cast<uint64_t>(start));
    return taken != 0;
  }
  size_t ring_words() const { return request_.ring_bytes / 8; }

  Clock::duration period_of(const Site& site) {
    return std::chrono::nanoseconds{std::uniform_int_distribution<int64_t>{
        site.number - site.spread, site.number + site.spread}(services_.random)};
  }

  // Runs the timers that are due, and returns when the next one is. A tick that is missed altogether is
  // dropped.
  Clock::time_point run_timers() {
    Clock::time_point next = Clock::time_point::max();
    std::ranges::stable_sort(timers_, {}, &Timer::due);
    for (Timer& timer : timers_) {
      const Site& site = (*timer.handler->sites)[timer.site];
      if (!is_over_ && timer.due <= std::min(Clock::now(), live_.deadline())) {
        drain(ring_words());
        if (!has_kernel_stopped()) run_one(*timer.handler, timer.site);
        timer.due += period_of(site);
        const std::chrono::nanoseconds period{site.number};
        timer.due += std::max(Clock::now() - timer.due, Clock::duration{}) / period * period;
      }
      next = std::min(next, timer.due);
    }
    return next;
  }

  bool has_kernel_stopped() {
    if (shared_ != nullptr && shared_->control(kRunning) == 0) is_over_ = true;
    return is_over_;
  }

  void read_input() {
    std::array<char, 4096> bytes{};
    const ssize_t size = ::read(input_.get(), bytes.data(), bytes.size());
    // The loop goes on watching the descriptor, so at the end of input it is made a copy of the one for
    // signals.
    if (size <= 0) ::dup3(signals_.descriptor(), input_.get(), O_CLOEXEC);
    for (const char c : std::span{bytes}.first(static_cast<size_t>(std::max<ssize_t>(size, 0)))) {
      services_.input = c;
      run_all(Kind::input_character);
      if (line_.size() + 1 < static_cast<size_t>(program_.limits.text_size)) line_ += c;
      if (c != '\n') continue;
      services_.input = std::exchange(line_, {});
      run_all(Kind::input_line);
    }
  }

  void write_metrics() {
    constexpr unsigned kReadable = 0644;
    if (request_.metrics.empty() || outcome_.has_failed) return;
    drain(ring_words());
    services_.metrics.clear();
    run_all(Kind::metrics);
    const Result<void> written = [&]() -> Result<void> {
      const std::unique_ptr<Sink> file = TRY(create_output_file(request_.metrics, kReadable));
      file->write(services_.metrics);
      return file->finish();
    }();
    if (!written) fail({written.error().message});
  }

  void start_timers_and_services() {
    const Clock::time_point start = live_.start_time();
    metrics_due_ = start;
    for (const Handler& handler : program_.handlers) {
      for (uint32_t site = 0; handler.site().kind == Kind::timer && site < handler.sites->size(); ++site)
        timers_.push_back({&handler, site, start + period_of((*handler.sites)[site])});
    }
    if (has_sites(Kind::input_line) || has_sites(Kind::input_character)) {
      input_ = Fd{::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)};
      live_.serve(input_.get(), [&] { read_input(); });
    }
    if (probes_ && probes_->descriptor() >= 0)
      live_.serve(probes_->descriptor(), [this] { probes_->serve(); });
  }

  // The ring is polled, since a wake-up by the kernel would cost the target an interrupt for each event.
  Clock::time_point poll(Clock::time_point /*now*/) override {
    if (!std::exchange(has_polled_, true)) start_timers_and_services();
    if (probes_) probes_->tend();
    const bool was_busy = drain(ring_words() / 16);
    const Clock::time_point next_timer = run_timers();
    if (!request_.metrics.empty() && !is_over_ && Clock::now() >= metrics_due_) {
      write_metrics();
      metrics_due_ = Clock::now() + 1s;
    }
    output_.flush();
    if (has_kernel_stopped() || output_.failed()) live_.end(RunEnding::Cause::limit);
    Clock::duration rest = probes_ ? 10ms : 1000ms;
    if (was_busy) rest = is_behind_ ? 0ms : 2ms;
    return std::min(next_timer, Clock::now() + rest);
  }

  bool has_survivors() const override { return probes_ && probes_->has_running_targets(); }

  Result<void> finish() {
    if (is_armed_) {
      TRY(probes_->disarm());
      drain(SIZE_MAX);
      TRY(globals_->gather_last());
      is_armed_ = false;
      if (shared_->control(kFailures) != 0 && !outcome_.has_failed && !drops_records_) {
        const size_t index = static_cast<size_t>(shared_->control(kFailedHandler)) % program_.handlers.size();
        fail(failure_in(program_.handlers[index], shared_->control(kFailedNode),
                        shared_->control(kFailedAddress), program_));
      }
      outcome_.shortfalls = probes_->shortfalls();
    }
    is_over_ = true;
    write_metrics();
    run_all(outcome_.has_failed ? Kind::error : Kind::end);
    TRY(output_.finish());
    RunFacts facts;
    code_.follower.add_shortfalls(facts);
    for (const auto& [loss, count] : facts.losses.counts())
      outcome_.shortfalls.push_back(describe_loss(loss, count));
    // Commands that system() has started get a second to end, so that their output does not follow the
    // prompt.
    const Clock::time_point enough = Clock::now() + 1s;
    for (const pid_t child : services_.children) {
      while (::waitpid(child, nullptr, WNOHANG) == 0 && Clock::now() < enough) ::usleep(1000);
    }
    return {};
  }

  const Program& program_;
  Environment& env_;
  ScriptRequest& request_;
  StopSignals& signals_;
  Output& output_;
  FollowedCode code_{env_.kernel};
  Services services_{program_.limits, output_, code_, request_.tell};
  Constants constants_;
  std::unique_ptr<EventEngine> probes_;  // This and `shared_` are null if the script has no events.
  SharedState* shared_ = nullptr;
  Globals* globals_ = nullptr;
  Evaluator* evaluator_ = nullptr;
  std::vector<Timer> timers_;
  LiveRun live_{request_.launch, env_.target.scope(), request_.duration, signals_};
  Clock::time_point metrics_due_;
  Fd input_;
  std::string line_;
  bool has_begun_ = false;
  bool has_polled_ = false;
  bool is_armed_ = false;
  bool is_over_ = false;
  // sonde's part of a handler has ended the script, so later records are ignored.
  bool drops_records_ = false;
  bool is_behind_ = false;  // The last drain() stopped at its limit.
  ScriptRun outcome_;
};

}  // namespace

Result<void> verify_script(const CompiledScript& script) {
  if (script.hooks || !has_events(*script.program)) return {};
  Binaries binaries;
  return TRY(Probes::create(*script.program, *script.env,
                            {false, static_cast<size_t>(::getpagesize()), &binaries}))
      ->load(false);
}

Result<ScriptRun> run_script(CompiledScript& script, ScriptRequest request, StopSignals& signals) {
  const std::unique_ptr<Output> output = TRY(Output::open(request.output, *script.program));
  return Runner{script, request, signals, *output}.run();
}

}  // namespace sonde
