// What a hooked program can write: its arena of results, and its ring of records.
#include <unistd.h>

#include "../unit/system_library.h"
#include "capture/events/event_assembler.h"
#include "capture/events/event_stacks.h"
#include "engine/patch/collector.h"
#include "format/json/events.h"
#include "format/json/json.h"
#include "target.h"
#include "view/text/profile_text.h"
#include "view/text/trace_text.h"

namespace sonde::fuzz {
namespace {

void overwrite(const Fd& file, size_t offset, Bytes bytes) {
  INVARIANT(::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) ==
            std::ssize(bytes));
}

// The input is the records of two threads, and then the cells.
void collect(std::string_view input, const patch::PlanCache& plans) {
  constexpr uint32_t kThreads = 2;
  patch::RecordingOptions options;
  options.mode = chooses(input, 0) ? agent::Mode::count : agent::Mode::throttled;
  options.per_thread = chooses(input, 1);
  options.awaits_returns = chooses(input, 2);
  patch::Arena arena = patch::Arena::create(options).take();
  INVARIANT(arena.admit(plans.plans().front()));
  const std::string_view threads = input.substr(0, kThreads * sizeof(agent::ThreadRecord));
  const std::array<uint32_t, 2> used{kThreads,
                                     static_cast<uint32_t>(input.size() / agent::kChunkSize + 1 + kThreads)};
  overwrite(arena.file(), offsetof(agent::ArenaHeader, records_used),
            {reinterpret_cast<const uint8_t*>(used.data()), sizeof used});
  const size_t table = agent::annex_offset(arena.size()) + offsetof(agent::ArenaAnnex, records);
  for (uint32_t i = 0; i < kThreads; ++i) {
    const uint32_t offset = agent::kCellsOffset + i * agent::kChunkSize;
    const size_t start = std::min(i * sizeof(agent::ThreadRecord), threads.size());
    arena.set_word(table + i * sizeof offset, offset);
    overwrite(arena.file(), offset, as_bytes(threads.substr(start, sizeof(agent::ThreadRecord))));
  }
  overwrite(arena.file(), agent::kCellsOffset + kThreads * agent::kChunkSize,
            as_bytes(input.substr(threads.size())));

  patch::Collector collector{options};
  if (agent::reads_clock(options.mode)) collector.facts().sampling = {"perf", 1, 250'000};
  collector.add(arena, [](int32_t pid) { return pid % 2 == 0 ? uint64_t{1000} : 0; });
  Profile profile = collector.finish(plans, 0.4);
  profile.run.has_histograms = chooses(input, 3);
  Terminal out;
  const Presentation presentation{.tree = chooses(input, 4)};
  write_profile_text(out, profile, presentation, std::nullopt);
  if (chooses(input, 5)) write_json(out, profile, presentation);
}

Trial prepare_arena() {
  static FunctionSelector selector =
      FunctionSelector::create(parse_probes("user:*:crc32*").take(), {}).take();
  static patch::PlanCache plans;
  const std::string library = open_system_library("libz.so.1").path();
  INVARIANT(!plans.add(patch::make_plan(open_file(library).take(), {library, false, "", selector}).take())
                 .plan.functions.empty());
  return [](std::string_view input) { collect(input, plans); };
}

// A function with an argument of each style, in its words or in the chunk of that number; and a marker.
std::deque<RecordSchema> some_shapes() {
  using Style = Field::Style;
  RecordSchema call{.name = "f", .probe = "user:f", .registers = 2};
  for (uint32_t i = 0; i <= static_cast<uint32_t>(Style::structure); ++i) {
    Field field{"x", static_cast<Style>(i), 0, i % 2 == 0 ? 32U : 64U, true, {}, i, i + 16, 8, {{1, "ONE"}}};
    if (field.style == Style::structure) field.members = call.arguments;
    if (i % 3 == 1) field.word = i % 2;
    call.arguments.push_back(std::move(field));
  }
  call.result = {.style = Style::pointer_to_text, .word = 0, .content_key = 1, .limit = 8};
  call.after = {call.arguments[2]};
  return {call, {.name = "mark", .probe = "usdt:a:b:mark", .is_call = false, .in_kernel = true}};
}

// The input is records, each after its length. A length of zero is followed by a place in the ring and a word
// to scribble there.
void assemble(std::string_view input, const std::deque<RecordSchema>& schemas) {
  constexpr size_t kRingBytes = 16 << 10;
  const std::unique_ptr<ir::SharedRing> shared = ir::SharedRing::create(kRingBytes).take();
  for (Cursor in{as_bytes(input), "the input"}; !in.at_end();) {
    std::vector<int64_t> record(in.read<uint64_t>() % 256);
    for (int64_t& word : record) word = in.read<int64_t>();
    if (record.empty()) {
      const size_t place = in.read<uint64_t>() % (kRingBytes / 8) * 8;
      overwrite(shared->file(), place, in.bytes(8));
    } else {
      shared->ring().write(record.data(), record.size());
    }
  }
  shared->close();

  Terminal out;
  EventOptions options{.print = {32, chooses(input, 0) ? 0 : 2}, .keeps_types = chooses(input, 1)};
  if (chooses(input, 2)) options.status = EventOptions::Status::failed;
  const std::unique_ptr<EventSink> sink =
      options.keeps_types ? trace_json_lines(out, 1'700'000'000'000'000'000)
      : chooses(input, 3) ? trace_summary(out)
                          : trace_text(out, {{}, true, 2, true, 1'700'000'000'000'000'000});
  RunningKernel kernel;
  EventStacks stacks{kernel};
  stacks.set_source(*shared);
  EventAssembler assembler{options, {&schemas}, *sink, &stacks};
  // The copy ends where the record does, so that the sanitizer sees a read past it.
  for (std::span<const int64_t> record; !(record = shared->next()).empty();)
    assembler.take(std::vector(record.begin(), record.end()));
  assembler.finish(1000, Event::Outcome::detached);
  sink->finish();
}

Trial prepare_records() {
  return [schemas = some_shapes()](std::string_view input) { assemble(input, schemas); };
}

const Target kArena{"arena", prepare_arena};
const Target kRecords{"records", prepare_records};

}  // namespace
}  // namespace sonde::fuzz
