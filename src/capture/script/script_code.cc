#include "capture/script/script_code.h"

#include "engine/perf/present_code.h"
#include "script/lower/log.h"
#include "symbols/elf/elf_pages.h"

namespace sonde {

ScriptCode::ScriptCode(RunningKernel& kernel) : follower_(kernel) {
  follower_.observe([this](Bytes record) { keep_mapping(record); });
}

Result<void> ScriptCode::follow(const Scope& scope, pid_t command, ir::RecordSource* ring) {
  ring_ = ring;
  TRY(follower_.follow(scope, command));
  follower_.start();
  return {};
}

void ScriptCode::keep_mapping(Bytes bytes) {
  Cursor in{bytes, "a record"};
  PerfRecord record = next_record(in);
  if (record.type != PERF_RECORD_MMAP2 || record.in_kernel()) return;
  const auto [pid, mapping] = perf::read_mapping(record.body);
  const CodePlace place = follower_.tasks().space_of(pid).place_of(mapping.start);
  book_.add_mapping({mapping.start, mapping.end, place.address - mapping.start, place.binary},
                    pid == target_);
}

uint32_t ScriptCode::add_load(const patch::ObjectLoad& load) {
  const auto [known, is_new] = binaries_by_plan_.try_emplace(load.plan);
  if (is_new) {
    if (Result<ElfFile> file = reopen(load.plan->object, load.plan->plan.path))
      known->second = binaries().add(file.take());
  }
  const ElfFile* file = binaries().file(known->second);
  uint32_t latest = load.previous <= segments_.size() ? load.previous : 0;
  if (file == nullptr) return latest;
  for (const Segment& segment : file->segments()) {
    if (!segment.executable()) continue;
    const uint64_t start = load.base + segment.address;
    const AddressSpace::Area area{start, start + segment.size, segment.file_offset - start, known->second};
    // A program that loads and unloads libraries again and again must not lengthen its chain.
    while (latest != 0 && segments_[latest - 1].area.start < area.end &&
           area.start < segments_[latest - 1].area.end)
      latest = segments_[latest - 1].previous;
    segments_.push_back({area, latest});
    latest = static_cast<uint32_t>(segments_.size());
    book_.add_mapping(area, load.pid == target_);
  }
  return latest;
}

CodePlace ScriptCode::place_in_event(const script::Invocation& event, uint64_t address) {
  if (event.record.size() <= ir::record::kTime) return {0, address};
  const int64_t origin = event.record[ir::record::kIds];
  if (!event.site->is_hooked) {
    catch_up(event.record[ir::record::kTime]);
    return follower_.tasks().space_of(static_cast<pid_t>(origin >> 32)).place_of(address);
  }
  for (auto number = static_cast<size_t>(origin); number != 0 && number <= segments_.size();) {
    const auto& [area, previous] = segments_[number - 1];
    if (address >= area.start && address < area.end) return {area.binary, address + area.bias};
    number = previous;
  }
  return {0, address};
}

std::vector<uint64_t> ScriptCode::stack_in(const script::Invocation& event) {
  std::vector<uint64_t> frames;
  if (event.site->is_hooked) {
    Cursor in{as_bytes(event.chunks.find(script::log::kHookedStackChunk).value_or("")), "a stack"};
    while (in.remaining() >= sizeof(uint64_t)) frames.push_back(in.read<uint64_t>());
  } else if (const TakenStack* stack = follower_.read(*ring_, event.record, event.chunks, nullptr)) {
    frames = stack->program;
  }
  for (const uint64_t address : frames) book_.add_frame(address, place_in_event(event, address));
  return frames;
}

// During an event, an address is looked up in the event's process, and then among the stacks seen so far.
// Outside an event, only the address book can place it.
CodePlace ScriptCode::place_of(const script::Invocation& invocation, uint64_t address) {
  if (invocation.record.empty()) return book_.find(address);
  const CodePlace place = place_in_event(invocation, address);
  return place.binary != 0 ? place : book_.find_frame(address).value_or(place);
}

Losses ScriptCode::losses() const {
  RunFacts facts;
  follower_.add_shortfalls(facts);
  return facts.losses;
}

}  // namespace sonde
