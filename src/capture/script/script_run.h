// One run of a script: its begin probes, its events and timers, and its end.
#pragma once

#include "capture/live_run.h"
#include "capture/script/engine_choice.h"

namespace sonde {

struct ScriptRequest {
  Launch launch;
  std::optional<Seconds> duration;
  bool only_target = false;
  size_t ring_bytes = 0;
  std::string output;   // The path to print to, or empty for standard output.
  std::string metrics;  // The file that prometheus probes write.
  // Writes a line to standard error.
  std::function<void(std::string_view)> tell;
  // Called when the probes have been armed, before the command runs.
  std::function<void()> when_ready;
};

struct ScriptRun {
  RunEnding ending;
  bool has_failed = false;  // The script failed, and the error has already been reported.
  std::vector<std::string> shortfalls;
};

// Has the kernel verify the handlers, and attaches none. Hooks have been planned already.
Result<void> verify_script(const CompiledScript& script);

Result<ScriptRun> run_script(CompiledScript& script, ScriptRequest request, StopSignals& signals);

}  // namespace sonde
