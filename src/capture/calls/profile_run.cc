#include "capture/calls/profile_run.h"

namespace sonde {

Result<ProfileRun> run_profile(const ProfileRequest& request, RunningKernel& kernel, StopSignals& signals) {
  LiveRun live{request.launch, request.calls.scope, request.duration, signals};
  ProfileRun run;
  run.recorder = TRY(CallRecorder::create(request.calls, kernel, live));
  run.ending = TRY(live.run({run.recorder.get()}));

  run.profile = TRY(run.recorder->profile());
  run.errors = run.recorder->errors();
  RunFacts& facts = run.profile.run;
  facts.command = request.calls.scope.is_command() ? request.launch.arguments : std::vector<std::string>{};
  describe_this_machine(facts);
  facts.start_unix_ns = run.ending.start_unix_ns;
  facts.elapsed_ns = run.ending.elapsed_ns;
  run.ending.note_survivors(facts.notes);
  run.ending.reap_if_ended(facts.notes);
  return run;
}

}  // namespace sonde
