#include "agent/handlers/event_ring.h"

namespace sonde::agent {
namespace {

constinit GrowingMap ring_map;
// Where the reader stood when a wait for it was last given up, plus one.
std::atomic<uint64_t> given_up_at;

}  // namespace

constinit ir::Ring event_ring;

bool open_event_ring(const File& file, size_t size) {
  constexpr size_t kFirstSize = 256 << 10;
  static_assert(ir::Ring::kHeaderWords * sizeof(uint64_t) == kPageSize, "It is the map's page to spare.");
  if (!ring_map.open({kFirstSize, size}, {PROT_READ | PROT_WRITE, file.get()})) return false;
  event_ring = {reinterpret_cast<uint64_t*>(ring_map.start()), size / sizeof(uint64_t)};
  return true;
}

// The ring is mapped ahead of its writers, for as long as the program's memory limit can spare it.
ir::Ring::Draft draft_event(const int64_t* words, size_t count) {
  constexpr size_t kWord = sizeof(uint64_t);
  ring_map.reach(smaller(2 * (event_ring.next_place() + count), event_ring.capacity()) * kWord,
                 Need::optional);
  return event_ring.draft(words, count, ring_map.size() / kWord);
}

bool await_reader_of_ring() {
  constexpr int kMostNaps = kNapsPerSecond * 3 / 10;
  const uint64_t consumed = event_ring.consumed();
  if (given_up_at.load() == consumed + 1) return false;
  for (int naps = 0; naps < kMostNaps && !process.header().stopped && !is_leaving(); ++naps) {
    // The reader may have caught up since the ring was found full.
    if (event_ring.consumed() != consumed || event_ring.reserved() == consumed) return true;
    nap();
  }
  given_up_at.store(consumed + 1);
  return false;
}

bool send_event(const int64_t* words, size_t count) {
  constexpr int kMostWaits = 10'000;
  ir::Ring::Draft draft = draft_event(words, count);
  for (int waits = 0; draft.length == 0 && waits < kMostWaits && await_reader_of_ring(); ++waits) {
    if (waits == 0) ++event_ring.tally(ir::Ring::Tally::waits);
    draft = draft_event(words, count);
  }
  if (draft.length != 0) event_ring.publish(draft);
  return draft.length != 0;
}

}  // namespace sonde::agent
