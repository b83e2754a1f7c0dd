// One live run of `profile`.
#pragma once

#include "capture/calls/call_recorder.h"

namespace sonde {

struct ProfileRequest {
  CallRequest calls;
  Launch launch;  // Its path is empty if there is no command.
  std::optional<Seconds> duration;
};

struct ProfileRun {
  Profile profile;
  RunEnding ending;
  std::vector<std::string> errors;  // One for each probe that matched nothing.
  // Removing the kernel's probes takes a while, so the result need not wait for it.
  std::unique_ptr<CallRecorder> recorder;
};

Result<ProfileRun> run_profile(const ProfileRequest& request, RunningKernel& kernel, StopSignals& signals);

}  // namespace sonde
