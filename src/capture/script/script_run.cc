#include "capture/script/script_run.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/files/output_file.h"
#include "capture/script/log_queue.h"
#include "capture/script/script_code.h"
#include "engine/script/probes.h"
#include "kernel/cpus.h"
#include "script/lower/log.h"
#include "script/run/evaluator.h"

namespace sonde {
namespace {

using namespace script;
using namespace std::chrono_literals;
using Kind = Site::Kind;

class Runner final : public LiveSource {
 public:
  Runner(CompiledScript& script, ScriptRequest& request, StopSignals& signals, Output& output)
      : program_(*script.program),
        env_(*script.env),
        request_(request),
        signals_(signals),
        output_(output),
        hooks_(std::move(script.hooks)) {}

  Result<ScriptRun> run() {
    TRY(gather_engines());
    Globals globals{program_, states_};
    BpfBackend kernel;
    Evaluator evaluator{program_, globals, services_, constants_, kernel};
    globals_ = &globals;
    evaluator_ = &evaluator;
    services_.prepare_child = [&] { signals_.restore_for_command(); };
    if (engines_.empty() && env_.target.scope().takes_descendants) live_.ask_perf_about_survivors();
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

  Result<void> gather_engines() {
    if (hooks_) engines_.push_back(hooks_.get());
    if (program_.engines.contains(Engine::kernel)) {
      probes_ = TRY(Probes::create(
          program_, env_,
          {request_.only_target, request_.ring_bytes, &code_.binaries(), hooks_ ? hooks_->keeper() : 0}));
      TRY(probes_->load(true));
      engines_.push_back(probes_.get());
    }
    for (EventEngine* engine : engines_) {
      states_[engine->state().engine] = &engine->state();
      if (engine->ring() != nullptr) logs_.add(engine->state().engine, *engine->ring());
    }
    return {};
  }

  Result<void> follow_code(pid_t command) {
    code_.set_target(static_cast<pid_t>(constants_.target));
    if (engines_.empty() || std::ranges::none_of(program_.handlers, &Handler::names_addresses)) return {};
    if (hooks_) {
      hooks_->watch_loads([this](const patch::ObjectLoad& load) { return code_.add_load(load); });
      return {};
    }
    const Scope scope = request_.only_target ? env_.target.scope() : Scope{{}, {}, TRY(online_cpus())};
    return code_.follow(scope, command, probes_->ring());
  }

  // Arming hooks takes a while, so the engines are started together afterwards.
  Result<void> arm() {
    globals_->share_constants();
    is_armed_ = !engines_.empty();
    for (EventEngine* engine : engines_) {
      engine->state().set_control(kTarget, constants_.target);
      engine->state().set_control(kPidLevel, constants_.pid_level);
      TRY(engine->arm(static_cast<pid_t>(constants_.target), [this] { drain(ring_words()); }));
    }
    for (EventEngine* engine : engines_) {
      if (!engine->starts_as_it_is_armed()) engine->state().start();
    }
    return {};
  }

  Result<void> start(pid_t command) override {
    constants_ = {command != 0 ? command : env_.target.pid, probes_ ? probes_->pid_level() : 0};
    TRY(follow_code(command));
    has_begun_ = true;
    run_all(Kind::begin);
    run_all(Kind::existing_process);
    // The error keeps the command from starting. run() does not report it.
    if (is_over_) return Error{};
    TRY(arm());
    output_.flush();
    request_.when_ready();
    return {};
  }

  void end_script() {
    is_over_ = true;
    for (EventEngine* engine : engines_) engine->state().stop();
  }

  void fail(const Failure& failure) {
    outcome_.has_failed = true;
    end_script();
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
    const Records later = handler.divides_records ? drain_former_generation(handler.engine) : Records{};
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

  // Finishes the engine's records of the generation that has just ended. They are mixed in its ring with
  // records of the present generation. This returns those, and the other engine's that follow one of them, so
  // that they can be finished after the timer.
  Records drain_former_generation(Engine engine) {
    const int64_t present = states_.at(engine)->generation();
    const uint64_t end = logs_.end_of(engine);
    Records later;
    for (uint64_t left = 0; (left = logs_.left_before(engine, end)) != 0 && left <= request_.ring_bytes;) {
      const std::optional<LogQueue::Log> log = logs_.next();
      // Without a log, a handler is in the middle of writing one.
      if (!log || log->words[0] == ir::Ring::kWithdrawn) continue;
      if (log->engine == engine ? (log->words[0] >> log::kGenerationShift & 1) == present : !later.empty()) {
        later.emplace_back(log->words.begin(), log->words.end());
      } else {
        finish_event(log->words);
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
    end_script();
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
    const int64_t start = Clock::now_ns();
    size_t taken = 0;
    while (taken < most_words) {
      const std::optional<LogQueue::Log> log = logs_.next();
      if (!log) break;
      finish_event(log->words);
      taken += log->words.size() + 1;
    }
    is_behind_ = taken >= most_words;
    if (!is_behind_) code_.catch_up(start);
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
    const auto has_stopped = [](EventEngine* engine) { return engine->state().control(kRunning) == 0; };
    if (std::ranges::any_of(engines_, has_stopped)) end_script();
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
    for (EventEngine* engine : engines_) {
      if (engine->descriptor() >= 0) live_.serve(engine->descriptor(), [engine] { engine->serve(); });
    }
  }

  // The ring is polled, since a wake-up by the kernel would cost the target an interrupt for each event.
  Clock::time_point poll(Clock::time_point /*now*/) override {
    if (!std::exchange(has_polled_, true)) start_timers_and_services();
    for (EventEngine* engine : engines_) engine->tend();
    const bool was_busy = drain(ring_words() / 16);
    const Clock::time_point next_timer = run_timers();
    if (!request_.metrics.empty() && !is_over_ && Clock::now() >= metrics_due_) {
      write_metrics();
      metrics_due_ = Clock::now() + 1s;
    }
    output_.flush();
    if (has_kernel_stopped() || output_.failed()) live_.end(RunEnding::Cause::limit);
    Clock::duration rest = !engines_.empty() ? 10ms : 1000ms;
    if (was_busy) rest = is_behind_ ? 0ms : 2ms;
    return std::min(next_timer, Clock::now() + rest);
  }

  bool has_survivors() const override {
    return std::ranges::any_of(engines_, &EventEngine::has_running_targets);
  }

  // Reports the first failure of an engine's handlers, if its log has been lost.
  void check_for_failure(const SharedState& shared) {
    if (shared.control(kFailures) == 0 || outcome_.has_failed || drops_records_) return;
    const size_t index = static_cast<size_t>(shared.control(kFailedHandler)) % program_.handlers.size();
    fail(failure_in(program_.handlers[index], shared.control(kFailedNode), shared.control(kFailedAddress),
                    program_));
  }

  Result<void> disarm() {
    for (EventEngine* engine : engines_) engine->stop();
    for (EventEngine* engine : engines_) TRY(engine->disarm());
    logs_.close();
    drain(SIZE_MAX);
    TRY(globals_->gather_last());
    is_armed_ = false;
    for (EventEngine* engine : engines_) {
      check_for_failure(engine->state());
      std::ranges::move(engine->shortfalls(), std::back_inserter(outcome_.shortfalls));
    }
    return {};
  }

  Result<void> finish() {
    if (is_armed_) TRY(disarm());
    is_over_ = true;
    write_metrics();
    run_all(outcome_.has_failed ? Kind::error : Kind::end);
    TRY(output_.finish());
    const Losses losses = code_.losses();
    for (const auto& [loss, count] : losses.counts())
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
  ScriptCode code_{env_.kernel};
  Services services_{program_.limits, output_, code_, request_.tell};
  Constants constants_;
  // Each is null unless the script has events for it.
  std::unique_ptr<HookProbes> hooks_;
  std::unique_ptr<Probes> probes_;
  std::vector<EventEngine*> engines_;
  std::map<Engine, SharedState*> states_;
  LogQueue logs_;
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
  if (!script.program->engines.contains(Engine::kernel)) return {};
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
