#include "agent/shared/index_set.h"

#include <gtest/gtest.h>

namespace sonde::agent {
namespace {

constexpr uint32_t kLimit = 128;

bool any_index(uint32_t /*index*/) { return true; }

TEST(IndexSet, KeepsTheMembersThatAreNotWanted) {
  uint64_t words[kLimit / 64] = {};
  const IndexSet set{words};
  set.add(3);
  set.add(70);
  EXPECT_EQ(set.take(kLimit, [](uint32_t index) { return index == 70; }), 70U);
  EXPECT_EQ(set.take(kLimit, any_index), 3U);
  EXPECT_EQ(set.take(kLimit, any_index), IndexSet::kNone);
}

TEST(IndexSet, NobodyElseTakesAMemberWhileItIsJudged) {
  uint64_t words[kLimit / 64] = {};
  const IndexSet set{words};
  set.add(70);
  uint32_t taken_meanwhile = 0;
  const auto is_wanted = [&](uint32_t /*index*/) {
    taken_meanwhile = set.take(kLimit, any_index);
    return true;
  };
  EXPECT_EQ(set.take(kLimit, is_wanted), 70U);
  EXPECT_EQ(taken_meanwhile, IndexSet::kNone);
}

}  // namespace
}  // namespace sonde::agent
