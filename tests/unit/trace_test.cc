#include <gmock/gmock.h>
#include <sys/resource.h>

#include "capture/calls/stack_follower.h"
#include "capture/events/event_assembler.h"
#include "ir/core/record.h"
#include "ir/records/record_source.h"
#include "property.h"
#include "view/text/trace_text.h"

namespace sonde {
namespace {

using namespace ir::record;
using Record = std::vector<int64_t>;

std::string text_of(const std::vector<Record>& records, const EventOptions& options = {.print = {32, 2}}) {
  const std::deque<RecordSchema> schemas{
      {"f", "user:f", 0, true, false, false, 1, {{.name = "x", .style = Field::Style::integer, .word = 0}}}};
  StringSink out;
  const std::unique_ptr<EventSink> sink = trace_text(out, {});
  EventAssembler assembler{options, {&schemas}, *sink};
  for (const Record& record : records) assembler.take(record);
  assembler.finish(0, Event::Outcome::detached);
  EXPECT_TRUE(out.finish());
  return out.text();
}

Record call(int64_t depth, int64_t x) { return {kCall, 1, 0, depth, 0, x}; }
Record call_end(int64_t depth) { return {kCallEnd, 1, 5, depth, 0, 0}; }

TEST(EventAssembler, CallsWhoseEndsAreMissingEndWithTheNextAtTheirDepth) {
  EXPECT_EQ(text_of({call(0, 1), call(1, 2), call(2, 3), call(1, 4), call_end(2), call_end(0), call(0, 5)}),
            "f(x=1) {\n  f(x=2) {\n    f(x=3) = ?\n  } f(x=2) = ?\n  f(x=4) = ?\n} f(x=1) <5 ns>\nf(x=5) "
            "<detached ...>\n");
}

TEST(EventAssembler, CallsInProgressAreLimited) {
  EXPECT_EQ(text_of({call(0, 1), call(1, 2), call_end(0), call(0, 3), call_end(0)}, {.most_open_calls = 1}),
            "f(x=1) <5 ns>\nf(x=3) <5 ns>\n");
}

// The target can write anything into its ring, and pass anything to a system call.
TEST(EventAssembler, AnyRecordsGivePlainLines) {
  const auto word = rc::gen::oneOf(rc::gen::element<int64_t>(0, 1, 2, 3, 16, 4096, 4104, -1, -14),
                                   rc::gen::arbitrary<int64_t>());
  check_property([&] {
    std::vector<Record> records;
    for (const Syscall& syscall : syscalls()) {
      if (*rc::gen::inRange(0, 16) != 0) continue;
      for (const int64_t kind : {int64_t{kSyscall}, int64_t{kSyscallEnd}, *rc::gen::inRange<int64_t>(0, 8)}) {
        Record& record = records.emplace_back(Record{kind, 1, 0, kind == kSyscall ? syscall.number : *word});
        for (int i = 0; i < (kind == kSyscall ? 6 : 0); ++i) record.push_back(*word);
        record.insert(record.end(),
                      {*rc::gen::element<int64_t>(4096, chunk::kDescriptor + 3, chunk::kSignalInfo), 20 * 8});
        for (int i = 0; i < 20; ++i) record.push_back(*word);
        if (*rc::gen::inRange(0, 8) == 0) record.resize(*rc::gen::inRange<size_t>(0, record.size()));
      }
    }
    RC_ASSERT(
        std::ranges::all_of(text_of(records), [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); }));
  });
}

TEST(StackFollower, AForgedCopyOfAStackTakesLittleMemory) {
  constexpr int64_t kUnreadPages = 1 << 19;
  Record chunks{kStackChunk, kToTheEnd, 0, 0, 0, kUnfinished, 0, 0, 0, 0x1000, 0x7000, 0, 0};
  chunks.insert(chunks.end(), kUnreadPages, -1);
  chunks.insert(chunks.end(), {8, 0x1234});
  const auto peak_kib = [] {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  const int64_t before = peak_kib();
  RunningKernel kernel;
  StackFollower follower{kernel};
  EXPECT_FALSE(
      follower.read(*ir::SharedRing::create(4096).take(), call(0, 0), Snapshot{chunks}, nullptr)->is_whole);
  EXPECT_LT(peak_kib() - before, kUnreadPages);
}

TEST(Prototypes, EveryCallHasDistinctNamesWithinSixArguments) {
  for (const Syscall& syscall : syscalls()) {
    std::set<std::string_view> names;
    for (const decode::Parameter& parameter : decode::prototype_of(syscall.number).parameters)
      EXPECT_TRUE(parameter.argument < 6 && names.insert(parameter.name).second) << syscall.name;
  }
}

TEST(SharedRing, AWriterThatDiedMidwayCostsOnlyItsOwnEvent) {
  const std::unique_ptr<ir::SharedRing> shared = ir::SharedRing::create(4096).take();
  const uint64_t reserved = 5;
  ASSERT_EQ(::pwrite(shared->file().get(), &reserved, sizeof reserved, 0), sizeof reserved);
  ASSERT_TRUE(shared->ring().write(Record{7, 8}.data(), 2));
  shared->close();
  const std::span<const int64_t> next = shared->next();
  EXPECT_THAT(Record(next.begin(), next.end()), testing::ElementsAre(7, 8));
  EXPECT_TRUE(shared->next().empty());
  EXPECT_EQ(shared->losses().count(Loss::lost_events), 1);
  EXPECT_EQ(shared->unfinished_records(), 1);
}

TEST(SharedRing, AWriterThatWasStoppedMidwayIsReadLate) {
  const std::unique_ptr<ir::SharedRing> shared = ir::SharedRing::create(4096).take();
  const auto await_next = [&] {
    std::span<const int64_t> next;
    while (next.empty()) next = shared->next();
    return Record(next.begin(), next.end());
  };
  const ir::Ring::Draft late = shared->ring().draft(Record{5, 6}.data(), 2);
  ASSERT_TRUE(shared->ring().write(Record{7, 8}.data(), 2));
  EXPECT_THAT(await_next(), testing::ElementsAre(7, 8));
  shared->ring().publish(late);
  EXPECT_THAT(await_next(), testing::ElementsAre(5, 6));
  EXPECT_EQ(shared->losses().count(Loss::lost_events), 0);
}

}  // namespace
}  // namespace sonde
