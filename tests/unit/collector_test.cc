#include "engine/patch/collector.h"

#include <unistd.h>

#include "format/json/json.h"
#include "property.h"
#include "system_library.h"

namespace sonde::patch {
namespace {

// The threads' records begin the first chunks, and the cells follow.
constexpr uint32_t kFirstRecord = agent::kCellsOffset;
constexpr uint32_t kFirstCell = kFirstRecord + 2 * agent::kChunkSize;

Arena arena_with_records(const RecordingOptions& options = {}) {
  Arena arena = Arena::create(options).take();
  const size_t table = agent::annex_offset(arena.size()) + offsetof(agent::ArenaAnnex, records);
  arena.set_word(table, kFirstRecord);
  arena.set_word(table + sizeof(uint32_t), kFirstRecord + agent::kChunkSize);
  return arena;
}

class HostileArena : public testing::Test {
 protected:
  FunctionSelector selector = FunctionSelector::create({}, {}).take();
  PlanCache plans;
  const std::string library = open_system_library("libz.so.1").path();
  const CachedPlan* plan =
      &plans.add(make_plan(open_file(library).take(), {library, false, "", selector}).take());
};

TEST_F(HostileArena, HugeTimesDoNotOverflowWhenTheyAreAddedUp) {
  Arena arena = arena_with_records();
  ASSERT_EQ(arena.admit(*plan)->first_function, agent::kFirstFunction);
  std::vector<agent::Node> chain;
  for (uint32_t parent = kFirstRecord; chain.size() < 1024;) {
    chain.push_back({parent, agent::kFirstFunction, 0, 0, 1, (int64_t{1} << 55) - 1});
    parent = kFirstCell + (chain.size() - 1) * sizeof(agent::Node);
  }
  const agent::ArenaHeader header{.records_used = 1, .chunks_used = 18};
  ASSERT_GT(::pwrite(arena.file().get(), &header, sizeof header, 0), 0);
  ASSERT_GT(::pwrite(arena.file().get(), chain.data(), chain.size() * sizeof chain[0], kFirstCell), 0);
  Collector collector{{}};
  collector.add(arena, [](int32_t) { return uint64_t{0}; });
  const Profile profile = collector.finish(plans, 1);
  EXPECT_EQ(profile.threads.front().tree.inclusive_ns().front(), int64_t{1} << 60);
  EXPECT_EQ(profile.run.losses.count(Loss::damaged_records), 1024 - 32);
}

TEST_F(HostileArena, HugeCountsDoNotOverflowWhenTheyAreAddedUp) {
  Arena arena = arena_with_records();
  ASSERT_EQ(arena.admit(*plan)->first_function, agent::kFirstFunction);
  const agent::ArenaHeader header{.records_used = 1, .chunks_used = 3};
  const std::vector<agent::Node> cells(64, {kFirstRecord, agent::kFirstFunction, 0, 0, uint64_t{1} << 58});
  ASSERT_GT(::pwrite(arena.file().get(), &header, sizeof header, 0), 0);
  ASSERT_GT(::pwrite(arena.file().get(), cells.data(), cells.size() * sizeof cells[0], kFirstCell), 0);
  Collector collector{{}};
  collector.add(arena, [](int32_t) { return uint64_t{0}; });
  const Profile profile = collector.finish(plans, 1);
  EXPECT_EQ(profile.threads.front().tree[1].calls, uint64_t{1} << 60);
  EXPECT_EQ(profile.run.losses.count(Loss::damaged_records), 64 - 4);
}

TEST_F(HostileArena, TheMarkerOfFoldedCallsGetsNoTotals) {
  const Arena arena = arena_with_records();
  const agent::ArenaHeader header{.records_used = 1, .chunks_used = 3};
  const agent::Node cells[] = {{kFirstRecord, agent::kFoldedFunction},
                               {kFirstCell, agent::kUntimedFunction, 0, 0, 1}};
  ASSERT_GT(::pwrite(arena.file().get(), &header, sizeof header, 0), 0);
  ASSERT_GT(::pwrite(arena.file().get(), cells, sizeof cells, kFirstCell), 0);
  Collector collector{{}};
  collector.add(arena, [](int32_t) { return uint64_t{0}; });
  const Profile profile = collector.finish(plans, 1);
  EXPECT_TRUE(profile.threads.front().totals.empty());
  EXPECT_EQ(profile.run.losses.count(Loss::damaged_records), 1);
}

// The target can write anything into its arena. Under the sanitizers this shows that reading stays in
// bounds and overflows nothing.
TEST_F(HostileArena, ScribblesYieldASaneProfile) {
  check_property([&] {
    RecordingOptions options;
    options.per_thread = *rc::gen::arbitrary<bool>();
    Arena arena = arena_with_records(options);
    RC_ASSERT(arena.admit(*plan)->first_function == agent::kFirstFunction);
    const auto put = [&](size_t offset, uint32_t word) {
      RC_ASSERT(::pwrite(arena.file().get(), &word, 4, offset) == 4);
    };
    put(offsetof(agent::ArenaHeader, records_used), 2);
    put(offsetof(agent::ArenaHeader, chunks_used), 3);
    const auto plausible_word = rc::gen::resize(
        100,
        rc::gen::oneOf(
            rc::gen::arbitrary<uint32_t>(), rc::gen::inRange<uint32_t>(0, 8),
            rc::gen::map(rc::gen::inRange<uint32_t>(0, 16), [](uint32_t n) { return kFirstRecord + 32 * n; }),
            rc::gen::map(rc::gen::inRange<uint32_t>(0, 16), [](uint32_t n) { return kFirstCell + 32 * n; })));
    for (size_t at = 0; at < 512; at += 4) {
      put(kFirstRecord + at, *plausible_word);
      put(kFirstCell + at, *plausible_word);
    }

    Collector collector{options};
    collector.add(arena, [](int32_t) { return uint64_t{1000}; });
    const Profile profile = collector.finish(plans, 0.4);
    for (const auto& [function, totals] : combined_totals(profile)) {
      RC_ASSERT(function < profile.functions.size());
      RC_ASSERT(totals.self_ns >= 0 && totals.self_ns <= totals.total_ns && totals.max_ns <= totals.total_ns);
    }
    StringSink sink;
    write_json(sink, profile, {{}, {}, true});
    RC_ASSERT(static_cast<bool>(sink.finish()));
  });
}

}  // namespace
}  // namespace sonde::patch
