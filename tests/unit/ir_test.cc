#include <fnmatch.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <bit>

#include "../support/machine.h"
#include "../support/statistics.h"
#include "ir/filter/filter.h"
#include "ir/library.h"
#include "ir/records/call_capture.h"
#include "property.h"

namespace sonde::ir {
namespace {

class IrTest : public testing::Test {
 protected:
  // Runs what has been built, and yields the value.
  int64_t outcome(Builder& builder, Int value, std::span<const int64_t> words = {}) {
    const uint32_t index = builder.variable(value).index();
    return machine_.run(builder.finish(), words)[index];
  }

  const Table table_{0, "statistics", Table::Kind::array, 1, Statistics::kWords};
  std::vector<uint64_t> memory_ = std::vector<uint64_t>(Ring::kHeaderWords + 8);
  Machine machine_{{table_}, {memory_.data(), 8}};
};

TEST_F(IrTest, GlobsMatchAsTheShellsDo) {
  check_property([&] {
    const auto joined = [](const std::vector<std::string>& pieces) {
      std::string text;
      for (const std::string& piece : std::span{pieces}.first(pieces.size() % 6)) text += piece;
      return text;
    };
    const std::string pattern = joined(*rc::gen::container<std::vector<std::string>>(
        rc::gen::element<std::string>("a", "b", "*", "?", "[!a]", "[a-b]", "\\*")));
    const std::string text =
        joined(*rc::gen::container<std::vector<std::string>>(rc::gen::element<std::string>("a", "b", "*")));
    Builder builder;
    RC_ASSERT(outcome(builder, *glob_match(builder, builder.text(text), pattern)) ==
              (::fnmatch(pattern.c_str(), text.c_str(), 0) == 0));
  });
}

TEST_F(IrTest, BitWidth) {
  check_property([&](uint64_t bits, uint8_t shift) {
    const auto value = static_cast<int64_t>(bits >> shift % 64);
    Builder builder;
    RC_ASSERT(outcome(builder, bit_width(builder, builder.input(Input::word)), {&value, 1}) ==
              static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(value))));
  });
}

TEST_F(IrTest, StatisticsOfSignedSamples) {
  Builder builder;
  Statistics::add_sample(builder, builder.row(table_), 0, builder.input(Input::word));
  const Program program = builder.finish();
  for (const int64_t sample : {-3, -90, -20}) machine_.run(program, {&sample, 1});
  Statistics all;
  all.merge(std::span{machine_.rows(table_).begin()->second}.first<Statistics::kWords>());
  EXPECT_EQ(std::tie(all.count, all.sum, all.least, all.greatest), std::tuple(3, -113, -90, -3));
}

TEST_F(IrTest, LoopsAndTexts) {
  Builder builder;
  const Text text = builder.text(15);
  const Label enough = builder.label();
  builder.loop(100, [&](Int round) {
    builder.branch(round, Condition::equal, builder.input(Input::word), enough);
    builder.append(text, builder.text("xy"));
  });
  builder.place(enough);
  const uint32_t length = builder.variable(builder.length(text)).index();
  const Program program = builder.finish();
  for (const auto& [rounds, expected] : {std::pair<int64_t, int64_t>{0, 0}, {3, 6}, {200, 15}}) {
    EXPECT_EQ(machine_.run(program, {&rounds, 1})[length], expected);
  }
}

TEST_F(IrTest, FiltersComputeAsCDoes) {
  const auto passes = [&](const char* text) {
    return machine_.run(*CallPredicates{{{*parse_filter(text)}}, {}}.as_handler()).front();
  };
  EXPECT_EQ(passes("1 + 2 * 3 == 7 && -7 / 2 == -3 && -7 % 2 == -1 && 1 << 2 + 1 == 8"), 1);
  EXPECT_EQ(passes("6 & 3 == 2 && (u32)-1 > 0 && (int)0xffffffff < 0 && 2ms == 2000us && 010 == 8"), 1);
  EXPECT_EQ(passes("!(1 < 2) || 'a' == \"b\" || ~0 != -1"), 0);
}

TEST(Filters, AnyTextCompilesOrSaysWhyNot) {
  check_property([] {
    const auto pieces = *rc::gen::container<std::vector<std::string>>(
        rc::gen::element<std::string>("retval", "duration", "comm", "pid", "1", "'s'", "==", "~", "&&", "<",
                                      "-", "(", ")", "(int)", "->x", "[", " "));
    std::string text;
    for (const std::string& piece : std::span{pieces}.first(pieces.size() % 7)) text += piece;
    const Result<Filter> filter = parse_filter(text);
    const Result<void> checked = filter ? CallPredicates{{{*filter}}, {}}.check(true) : filter.error();
    RC_ASSERT((checked || checked.error().message.ends_with('^')));
  });
}

TEST(Captures, AnArgumentWhoseNameBeginsLikeTheResultsIsTakenAtTheEntry) {
  Signature signature;
  signature.variables.push_back({"retval_out", integer_type(), Place{Place::Base::constant, 7}});
  CallCapture capture{0, SiteKind::program_function, signature, {.values = false}};
  ASSERT_TRUE(static_cast<bool>(capture.show(parse_filter("retval_out").take())));
  Builder at_entry;
  at_entry.limit_event(capture.event_bytes());
  capture.write_argument_chunks(at_entry, no_inputs());
  EXPECT_FALSE(at_entry.finish().instructions.empty());
}

TEST(Ring, EveryEventOfSeveralProcessesArrivesInOrderOrIsCountedLost) {
  constexpr size_t kCapacity = 256;
  constexpr int64_t kWriters = 3;
  constexpr int64_t kEach = 20'000;
  constexpr size_t kBytes = (Ring::kHeaderWords + kCapacity) * 8;
  void* memory = ::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Ring ring{static_cast<uint64_t*>(memory), kCapacity};
  for (int64_t writer = 0; writer < kWriters; ++writer) {
    if (::fork() != 0) continue;
    for (int64_t i = 1; i <= kEach; ++i)
      ring.tally(Ring::Tally::lost_events) +=
          ring.write(std::array{writer, i, -i, i, i}.data(), static_cast<size_t>(3 + i % 3)) ? 0 : 1;
    ::_exit(0);
  }
  std::array<int64_t, kWriters> latest{};
  std::array<int64_t, 8> event{};
  for (uint64_t arrived = 0; arrived + ring.tally(Ring::Tally::lost_events) < kWriters * kEach;) {
    const ptrdiff_t size = ring.read(event.data(), event.size());
    if (size < 0) continue;
    ASSERT_EQ(std::tuple(size, event[2]), std::tuple(3 + event[1] % 3, -event[1]));
    ASSERT_LT(std::exchange(latest.at(static_cast<size_t>(event[0])), event[1]), event[1]);
    ++arrived;
  }
  while (::wait(nullptr) > 0) {
  }
  ::munmap(memory, kBytes);
}

}  // namespace
}  // namespace sonde::ir
