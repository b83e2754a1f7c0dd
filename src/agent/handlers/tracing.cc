#include "agent/handlers/tracing.h"

#include "agent/handlers/event_ring.h"
#include "agent/handlers/stacks.h"
#include "agent/handlers/watch.h"
#include "agent/handlers/world.h"
#include "ir/core/record.h"

namespace sonde::agent {
namespace {

using Tally = ir::Ring::Tally;

constinit Table<ir::record::StackCount> stack_counts;

// The words are as ir::CallCapture::as_handler() takes them.
bool send(Thread& thread, const Handler& handler, const Registers* registers, bool is_end, int64_t flags,
          const Frame* frame) {
  int64_t* event_buffer = thread.event_buffer(thread.event_buffers_in_use);
  if (event_buffer == nullptr) return false;
  const int64_t words[] = {
      is_end,
      flags | ir::record::kHooked,
      static_cast<int64_t>(event_ring.tally(Tally::lost_events).load(std::memory_order_relaxed)),
      frame - thread.root_frame(),
      registers != nullptr ? static_cast<int64_t>(registers->result) : 0,
      thread.coroutine};
  // A signal handler that runs before this line has released the same event buffer by the time it is used.
  const uint32_t in_use = thread.event_buffers_in_use++;
  signal_fence();
  World world{handler, registers, words, &thread, event_buffer};
  world.take_name_from(*thread.record);
  world.run(handler.recorder,
            static_cast<int64_t*>(__builtin_alloca(handler.recorder.frame_words * sizeof(int64_t))));
  size_t count = world.event_size();
  if (!is_end && process.takes_stacks)
    count += put_stack(thread, handler, *registers, event_buffer + count, 0);
  const bool sent = send_event(event_buffer, count);
  signal_fence();
  thread.event_buffers_in_use = in_use;
  return sent;
}

int64_t weight_of(const Handler& handler, const Registers& registers) {
  if (handler.recorder.entry == 0) return 0;
  auto* frame = static_cast<int64_t*>(__builtin_alloca(handler.recorder.frame_words * sizeof(int64_t)));
  World{handler, &registers, nullptr}.run(handler.recorder, frame);
  return frame[0];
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
  const bool sent = send_event(words, count + put_stack(thread, handler, registers, words + count, hash));
  signal_fence();
  thread.event_buffers_in_use = in_use;
  return sent;
}

}  // namespace

bool start_tracing(Connection& sonde) {
  Reply reply{};
  File file;
  if (!sonde.ask(Ask::ring, 0, "", File{}, reply, file) || !file || !open_event_ring(file, reply.size))
    return false;
  return !process.counts_stacks ||
         stack_counts.open(ir::record::kStackCounts,
                           {PROT_READ | PROT_WRITE, file.get(), kPageSize + reply.size});
}

void send_call_start(Thread& thread, const Handler& handler, const Registers& registers, Frame* frame,
                     bool is_tentative) {
  int64_t flags = is_tentative ? ir::record::kTentative : 0;
  if (frame == nullptr) flags = ir::record::kUnfollowed;
  const bool sent =
      send(thread, handler, &registers, false, flags, frame != nullptr ? frame : thread.top_frame() + 1);
  if (!sent) ++event_ring.tally(Tally::lost_events);
  if (frame != nullptr) frame->start_sent = sent;
}

// A stack enters the table only once it has been sent to sonde. If the table is full, it is sent every time.
void count_stack(Thread& thread, const Handler& handler, const Registers& registers) {
  const int64_t weight = weight_of(handler, registers);
  const uint64_t hash = hash_stack(thread, handler, registers);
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
    ++event_ring.tally(Tally::lost_events);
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
  if (!send(thread, *handler, returning, true, flags, &frame)) ++event_ring.tally(Tally::lost_ends);
}

}  // namespace sonde::agent
