#include "engine/patch/sampling/sampled_times.h"

#include <cmath>

#include "engine/patch/sampling/blocked_time.h"
#include "property.h"
#include "view/text/time_text.h"

namespace sonde::patch {
namespace {

constexpr double kPeriod = 1000;
constexpr FunctionId kMain = 2;
constexpr FunctionId kTimed = 3;
constexpr FunctionId kCounted = 4;
constexpr FunctionId kOtherCounted = 5;
constexpr FunctionId kFunctionCount = 6;

class SampledThread {
 public:
  SampledThread() {
    profile_.functions.resize(kFunctionCount, {.path = "/app"});
    profile_.run.sampling = {"perf", 1, static_cast<int64_t>(kPeriod)};
    for (const FunctionId function : {kCounted, kOtherCounted})
      thread_.totals[function] = {.calls = 1000, .sampled_calls = 1000};
  }

  NodeId add_timed(NodeId parent, FunctionId function, int64_t self_ns, bool is_mixed, uint64_t calls = 1) {
    const NodeId id = thread_.tree.child(parent, function);
    thread_.tree[id].calls += calls;
    thread_.tree[id].self_ns += self_ns;
    thread_.totals[function].calls += calls;
    if (is_mixed) samples_.mixed_time[id] += self_ns;
    return id;
  }

  // The frames are the outermost first.
  void add_samples(NodeId node, const std::vector<FunctionId>& frames, double count,
                   Activity activity = Activity::running) {
    NodeId stack = CallTree::kRoot;
    for (const FunctionId frame : frames) stack = samples_.stacks.child(stack, frame);
    (samples_.mixed_time.contains(node) ? samples_.of_mixed : samples_.of_timed)[{node, stack, activity}].add(
        {count * kPeriod, count * kPeriod * kPeriod, 0, 1});
  }

  void set_longest(FunctionId function, int64_t ns) { thread_.totals[function].max_ns = ns; }

  const ThreadProfile& apply(bool every_call = false) {
    const std::vector<int64_t> inclusive = thread_.tree.inclusive_ns();
    for (const NodeId id : thread_.tree.outermost_nodes())
      thread_.totals[thread_.tree[id].function].total_ns += inclusive[id];
    apply_samples(profile_, thread_, samples_, every_call);
    return thread_;
  }

  int64_t self_at(std::initializer_list<FunctionId> path) {
    NodeId id = CallTree::kRoot;
    for (const FunctionId function : path) id = thread_.tree.child(id, function);
    return thread_.tree[id].self_ns;
  }

  const RunFacts& run() const { return profile_.run; }

 private:
  Profile profile_;
  ThreadProfile thread_;
  ThreadSamples samples_;
};

constexpr FunctionId behind_thunk(FunctionId function) { return function | frame::kBehindThunk; }

TEST(SampledTimes, MixedTimeIsDividedAndTheStubsShareIsTakenOut) {
  SampledThread thread;
  const NodeId main = thread.add_timed(CallTree::kRoot, kMain, 162'000, true);
  thread.add_samples(main, {frame::kThunk, behind_thunk(kMain)}, 10);
  thread.add_samples(main, {frame::kThunk, behind_thunk(kMain), kCounted}, 30);
  thread.add_samples(main, {frame::kThunk, behind_thunk(kMain), kCounted, kOtherCounted}, 40);
  thread.add_samples(main, {frame::kThunk, behind_thunk(kMain), kCounted}, 1, Activity::counting);
  const ThreadProfile& result = thread.apply();
  EXPECT_NEAR(thread.run().hook_cost_ns, 2'000, 2);
  EXPECT_NEAR(result.totals.at(kMain).total_ns, 160'000, 2);
  EXPECT_NEAR(result.totals.at(kCounted).total_ns, 140'000, 2);
  EXPECT_NEAR(result.totals.at(kCounted).self_ns, 60'000, 2);
  EXPECT_EQ(thread.self_at({kMain, kCounted, kOtherCounted}), 80'000);
}

// These are jq's figures: 48% of its samples fell in stubs, which took 24% of its time.
TEST(SampledTimes, CallsThatFollowCloselyKeepWhatTheirStubsHide) {
  SampledThread thread;
  const NodeId main = thread.add_timed(CallTree::kRoot, kMain, 100'000, true);
  thread.add_samples(main, {frame::kThunk, behind_thunk(kMain)}, 52);
  thread.add_samples(main, {frame::kThunk, behind_thunk(kMain), kCounted}, 48, Activity::counting);
  const ThreadProfile& result = thread.apply();
  EXPECT_NEAR(result.totals.at(kMain).total_ns, 76'000, 0.15 * 76'000);
  EXPECT_GT(result.totals.at(kCounted).self_ns, 0);
  // No sample fell in the function itself, so it is very short, and what its stub hid is mostly its caller's.
  EXPECT_GT(result.totals.at(kMain).self_ns - 52'000, 10 * result.totals.at(kCounted).self_ns);
}

TEST(SampledTimes, AWaitKeepsItsLengthWhileTheRunningSamplesStretch) {
  SampledThread thread;
  const NodeId main = thread.add_timed(CallTree::kRoot, kMain, 30'000'000, true);
  thread.add_samples(main, {frame::kThunk, behind_thunk(kMain), kCounted}, 10'000, Activity::blocked);
  thread.add_samples(main, {frame::kThunk, behind_thunk(kMain), kOtherCounted}, 10'000);
  EXPECT_NEAR(thread.apply().totals.at(kCounted).self_ns, 10'000'000, 100'000);
}

TEST(SampledTimes, ATimedCallMovesBeneathItsCountedCaller) {
  SampledThread thread;
  const NodeId timed =
      thread.add_timed(thread.add_timed(CallTree::kRoot, kMain, 0, false), kTimed, 50'000, false);
  thread.add_samples(timed,
                     {frame::kThunk, behind_thunk(kMain), kCounted, frame::kThunk, behind_thunk(kTimed)}, 7);
  const ThreadProfile& result = thread.apply();
  EXPECT_EQ(std::pair(result.totals.at(kTimed).total_ns, result.totals.at(kTimed).total_error_ns),
            std::pair(50'000L, 0L));
  EXPECT_EQ(result.totals.at(kCounted).total_ns, 50'000);
  EXPECT_EQ(thread.self_at({kMain, kCounted, kTimed}), 50'000);
}

TEST(SampledTimes, ATimedCallThatHasJumpedAwayKeepsItsPlace) {
  SampledThread thread;
  const NodeId timed =
      thread.add_timed(thread.add_timed(CallTree::kRoot, kMain, 0, false), kTimed, 50'000, true);
  thread.add_samples(timed, {frame::kThunk, behind_thunk(kMain), frame::kThunk, behind_thunk(kCounted)}, 25);
  thread.add_samples(timed, {frame::kTruncated, kOtherCounted}, 25);
  thread.apply();
  EXPECT_EQ(thread.self_at({kMain, kTimed, kCounted}), 25'000);
  EXPECT_EQ(thread.self_at({kMain, kTimed, kOtherCounted}), 25'000);
}

TEST(SampledTimes, NoSampleGivesABound) {
  SampledThread thread;
  thread.add_timed(CallTree::kRoot, kMain, 700, true);
  const ThreadProfile& result = thread.apply();
  EXPECT_EQ(result.totals.at(kMain).total_ns, 700);
  EXPECT_GE(result.totals.at(kMain).self_error_ns, 700);
  EXPECT_EQ(std::pair(result.totals.at(kCounted).self_ns, result.totals.at(kCounted).self_error_ns),
            std::pair(0L, 700L));
}

TEST(SampledTimes, ASelfTimesBoundIsNoLargerThanItsTotals) {
  const TimeTexts texts{{.calls = 1, .total_ns = 500, .self_ns = 100, .self_error_ns = 3000}};
  EXPECT_EQ(texts.self.time, "<500 ns");
}

TEST(SampledTimes, CorrectionKeepsOneLongCallAmongShortOnes) {
  SampledThread thread;
  const NodeId timed = thread.add_timed(CallTree::kRoot, kTimed, 1'000'000, false, 100'000);
  thread.set_longest(kTimed, 600'000);
  thread.add_samples(timed, {kTimed}, 100);
  const FunctionTotals totals = thread.apply(true).totals.at(kTimed);
  EXPECT_EQ(std::pair(totals.self_ns, totals.max_ns), std::pair(600'000L, 600'000L));
}

// The weight of a poll that comes `after` the one that last found the thread blocked. Polls are 2 ms apart.
SampleWeight weight_of_poll(std::chrono::milliseconds after, TaskFolder::Schedule since, uint64_t sleeps) {
  BlockedTime blocked;
  blocked.weigh(TaskFolder::Schedule{}, 0, {}, 2e6);
  return blocked.weigh(since, sleeps, BlockedTime::Steady::time_point{after}, 2e6);
}

TEST(SampledTimes, APollWeighsWhatTheSchedulerSawBlocked) {
  using namespace std::chrono_literals;
  // On a busy machine every poll may find the thread in one of its brief sleeps.
  EXPECT_DOUBLE_EQ(weight_of_poll(2ms, {1.9e6, 0, 20}, 20).ns, 0.1e6);
  // Or several polls in a row may miss them all.
  EXPECT_DOUBLE_EQ(weight_of_poll(20ms, {10e6, 0, 200}, 200).ns, 10e6);
  // A wait lasts until the thread runs again, but a preemption is no wait.
  EXPECT_DOUBLE_EQ(weight_of_poll(10ms, {2e6, 6e6, 30}, 30).ns, 8e6);
  EXPECT_DOUBLE_EQ(weight_of_poll(10ms, {2e6, 6e6, 30}, 15).ns, 5e6);
  // A hypervisor has taken 200 ms of a long run.
  EXPECT_LT(weight_of_poll(10'000ms, {9'800e6, 0, 1000}, 1).ns, 10e6);
  EXPECT_EQ(weight_of_poll(2ms, {0, 0, 0}, 0).count, 0U);
}

TEST(SampledTimes, WhateverTheSamplesNoTimeOrCallIsLostOrMade) {
  check_property([] {
    SampledThread thread;
    std::vector<NodeId> nodes{CallTree::kRoot};
    int64_t measured = 0;
    uint64_t calls = 2000;
    for (int i = *rc::gen::inRange(1, 20); i > 0; --i) {
      const auto self = *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, 10'000));
      nodes.push_back(thread.add_timed(*rc::gen::elementOf(nodes), *rc::gen::inRange(kMain, kFunctionCount),
                                       self, *rc::gen::arbitrary<bool>(), 3));
      measured += self;
      calls += 3;
    }
    const auto any_frame =
        rc::gen::element(kMain, kTimed, kCounted, behind_thunk(kMain), behind_thunk(kTimed),
                         behind_thunk(kCounted), frame::kThunk, frame::kTruncated);
    const auto any_activity =
        rc::gen::element(Activity::running, Activity::counting, Activity::hooking, Activity::blocked,
                         Activity::awaiting_child, Activity::awaiting_sonde);
    for (int i = *rc::gen::inRange(1, 30); i > 0; --i) {
      thread.add_samples(*rc::gen::elementOf(std::vector(nodes.begin() + 1, nodes.end())),
                         *rc::gen::container<std::vector<FunctionId>>(any_frame), *rc::gen::inRange(1, 5),
                         *any_activity);
    }
    const ThreadProfile& result = thread.apply();
    for (NodeId id = 1; id < result.tree.size(); ++id) {
      RC_ASSERT(result.tree[id].self_ns >= 0);
      calls -= result.tree[id].calls;
    }
    RC_ASSERT(calls == 0U);
    const int64_t accounted =
        result.tree.inclusive_ns().front() + thread.run().hook_cost_ns + thread.run().held_ns;
    RC_ASSERT(std::abs(accounted - measured) <= 50);
  });
}

}  // namespace
}  // namespace sonde::patch
