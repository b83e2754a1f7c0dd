#include "engine/bpf/calls/uprobe_meter.h"

#include <array>
#include <atomic>

#include "engine/bpf/calls/site_number.h"

namespace sonde::bpf {
namespace {

// Each function has these words. Its state is its newest generation, or kRemovedState.
enum MeterWord : int64_t { kEmulatedHits, kSteppedHits, kHandlerTime, kMeterState, kMeterWords };
constexpr int64_t kRemovedState = -1;

}  // namespace

Result<UprobeMeter> UprobeMeter::create(Maps& maps, uint32_t counters) {
  UprobeMeter meter;
  meter.functions_ = TRY(maps.add({.name = "meter", .words = counters * uint32_t{kMeterWords}}));
  meter.marks_ =
      TRY(maps.add({.name = "handled", .kind = ir::Table::Kind::hash, .capacity = 1 << 14, .evicts = true}));
  meter.shared_ = maps.shared_row(meter.functions_);
  return meter;
}

// Ends the handler if the function has been removed, or if a newer link has just handled this hit.
void UprobeMeter::write_admission(ir::Builder& builder, ir::Int number) const {
  using ir::Condition;
  const ir::Label handle = builder.label();
  const ir::Label is_older = builder.label();
  const ir::Int counter = site_field::read(number, site_field::kCounter);
  const ir::Int state = builder.load(builder.row(functions_), counter * kMeterWords + kMeterState);
  builder.branch(state, Condition::equal, 0, handle);
  builder.branch(state, Condition::equal, kRemovedState, builder.end());

  // Once the older link has gone, nothing clears a mark. So a mark says which function and generation made
  // it.
  const ir::Int mark = state << site_field::kCounter.bits | counter;
  const std::array<ir::Part, 1> task{builder.input(ir::Input::task)};
  builder.branch(site_field::read(number, site_field::kGeneration), Condition::not_equal, state & 1,
                 is_older);
  builder.store(builder.insert(marks_, task, handle), 0, mark);
  builder.jump(handle);

  builder.place(is_older);
  const ir::Row marked = builder.find(marks_, task, handle);
  builder.branch(builder.load(marked, 0), Condition::not_equal, mark, handle);
  builder.store(marked, 0, 0);
  builder.jump(builder.end());

  builder.place(handle);
}

Result<void> UprobeMeter::write_hit(ir::Builder& builder, ir::Int number,
                                    const std::function<Result<void>()>& work) const {
  using ir::Condition;
  constexpr int64_t kSampleBits = 4;
  write_admission(builder, number);
  const ir::Int first_word = site_field::read(number, site_field::kCounter) * kMeterWords;
  const ir::Int hits = builder.fetch_add(builder.row(functions_),
                                         first_word + site_field::read(number, site_field::kIsStepped), 1);
  // One hit in sixteen is timed. A hash picks it, since entries and returns alternate and differ in cost.
  const ir::Int start = builder.variable(0);
  builder.when(hits * static_cast<int64_t>(0x9e3779b97f4a7c15) >> (64 - kSampleBits), Condition::equal, 1,
               [&] { builder.set(start, builder.input(ir::Input::time)); });
  TRY(work());
  builder.when(start, [&] {
    const ir::Int taken = builder.input(ir::Input::time) - start;
    builder.increase(builder.row(functions_), first_word + kHandlerTime, taken << kSampleBits);
  });
  return {};
}

ir::Int UprobeMeter::write_is_removed(ir::Builder& builder, ir::Int counter) const {
  return builder.test(builder.load(builder.row(functions_), counter * kMeterWords + kMeterState),
                      ir::Condition::equal, kRemovedState);
}

int64_t& UprobeMeter::word_of(uint32_t counter, int64_t word) const {
  return shared_[static_cast<size_t>(counter * kMeterWords + word)];
}

UprobeMeter::Hits UprobeMeter::take_hits(uint32_t counter) {
  const auto take = [&](MeterWord word) {
    return static_cast<uint64_t>(std::atomic_ref{word_of(counter, word)}.exchange(0));
  };
  return {take(kEmulatedHits), take(kSteppedHits), take(kHandlerTime)};
}

void UprobeMeter::mark_as_removed(uint32_t counter) {
  std::atomic_ref{word_of(counter, kMeterState)}.store(kRemovedState);
}

bool UprobeMeter::is_removed(uint32_t counter) const {
  return word_of(counter, kMeterState) == kRemovedState;
}

void UprobeMeter::begin_generation(uint32_t counter, uint32_t generation) {
  if (!is_removed(counter)) std::atomic_ref{word_of(counter, kMeterState)}.store(generation);
}

}  // namespace sonde::bpf
