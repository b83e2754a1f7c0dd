#include <gtest/gtest.h>

#include <algorithm>

#include "engine/perf/useful_pages.h"
#include "symbols/names.h"

namespace sonde {
namespace {

TEST(FunctionNames, GenericsAreLeftOut) {
  for (const auto& [name, declared] : std::initializer_list<std::pair<const char*, const char*>>{
           {"app::Stack<std::pair<int, int> >::push[abi:cxx11]", "app::Stack::push"},
           {"Grid<int>::operator[]", "Grid::operator[]"},
           {"Grid<int>::operator<", "Grid::operator<"},
           {"Grid<int>::operator->", "Grid::operator->"},
           {"Less::operator()<int>", "Less::operator()"},
           {"app::apply::<fn(u8) -> u8, [u8; 4]>", "app::apply"},
           {"<app::Stack<u8>>::push::<&str>", "app::Stack::push"},
           {"<app::Stack<u8> as core::convert::From<u8>>::from", "<app::Stack as core::convert::From>::from"},
           {"main.(*List[...]).Push", "main.(*List).Push"},
           {"unclosed<int", "unclosed<int"}}) {
    EXPECT_EQ(without_generics(name), declared);
  }
}

TEST(FunctionNames, OnlyDifferentFunctionsAreOverloads) {
  const std::vector<std::string_view> symbols{"_Z4chewl",      "_Z4chewPKc",  "_Z4solol",
                                              "_Z4solol.cold", "visit.0",     "visit.1",
                                              "alone.2",       "main.init.0", "main.init.1"};
  const Overloads overloads{symbols};
  EXPECT_TRUE(overloads.has("chew") && overloads.has("visit"));
  EXPECT_FALSE(overloads.has("solo") || overloads.has("alone") || overloads.has("main.init"));
}

// A stack is the pages that hold its return addresses. Whatever its shape, it is whole after a few samples,
// stays whole, and never costs more than the limit.
TEST(UsefulPages, AnyStackWithinTheLimitIsLearnt) {
  constexpr uint64_t kPage = 4096;
  constexpr uint64_t kBottom = 0x7f0000000000;
  constexpr size_t kMostPages = 128;
  using Ranges = std::vector<perf::UsefulPages::Range>;
  for (const uint64_t frame_pages : {1, 3, 9, 40, 300}) {
    for (const uint64_t frames : {2, 5, 20}) {
      std::vector<uint64_t> stack(frames);
      for (uint64_t i = 0; i < frames; ++i) stack[i] = kBottom + i * frame_pages * kPage;
      perf::UsefulPages useful{kMostPages};
      Ranges ranges{{kBottom, kBottom + kPage}};
      const auto is_copied = [&](uint64_t page) {
        return std::ranges::any_of(ranges,
                                   [&](auto range) { return page >= range.start && page < range.end; });
      };
      for (uint64_t sample = 0; sample < frames + 3; ++sample) {
        size_t copied = 0;
        for (const auto& [start, end] : ranges) copied += (end - start) / kPage;
        ASSERT_LE(copied, kMostPages);
        const auto missed = std::ranges::find_if_not(stack, is_copied);
        ASSERT_TRUE(missed == stack.end() || sample < frames) << frames << " frames of " << frame_pages;
        const std::optional<uint64_t> wanted = missed != stack.end() ? std::optional{*missed} : std::nullopt;
        ranges =
            useful.learn({kBottom, stack.back(), copied, {stack.begin(), missed}, wanted}).value_or(ranges);
      }
    }
  }
}

}  // namespace
}  // namespace sonde
