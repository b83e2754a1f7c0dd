// Each command takes the words after its name and returns sonde's exit status.
#pragma once

#include <functional>

#include "cli/options/options.h"
#include "target/child.h"

namespace sonde {

constexpr int kFailure = 1;
constexpr int kUsageError = 2;

struct Command {
  std::string_view name;
  int (*run)(Arguments);
  std::string_view question;
};

int callers_command(Arguments arguments);
int doctor_command(Arguments arguments);
int ftrace_command(Arguments arguments);
int graph_command(Arguments arguments);
int list_command(Arguments arguments);
int probe_command(Arguments arguments);
int profile_command(Arguments arguments);
int record_command(Arguments arguments);
int report_command(Arguments arguments);
int run_command(Arguments arguments);
int stat_command(Arguments arguments);
int trace_command(Arguments arguments);

// Prints "sonde: MESSAGE" on standard error.
void tell_user(std::string_view message);

class Losses;
void tell_caveats(const Losses& losses, const std::vector<std::string>& notes);

// Tells the caveats of a run, then the functions that it skipped, and then the errors.
struct RunFacts;
void tell_shortfalls(const RunFacts& facts, const std::vector<std::string>& errors);

// Some mistakes in the options come to light only once probes are resolved or outputs opened. Their errors
// carry the status with them.
inline Error as_usage_error(Error mistake) {
  mistake.exit_status = kUsageError;
  return mistake;
}
template <typename... Args>
Error usage_error(fmt::format_string<Args...> text, Args&&... args) {
  return as_usage_error(error(text, std::forward<Args>(args)...));
}

// Reports the error and returns the status.
inline int fail(const Error& failure, int status = kFailure) {
  tell_user(failure.message);
  return failure.exit_status != 0 ? failure.exit_status : status;
}

// Finds the launch's command, if it has one, and then calls `body`, which yields a Result<int>.
template <typename Body>
int with_command(Launch& launch, Body body) {
  if (!launch.arguments.empty()) {
    Result<std::string> program = find_command(launch.arguments.front());
    if (!program) return fail(program.error());
    launch.path = program.take();
  }
  const Result<int> status = body();
  return status ? *status : fail(status.error());
}

// These two are the last step of a live run, once its results are written, and yield sonde's exit status.
struct RunEnding;
// This one waits for the command, or terminates it, as the run's ending asks. The status is the command's, or
// if that is zero, `own_status`. With `tells_of_signal`, the user is told if a signal killed the command.
int status_after(RunEnding& ending, StopSignals& signals, int own_status, bool tells_of_signal = true);
// This one is for a run that has called RunEnding::reap_if_ended() and printed a summary. It terminates the
// command if that is due, and tells the errors. A failure to write outranks the command's own status.
int status_after_summary(RunEnding& ending, const std::vector<std::string>& errors,
                         const Result<void>& written);

inline int status_of(const Result<void>& result) { return result ? 0 : fail(result.error()); }

// Parses the arguments and calls `body` with the words that are not options, unless there was a mistake or a
// request for help.
template <typename Body>
int with_words(Options& options, Arguments arguments, Body body) {
  auto parsed = options.parse(arguments);
  if (!parsed) return fail(parsed.error(), kUsageError);
  const std::optional<std::vector<std::string>> words = parsed.take();
  return words ? body(*words) : 0;
}

// A command whose first word is its probe.
struct ProbeFirst {
  const char* name;
  const char* word;  // What help calls the first word, as in "PROBE".
  const char* summary;
  const char* examples;
  const char* sample;  // A probe to suggest if none is given.
};
// `body` takes the probe and the command to launch.
int with_probe_first(const ProbeFirst& command, const std::function<void(Options&)>& add_options,
                     Arguments arguments,
                     const std::function<int(const std::string&, const std::vector<std::string>&)>& body);

}  // namespace sonde
