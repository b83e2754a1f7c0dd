#include "model/profile/profile.h"

#include <bit>
#include <cmath>

#include "agent/shared/arena.h"
#include "base/files/gzip.h"
#include "format/folded/folded.h"
#include "format/json/json.h"
#include "format/pprof/pprof.h"
#include "property.h"
#include "view/text/profile_text.h"
#include "view/text/time_text.h"

namespace sonde {
namespace {

constexpr FunctionId kFunctions = 6;

CallTree any_tree() {
  CallTree tree;
  for (int i = *rc::gen::inRange(1, 40); i > 0; --i) {
    CallTree::Node& node = tree[tree.child(*rc::gen::inRange<NodeId>(0, tree.size()),
                                           *rc::gen::inRange<FunctionId>(0, kFunctions))];
    node.calls += *rc::gen::inRange(1, 1000);
    node.self_ns += *rc::gen::inRange<int64_t>(0, 100000);
  }
  return tree;
}

Profile any_profile() {
  Profile profile;
  for (FunctionId id = 0; id < kFunctions; ++id) {
    profile.functions.push_back(
        {fmt::format("f<{}, \"é\">", id), "app", fmt::format("_Z{}", id), "/bin/app", 16 * id, ""});
  }
  profile.run.per_thread = *rc::gen::arbitrary<bool>();
  profile.run.sampling = {"ptrace", 100, 250'000};
  profile.run.command = {"app", "two words"};
  profile.run.skipped = {{"g", "app", "it is too short"}};
  profile.run.losses.add(Loss::missed_returns, *rc::gen::inRange(0, 3));
  for (int tid = 1; tid <= (profile.run.per_thread ? 3 : 1); ++tid) {
    ThreadProfile& thread = profile.threads.emplace_back();
    if (profile.run.per_thread) std::tie(thread.pid, thread.tid, thread.name) = std::tuple{1, tid, "worker"};
    thread.tree = any_tree();
    for (NodeId id = 1; id < thread.tree.size(); ++id) {
      const CallTree::Node& node = thread.tree[id];
      thread.totals[node.function].add({node.calls, node.calls % 2, 2 * node.self_ns, node.self_ns,
                                        node.self_ns, node.calls % 3 / 2, node.self_ns / 5,
                                        node.self_ns / 7});
    }
  }
  return profile;
}

template <typename Write>
std::string written(Write write) {
  StringSink sink;
  write(sink);
  INVARIANT(sink.finish());
  return sink.text();
}

std::string as_pprof(const Profile& profile) {
  return written([&](Sink& sink) { INVARIANT(write_pprof(sink, profile)); });
}

std::string every_view(const Profile& profile) {
  return written([&](Sink& sink) {
    write_json(sink, profile, {});
    write_folded(sink, profile);
    write_profile_text(sink, profile, {}, Screen{24, 40, true});
  });
}

TEST(Pprof, KeepsAllThatAProfileShows) {
  check_property([] {
    const Profile profile = any_profile();
    const auto read = read_pprof(as_pprof(profile));
    RC_ASSERT(static_cast<bool>(read));
    RC_ASSERT(every_view(std::get<Profile>(*read)) == every_view(profile));
  });
}

TEST(Pprof, DamageIsAnErrorOrAProfileThatCanBeShown) {
  check_property([] {
    std::string bytes = gunzip(as_pprof(any_profile()), 1 << 20).take();
    bytes[*rc::gen::resize(100, rc::gen::inRange<size_t>(0, bytes.size()))] =
        *rc::gen::resize(100, rc::gen::arbitrary<char>());
    const auto read = read_pprof(bytes);
    if (!read) {
      RC_ASSERT(!read.error().message.empty());
    } else if (const Stacks* stacks = std::get_if<Stacks>(&*read)) {
      RC_ASSERT(!stacks->sets.empty());
    } else {
      RC_ASSERT(!every_view(std::get<Profile>(*read)).empty());
    }
  });
}

TEST(Profile, SettlingMovesDebtsToCallers) {
  ThreadProfile thread;
  const NodeId caller = thread.tree.child(CallTree::kRoot, 0);
  const NodeId callee = thread.tree.child(caller, 1);
  thread.tree[caller].self_ns = 100;
  thread.tree[callee].self_ns = -30;
  thread.totals[0] = {1, 0, 70, 0, 70};
  thread.totals[1] = {5, 0, -30, 0, 0};
  settle_negative_times(thread);
  EXPECT_EQ(std::pair(thread.totals[0].self_ns, thread.totals[0].total_ns), std::pair(70L, 70L));
  EXPECT_EQ(std::pair(thread.totals[1].self_ns, thread.totals[1].total_ns), std::pair(0L, 0L));
}

TEST(Profile, SettlingLeavesAFunctionItsLongestCall) {
  ThreadProfile thread;
  const NodeId caller = thread.tree.child(CallTree::kRoot, 0);
  const NodeId callee = thread.tree.child(caller, 1);
  thread.tree[caller].self_ns = 50;
  thread.tree[callee].self_ns = 290;
  thread.totals[0] = {1, 0, 340, 0, 340};
  thread.totals[1] = {20'000'000, 0, 290, 0, 300};
  settle_negative_times(thread);
  const auto times = [&](FunctionId id) {
    return std::tuple(thread.totals[id].self_ns, thread.totals[id].total_ns, thread.totals[id].max_ns);
  };
  EXPECT_EQ(times(0), std::tuple(50L, 350L, 350L));
  EXPECT_EQ(times(1), std::tuple(300L, 300L, 300L));
  EXPECT_EQ(thread.tree.inclusive_ns()[caller], 350);
}

TEST(Profile, SettlingKeepsTotalsThoseOfTheTree) {
  check_property([] {
    ThreadProfile thread;
    thread.tree = any_tree();
    for (NodeId id = 1; id < thread.tree.size(); ++id)
      thread.tree[id].self_ns -= *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, 100000));
    for (const auto& [function, total] : thread.tree.totals_ns())
      thread.totals[function] = {1000, 0, total, 0,
                                 *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, 100000))};
    settle_negative_times(thread);
    for (const auto& [function, total] : thread.tree.totals_ns()) {
      RC_ASSERT(thread.totals[function].total_ns == total);
      RC_ASSERT(thread.totals[function].max_ns <= total);
    }
  });
}

TEST(Durations, APercentileIsWithinABucketOfTheTrueOne) {
  static_assert(agent::kLastBucket - agent::kFirstBucket + 1 == Durations::kBuckets);
  check_property([] {
    std::vector<uint64_t> all;
    Durations durations;
    for (int i = *rc::gen::inRange(1, 300); i > 0; --i) {
      all.push_back(
          *rc::gen::resize(100, rc::gen::inRange<uint64_t>(0, uint64_t{1} << *rc::gen::inRange(1, 63))));
      durations.add(agent::bucket_of_duration(all.back()), 1);
    }
    std::ranges::sort(all);
    for (const size_t percent : {50, 99}) {
      const auto truth = static_cast<double>(all[(all.size() * percent + 99) / 100 - 1]);
      RC_ASSERT(std::abs(static_cast<double>(durations.percentile_ns(static_cast<double>(percent))) -
                         truth) <= 0.07 * truth);
    }
    RC_ASSERT(durations.by_power_of_two().size() == std::bit_width(all.back()) + size_t{1});
  });
}

TEST(TimeText, ShowsNoMoreDigitsThanTheSamplesSupport) {
  const auto shown = [](double ns, double error_ns) {
    const TimeText text = time_text(ns, error_ns);
    return text.time + "|" + text.error;
  };
  EXPECT_EQ(shown(1'234'567, 0), "1.23 ms|");
  EXPECT_EQ(shown(1'234'567, 10'000), "~1.23 ms|1%");
  EXPECT_EQ(shown(1'234'567, 200'000), "~1.2 ms|17%");
  EXPECT_EQ(shown(56'700'000, 5'000'000), "~57 ms|9%");
  EXPECT_EQ(shown(241'000, 870'000), "<1.2 ms|");
  EXPECT_EQ(shown(0, 723'000), "<730 us|");
}

TEST(CallTree, WalkVisitsEachNodeOnceByItsPath) {
  check_property([] {
    const CallTree tree = any_tree();
    std::vector<int> visits(tree.size());
    tree.walk(std::greater<>{}, [&](std::span<const NodeId> path) {
      for (size_t i = 0; i < path.size(); ++i)
        RC_ASSERT(tree[path[i]].parent == (i == 0 ? CallTree::kRoot : path[i - 1]));
      return ++visits[path.back()] == 1;
    });
    RC_ASSERT(std::count(visits.begin(), visits.end(), 1) + 1 == std::ssize(visits));
  });
}

}  // namespace
}  // namespace sonde
