// One live run of `profile`.
#pragma once

#include <chrono>
#include <optional>

#include "engine/patch/arena.h"
#include "model/profile.h"
#include "probe/syntax.h"
#include "target/child.h"

namespace sonde {

struct ProfileRequest {
  std::vector<std::string> command;
  std::string program;  // The file that the command's first word names.
  std::vector<Probe> include;
  std::vector<Probe> exclude;
  patch::RecordingOptions recording;
  std::optional<std::chrono::duration<double>> duration;
  bool writes_to_output = false;  // The result will go to standard output.
};

struct ProfileRun {
  Profile profile;
  // The command's exit status, or, if Ctrl-C or the duration came first, the command, still running.
  int status = 0;
  std::optional<Child> running;
  std::vector<std::string> unmatched;  // An error for each probe that matched nothing.
};

Result<ProfileRun> run_profile(const ProfileRequest& request, StopSignals& signals);

}  // namespace sonde
