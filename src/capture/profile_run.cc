#include "capture/profile_run.h"

#include <poll.h>

#include <array>
#include <cmath>
#include <cstring>

#include "engine/patch/patch_engine.h"

namespace sonde {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

// Serves the target until it ends, which yields true, or until the run is stopped.
bool serve_until_end(patch::PatchEngine& engine, const Child& child, StopSignals& signals,
                     std::optional<std::chrono::duration<double>> duration) {
  // Ctrl-C reaches the command too. Seeing the signal first gives the same outcome whichever is quicker.
  std::array<pollfd, 3> watched{
      {{signals.descriptor(), POLLIN, 0}, {child.descriptor(), POLLIN, 0}, {engine.descriptor(), POLLIN, 0}}};
  const Clock::time_point start = Clock::now();
  for (;;) {
    constexpr double kLongestWaitMs = 1e6;
    const double left_ms =
        duration ? Milliseconds{*duration - (Clock::now() - start)}.count() : kLongestWaitMs;
    if (left_ms <= 0) return false;
    if (::poll(watched.data(), watched.size(),
               static_cast<int>(std::ceil(std::min(left_ms, kLongestWaitMs)))) <= 0)
      continue;
    if (signals.arrived()) return false;
    if (watched[1].revents != 0) return true;
    engine.serve();
  }
}

int64_t nanoseconds(std::chrono::nanoseconds duration) { return duration.count(); }

}  // namespace

Result<ProfileRun> run_profile(const ProfileRequest& request, StopSignals& signals) {
  const std::unique_ptr<patch::PatchEngine> engine = TRY(patch::PatchEngine::create(
      TRY(FunctionSelector::create(request.include, request.exclude)), request.recording));
  Launch launch{request.program, request.command, {}};
  launch.keep_output = request.writes_to_output;
  TRY(engine->prepare(launch));
  const auto started = std::chrono::system_clock::now();
  const Clock::time_point start = Clock::now();
  Child child = TRY(Child::start(launch, signals));
  const bool ended = serve_until_end(*engine, child, signals, request.duration);
  const Clock::duration elapsed = Clock::now() - start;

  ProfileRun run{engine->finish(), 0, {}, engine->selector().unmatched_includes()};
  RunFacts& facts = run.profile.run;
  facts.command = request.command;
  facts.start_unix_ns = nanoseconds(started.time_since_epoch());
  facts.elapsed_ns = nanoseconds(elapsed);
  for (const std::string& miss : engine->selector().unmatched_excludes())
    facts.notes.push_back("--exclude: " + miss);
  if (!ended) {
    child.restore_terminal();
    run.running = std::move(child);
    return run;
  }
  const Child::Ending ending = child.wait();
  run.status = ending.status;
  if (ending.signal != 0) {
    facts.notes.push_back(
        fmt::format("the command was killed by signal {} ({})", ending.signal, ::strsignal(ending.signal)));
  }
  return run;
}

}  // namespace sonde
