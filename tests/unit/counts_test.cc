#include "model/counts.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "format/csv/counts.h"
#include "property.h"
#include "view/text/count_text.h"

namespace sonde {
namespace {

using testing::HasSubstr;

Count count_of(const char* event, Quantity quantity, const Reading& reading, double scale = 1) {
  Count count{event};
  count.quantity = quantity;
  count.add(reading, scale, true);
  return count;
}

std::string text_of(const CountTable& table) {
  StringSink out;
  write_count_table(out, table, "'test'", Digits::plain);
  EXPECT_TRUE(out.finish());
  return out.text();
}

TEST(Counts, ACounterThatSharedItsHardwareIsScaledUpAndSaysSo) {
  CountTable table{{count_of("cycles", Quantity::cycles, {1000, 400, 100})}, 1};
  EXPECT_THAT(text_of(table), testing::ContainsRegex(R"( 4000 +cycles +\(25.00%\))"));
  StringSink out;
  write_separated_counts(out, table, ",");
  ASSERT_TRUE(out.finish());
  EXPECT_EQ(out.text(), "4000,,cycles,100,25.00,,\n");

  Count unscaled;
  unscaled.add({1000, 400, 100}, 1, false);
  EXPECT_EQ(unscaled.value, 1000);
}

TEST(Counts, EachCpuIsScaledByItsOwnShare) {
  Count count;
  count.add({10, 100, 10}, 1, true);
  count.add({1000, 100, 100}, 1, true);
  EXPECT_EQ(count.value, 1100);
}

TEST(Counts, OnlyACounterThatWaitedInVainIsNotCounted) {
  EXPECT_EQ(count_of("starved", Quantity::events, {0, 500, 0}).status, CountStatus::not_counted);
  EXPECT_EQ(count_of("asleep", Quantity::events, {0, 0, 0}).status, CountStatus::counted);
}

TEST(Counts, AnyCountIsPrintedExactly) {
  check_property([](uint64_t number) {
    RC_ASSERT(plain_value(count_of("event", Quantity::events, {number, 7, 7})) == std::to_string(number));
  });
}

TEST(Counts, RatesOfHardwareCounters) {
  CountTable table{{count_of("task-clock", Quantity::clock, {2'000'000'000, 1, 1}, 1e-6),
                    count_of("cycles", Quantity::cycles, {6'000'000'000, 1, 1}),
                    count_of("instructions", Quantity::instructions, {9'000'000'000, 1, 1}),
                    count_of("branches", Quantity::branches, {1'000'000'000, 1, 1}),
                    count_of("branch-misses", Quantity::branch_misses, {25'000'000, 1, 1}),
                    count_of("instructions:u", Quantity::instructions, {5, 1, 1})},
                   4};
  table.counts.back().context = "u";
  derive_rates(table);
  const std::string text = text_of(table);
  EXPECT_THAT(text, HasSubstr("#    0.500 CPUs utilized"));
  EXPECT_THAT(text, HasSubstr("#    3.000 GHz"));
  EXPECT_THAT(text, HasSubstr("#    1.50  insn per cycle"));
  EXPECT_THAT(text, HasSubstr("#  500.000 M/sec"));
  EXPECT_THAT(text, HasSubstr("#    2.50% of all branches"));
  EXPECT_FALSE(table.counts.back().rate) << "user instructions are not divided by everyone's cycles";
}

TEST(Counts, AMatchThatOneRunLacksIsZeroThere) {
  RunAverage average;
  average.add({{count_of("a", Quantity::events, {10, 1, 1}), count_of("a", Quantity::events, {1, 1, 1})}, 1});
  average.add({{count_of("a", Quantity::events, {20, 1, 1}), count_of("b", Quantity::events, {8, 1, 1})}, 3});
  const CountTable mean = average.mean();
  ASSERT_EQ(mean.counts.size(), 3);
  EXPECT_EQ(mean.counts[0].value, 15);
  EXPECT_EQ(mean.counts[1].value, 0.5);
  EXPECT_EQ(mean.counts[2].value, 4);
  EXPECT_DOUBLE_EQ(mean.seconds, 2);
  EXPECT_DOUBLE_EQ(mean.seconds_spread, 1);
}

}  // namespace
}  // namespace sonde
