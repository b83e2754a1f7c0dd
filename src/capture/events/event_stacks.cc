#include "capture/events/event_stacks.h"

namespace sonde {

void EventStacks::read(std::span<const int64_t> record, Snapshot chunks, const RecordSchema* schema,
                       Event& event) {
  const TakenStack* stack = follower_.read(*source_, record, chunks, schema);
  event.is_truncated = stack == nullptr || !stack->is_whole;
  if (stack == nullptr) return;
  follower_.callers_in(*stack, schema, places_);
  for (const CodePlace place : places_) {
    const auto [known, is_new] = frames_.try_emplace(place);
    if (is_new) {
      const PlaceName name = follower_.binaries().symbol_at(place);
      known->second = {follower_.binaries().name(place.binary).path, demangle(name.symbol, Parameters::omit),
                       name.offset, place.address};
    }
    event.stack.push_back(&known->second);
  }
  if (!stack->is_whole && !places_.empty())
    causes_[event.stack.back()] = {follower_.why_truncated(*stack, places_), places_.back()};
}

void EventStacks::count_truncation(const Event& event) {
  const auto [cause, place] = causes_[event.stack.empty() ? nullptr : event.stack.back()];
  truncations_.add(cause, place);
}

void EventStacks::add_shortfalls(RunFacts& facts) {
  follower_.add_shortfalls(facts);
  truncations_.describe(follower_.binaries(), facts);
}

}  // namespace sonde
