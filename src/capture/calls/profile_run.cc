#include "capture/calls/profile_run.h"

namespace sonde {

Result<ProfileRun> run_profile(const ProfileRequest& request, RunningKernel& kernel, StopSignals& signals) {
  ProfileRun run;
  run.recorder = TRY(CallRecorder::create(request.calls, kernel));
  CallRecorder& recorder = *run.recorder;
  RunLoop loop{signals};
  Launch launch = request.launch;
  TRY(recorder.prepare(launch, loop));
  std::chrono::system_clock::time_point started;
  Clock::time_point start;
  launch.before_exec = [&](pid_t command) -> Result<void> {
    TRY(recorder.attach(command));
    started = std::chrono::system_clock::now();
    start = Clock::now();
    recorder.start();
    return {};
  };
  std::optional<Child> command = TRY(loop.begin(launch, request.calls.scope));
  const bool ended =
      loop.wait(time_after(start, request.duration.value_or(Seconds::max()))) == RunLoop::Woken::target_ended;
  const Clock::duration elapsed = Clock::now() - start;
  recorder.stop();

  run.profile = TRY(recorder.profile());
  run.errors = recorder.errors();
  RunFacts& facts = run.profile.run;
  facts.command = request.calls.scope.is_command() ? launch.arguments : std::vector<std::string>{};
  describe_this_machine(facts);
  facts.start_unix_ns = std::chrono::nanoseconds{started.time_since_epoch()}.count();
  facts.elapsed_ns = std::chrono::nanoseconds{elapsed}.count();
  loop.add_notes(facts.notes);
  if (!command) return run;
  if (!ended) {
    command->restore_terminal();
    run.running = std::move(command);
    return run;
  }
  const Child::Ending ending = command->wait();
  run.status = ending.status;
  if (std::optional<std::string> remark = remark_on(ending)) facts.notes.push_back(*std::move(remark));
  return run;
}

}  // namespace sonde
