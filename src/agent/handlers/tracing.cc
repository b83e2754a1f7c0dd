#include "agent/handlers/tracing.h"

#include "agent/handlers/stacks.h"
#include "agent/handlers/watch.h"
#include "agent/handlers/world.h"
#include "ir/core/record.h"
#include "ir/core/ring.h"

namespace sonde::agent {
namespace {

using Tally = ir::Ring::Tally;

constinit GrowingMap ring_map;
constinit ir::Ring ring;
constinit Table<ir::record::StackCount> stack_counts;
// Where the reader stood when a wait for it was last given up, plus one.
std::atomic<uint64_t> given_up_at;

// The ring is mapped ahead of its writers, for as long as the program's memory limit can spare it.
bool write_to_ring(const int64_t* words, size_t count) {
  constexpr size_t kWord = sizeof(uint64_t);
  ring_map.reach(smaller(2 * (ring.next_place() + count), ring.capacity()) * kWord, Need::optional);
  return ring.write(words, count, ring_map.size() / kWord);
}

// Waits for room in the ring for as long as sonde keeps reading. A stopped sonde holds the program up once.
bool write_or_wait(const int64_t* words, size_t count) {
  constexpr int kMostNaps = kNapsPerSecond * 3 / 10;
  if (write_to_ring(words, count)) return true;
  uint64_t consumed = ring.consumed();
  if (given_up_at.load() == consumed + 1) return false;
  ++ring.tally(Tally::waits);
  for (int naps = 0; naps < kMostNaps && !process.header().stopped && !is_leaving(); ++naps) {
    nap();
    if (write_to_ring(words, count)) return true;
    if (const uint64_t now = ring.consumed(); now != consumed) {
      consumed = now;
      naps = 0;
    }
  }
  given_up_at.store(consumed + 1);
  return false;
}

// The World of a handler that records. It takes ids and the name from the Thread, which saves system calls.
class TracingWorld : public World {
 public:
  TracingWorld(Thread& thread, const Registers* registers, const int64_t* words, int64_t* event_buffer)
      : World(registers, words, thread.own_ids.tid),
        thread_(thread),
        entry_(words[0] == 0 && process.takes_stacks ? registers : nullptr),
        event_buffer_(event_buffer) {}

  int64_t input(ir::Input input, int64_t which) {
    if (input == ir::Input::ids) return int64_t{thread_.ids.pid} << 32 | thread_.ids.tid;
    return input == ir::Input::time ? monotonic_ns() : World::input(input, which);
  }

  void read_name(char* to) const { __builtin_memcpy(to, thread_.record->name, sizeof thread_.record->name); }
  bool emit(const int64_t* words, size_t count) {
    return write_or_wait(
        words, count + (entry_ != nullptr ? put_stack(thread_, *entry_, event_buffer_ + count, 0) : 0));
  }
  int64_t* event_buffer() const { return event_buffer_; }

 private:
  Thread& thread_;
  const Registers* entry_;  // Set if the call's stack is to be added to the record.
  int64_t* event_buffer_;
};

// The words are as ir::CallCapture::as_handler() takes them.
bool send(Thread& thread, const Handler& handler, const Registers* registers, bool is_end, int64_t flags,
          const Frame* frame) {
  int64_t* event_buffer = thread.event_buffer(thread.event_buffers_in_use);
  if (event_buffer == nullptr) return false;
  const int64_t words[] = {
      is_end,
      flags | ir::record::kHooked,
      static_cast<int64_t>(ring.tally(Tally::lost_events).load(std::memory_order_relaxed)),
      frame - thread.root_frame(),
      registers != nullptr ? static_cast<int64_t>(registers->result) : 0,
      thread.coroutine};
  // A signal handler that runs before this line has released the same event buffer by the time it is used.
  const uint32_t in_use = thread.event_buffers_in_use++;
  signal_fence();
  TracingWorld world{thread, registers, words, event_buffer};
  int64_t sent = 0;
  run_handler(*pointer_to<const Handler>(address_of(&handler) + handler.recorder), world, &sent, 1);
  signal_fence();
  thread.event_buffers_in_use = in_use;
  return sent != 0;
}

bool send_stack(Thread& thread, const Handler& handler, const Registers& registers, int64_t weight,
                uint64_t hash) {
  namespace record = ir::record;
  int64_t* words = thread.event_buffer(thread.event_buffers_in_use);
  if (words == nullptr) return false;
  const uint32_t in_use = thread.event_buffers_in_use++;
  signal_fence();
  const int64_t head[] = {record::kCall | record::kHooked | record::kUnfollowed,
                          int64_t{thread.ids.pid} << 32 | thread.ids.tid,
                          0,
                          int64_t{handler.schema} << 32,
                          0,
                          record::kWeightChunk,
                          sizeof weight,
                          weight};
  size_t count = 0;
  for (const int64_t word : head) words[count++] = word;
  const bool sent = write_or_wait(words, count + put_stack(thread, registers, words + count, hash));
  signal_fence();
  thread.event_buffers_in_use = in_use;
  return sent;
}

}  // namespace

bool start_tracing(Connection& sonde) {
  constexpr size_t kFirstSize = 256 << 10;
  static_assert(ir::Ring::kHeaderWords * sizeof(uint64_t) == kPageSize, "It is the map's page to spare.");
  Reply reply{};
  File file;
  if (!sonde.ask(Ask::ring, 0, "", File{}, reply, file) || !file) return false;
  const MapSource source{PROT_READ | PROT_WRITE, file.get()};
  if (!ring_map.open({kFirstSize, reply.size}, source)) return false;
  ring = {reinterpret_cast<uint64_t*>(ring_map.start()), reply.size / sizeof(uint64_t)};
  return !process.counts_stacks ||
         stack_counts.open(ir::record::kStackCounts,
                           {source.protection, source.file, kPageSize + reply.size});
}

void send_call_start(Thread& thread, const Handler& handler, const Registers& registers, Frame* frame,
                     bool is_tentative) {
  int64_t flags = is_tentative ? ir::record::kTentative : 0;
  if (frame == nullptr) flags = ir::record::kUnfollowed;
  const bool sent =
      send(thread, handler, &registers, false, flags, frame != nullptr ? frame : thread.top_frame() + 1);
  if (!sent) ++ring.tally(Tally::lost_events);
  if (frame != nullptr) frame->start_sent = sent;
}

// A stack enters the table only once it has been sent to sonde. If the table is full, it is sent every time.
void count_stack(Thread& thread, const Handler& handler, const Registers& registers) {
  int64_t weight = 0;
  if (const auto& weigher = *pointer_to<const Handler>(address_of(&handler) + handler.recorder);
      weigher.instructions != 0) {
    World world{&registers, nullptr};
    run_handler(weigher, world, &weight, 1);
  }
  const uint64_t hash = hash_stack(thread, registers, handler.schema);
  uint64_t held = 0;
  ir::record::StackCount* count = search_levels(stack_counts, hash, true, [&](ir::record::StackCount& entry) {
    held = std::atomic_ref{entry.hash}.load(std::memory_order_relaxed);
    return held == 0 || held == hash;
  });
  if (held == hash) {
    std::atomic_ref{count->calls}.fetch_add(1, std::memory_order_relaxed);
    if (weight != 0)
      std::atomic_ref{count->weight}.fetch_add(static_cast<uint64_t>(weight), std::memory_order_relaxed);
  } else if (!send_stack(thread, handler, registers, weight, hash)) {
    ++ring.tally(Tally::lost_events);
  } else if (count != nullptr) {
    std::atomic_ref{count->hash}.compare_exchange_strong(held, hash);
  }
}

void send_call_end(Thread& thread, Frame& frame, const Registers* returning, bool has_passed) {
  frame.start_sent = false;
  const Handler* handler = handler_of(process.at<Node>(frame.node).function);
  // This may run on another thread, which is closing an ended thread's frames.
  if (handler == nullptr || &thread != existing_thread()) return;
  const int64_t flags =
      (returning == nullptr ? ir::record::kNoResult : 0) | (has_passed ? 0 : ir::record::kRejected);
  if (!send(thread, *handler, returning, true, flags, &frame)) ++ring.tally(Tally::lost_ends);
}

}  // namespace sonde::agent
