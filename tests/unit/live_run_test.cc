#include "capture/live_run.h"

#include <gtest/gtest.h>

#include <chrono>
#include <thread>

namespace sonde {
namespace {

constexpr std::chrono::milliseconds kRunDuration{20};

// Takes longer to start than the run is to last, as joining a process can on a busy machine.
struct SlowStarter final : LiveSource {
  Result<void> start(pid_t /*command*/) override {
    told_to_start = Clock::now();
    std::this_thread::sleep_for(2 * kRunDuration);
    started = Clock::now();
    return {};
  }
  void stop() override { stopped = Clock::now(); }

  Clock::time_point told_to_start, started, stopped;
};

TEST(LiveRun, ASlowStartTakesNothingFromTheDurationAndIsInTheElapsedTime) {
  Result<StopSignals> signals = StopSignals::install();
  ASSERT_TRUE(signals);
  SlowStarter source;
  LiveRun live{{}, {}, kRunDuration, *signals};
  const Result<RunEnding> ending = live.run({&source});
  ASSERT_TRUE(ending);
  EXPECT_GE(source.stopped - source.started, kRunDuration);
  EXPECT_GE(std::chrono::nanoseconds{ending->elapsed_ns},
            source.started - source.told_to_start + kRunDuration);
}

}  // namespace
}  // namespace sonde
