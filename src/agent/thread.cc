#include "agent/thread.h"

#include <linux/prctl.h>

#include <cerrno>
#include <ctime>

#include "agent/call_stack.h"
#include "agent/index_set.h"

namespace sonde::agent {
namespace {

constexpr size_t kWatchingSize = kAwaitedSize + kDrafts * (kDraftWords + kStackWords) * sizeof(int64_t);

// All zeros, and never written.
struct {
  Thread thread;
  char counters[kCountersSize];
} no_thread;

std::atomic<Thread*> all_threads[kMaxThreadRecords];
std::atomic<uint32_t> threads_made;
uint64_t exiting_threads[kMaxThreadRecords / 64];  // An IndexSet.

uint32_t at_most_records(uint32_t count) { return count < kMaxThreadRecords ? count : kMaxThreadRecords; }

ThreadRecord* all_records() { return reinterpret_cast<ThreadRecord*>(process.arena + kRecordsOffset); }

// In a sandbox the answer is not known, and ids are left at zero.
int32_t ask_id(long number) { return process.sandboxed ? 0 : static_cast<int32_t>(sys(number)); }

bool has_ended(int32_t pid, int32_t tid) {
  return !process.sandboxed && sys(SYS_tgkill, pid, tid, 0) == -ESRCH;
}

void read_name(ThreadRecord& record) {
  if (!process.sandboxed) sys(SYS_prctl, PR_GET_NAME, record.name);
}

// Ends the calls in progress at `end` and lets go of the record. The frames stay for the next record.
void leave_record(Thread& thread, uint64_t end) {
  ThreadRecord& record = *thread.record;
  if (process.mode == Mode::count) {
    thread.top = 0;
  } else {
    settle_frames(thread, end);
  }
  if ((process.mode == Mode::count || thread.log_mask != 0) && !process.sandboxed)
    sys(SYS_madvise, thread.counters(), kCountersSize, MADV_DONTNEED);
  record.elapsed += static_cast<int64_t>(record.last - record.first);
  record.first = record.last;
  thread.forked_at = 0;
  std::atomic_ref{record.state}.store(RecordState::free);
  IndexSet{process.annex().free_records}.add(static_cast<uint32_t>(&record - all_records()));
}

// sonde marks a record before it looks whether the thread may be traced.
void await_end_of_sample(ThreadRecord& record) {
  constexpr timespec kNap{0, 100'000};
  constexpr int kMostNaps = 10'000;
  for (int naps = 0; naps < kMostNaps && !process.sandboxed; ++naps) {
    if (std::atomic_ref{record.interrupted}.load() == 0) return;
    sys(SYS_nanosleep, &kNap, nullptr);
  }
}

// Takes over the state of a thread that has ended, with its frames cleared.
Thread* reuse_thread() {
  const uint32_t index = IndexSet{exiting_threads}.take(at_most_records(threads_made.load()), [](uint32_t i) {
    const Thread& thread = *all_threads[i].load();
    return has_ended(thread.pid, thread.tid);
  });
  if (index == IndexSet::kNone) return nullptr;
  Thread* thread = all_threads[index].load();
  thread->exiting = false;
  if (thread->top != 0) leave_record(*thread, thread->record->ended);
  if (process.mode != Mode::count) {
    for (Frame* frame = thread->root_frame() + 1; frame->slot != 0; ++frame) *frame = {};
  }
  return thread;
}

Thread* new_thread() {
  if (threads_made.load() >= kMaxThreadRecords) return nullptr;
  size_t size = kFramesOffset;
  if (process.mode != Mode::count || process.takes_stacks)
    size += kFramesSize + (process.watches_entries ? kWatchingSize : 0);
  auto* thread = reinterpret_cast<Thread*>(map_private(size));
  if (thread == nullptr) return nullptr;
  const uint32_t index = threads_made.fetch_add(1);
  if (index >= kMaxThreadRecords) return nullptr;
  if (!process.sandboxed) {
    sys(SYS_madvise, thread, size, MADV_NOHUGEPAGE);
    sys(SYS_madvise, &thread->top, kPageSize + kCountersSize, MADV_WIPEONFORK);
  }
  thread->arena = process.arena;
  thread->cell_mask = process.cell_mask();
  thread->index = index;
  all_threads[index].store(thread);
  return thread;
}

ThreadRecord* take_record() {
  const std::atomic_ref used{process.header().records_used};
  // Once every record is taken, threads share them even if they were to be kept apart.
  const uint32_t count = at_most_records(used.load());
  if (!process.header().keep_threads_apart || count == kMaxThreadRecords) {
    const uint32_t index = IndexSet{process.annex().free_records}.take(count, [](uint32_t) { return true; });
    if (index != IndexSet::kNone) return &all_records()[index];
  }
  const uint32_t index = count < kMaxThreadRecords ? used.fetch_add(1) : count;
  return index < kMaxThreadRecords ? &all_records()[index] : nullptr;
}

bool join_record(Thread& thread) {
  ThreadRecord* record = take_record();
  if (record == nullptr) return false;
  record->state = RecordState::in_use;
  thread.pid = record->pid = ask_id(SYS_getpid);
  thread.tid = record->tid = ask_id(SYS_gettid);
  read_name(*record);
  record->first = record->last = thread.forked_at != 0 ? thread.forked_at : process.ticks();
  thread.forked_at = 0;
  record->ended = 0;
  record->has_forked = 0;
  thread.record = record;
  thread.log_mask = 0;
  if (process.mode == Mode::count) {
    thread.top = THREAD_FIRST_FRAME;
  } else {
    reopen_frames(thread);
  }
  return true;
}

}  // namespace

__thread Thread* sonde_thread = &no_thread.thread;
__thread uint32_t sonde_has_counted;

Thread* existing_thread() { return sonde_thread == &no_thread.thread ? nullptr : sonde_thread; }

Thread* own_thread() {
  if (Thread* thread = existing_thread()) return thread;
  Thread* thread = reuse_thread();
  if (thread == nullptr) thread = new_thread();
  if (thread == nullptr) return nullptr;
  // The first thread's control block lies below its stack, which no other stack lies above.
  const uintptr_t block = thread_control_block();
  thread->stack_top = block > address_of(__builtin_frame_address(0)) ? block : ~uintptr_t{0};
  thread->signal_stack = {};
  thread->readable_stack = 0;
  thread->drafts_in_use = 0;
  thread->forked_at = 0;
  in_order();
  // A signal handler may have got here first.
  if (existing_thread() == nullptr) sonde_thread = thread;
  return sonde_thread;
}

Thread* recording_thread() {
  if (process.header().stopped || sonde_clock_allowed == 0) return nullptr;
  Thread* thread = own_thread();
  if (thread != nullptr && (thread->top != 0 || join_record(*thread))) return thread;
  count_loss(AgentLoss::arena_full);
  return nullptr;
}

void note_thread_exit() {
  Thread* thread = existing_thread();
  if (thread == nullptr) return;
  // The ids are those of a vfork child, if that made this thread's first hooked call.
  thread->pid = ask_id(SYS_getpid);
  thread->tid = ask_id(SYS_gettid);
  if (thread->top != 0) {
    read_name(*thread->record);
    thread->record->ended = process.ticks();
    thread->record->state = RecordState::exiting;
  }
  // pthread_exit comes here twice, and a state that was offered twice could get two owners. So could that of
  // a vfork child, whose parent goes on using it; such a child is the first thread of its process.
  const bool can_be_reused = !thread->exiting && thread->tid != thread->pid;
  thread->exiting = true;
  if (can_be_reused) IndexSet{exiting_threads}.add(thread->index);
}

void note_fork() {
  // A child that forks again before any hooked call must first take its own record.
  if (existing_thread() == nullptr || recording_thread() == nullptr) return;
  sonde_thread->forked_at = process.ticks();
  sonde_thread->record->has_forked = 1;
}

void note_process_end() {
  // A forked child has spent its life in the calls that it inherited, even if it made none.
  if (sonde_thread->forked_at != 0) recording_thread();
  const int32_t pid = ask_id(SYS_getpid);
  const uint64_t now = process.ticks();
  for (uint32_t i = 0; i < at_most_records(threads_made.load()); ++i) {
    Thread* thread = all_threads[i].load();
    // A vfork child sees its parent's threads, which go on.
    if (thread == nullptr || thread->top == 0 || thread->pid != pid) continue;
    if (thread == sonde_thread && !process.header().stopped) {
      read_name(*thread->record);
      leave_record(*thread, now);
      // A thread that is traced as it runs a setuid program does not get that program's rights.
      await_end_of_sample(*thread->record);
    } else if (!thread->exiting) {
      thread->record->ended = now;
    }
  }
}

void refuse_interrupts() {
  ArenaHeader& header = process.header();
  if (header.samples_by_ptrace == 0 || std::atomic_ref{header.refuses_interrupts}.exchange(1) != 0) return;
  for (uint32_t i = 0; i < at_most_records(header.records_used); ++i) await_end_of_sample(all_records()[i]);
}

void stop_throttling() {
  if (process.mode != Mode::throttled) return;
  refuse_interrupts();
  process.header().refuses_interrupts = 1;
  if (Thread* thread = existing_thread()) sys(SYS_madvise, thread->counters(), kCountersSize, MADV_DONTNEED);
}

void note_thread_name(uintptr_t name) {
  Thread* thread = existing_thread();
  if (thread == nullptr || thread->top == 0 || process.sandboxed) return;
  // Setting it twice does no harm, and leaves a bad pointer for the kernel to refuse.
  if (sys(SYS_prctl, PR_SET_NAME, name) == 0) read_name(*thread->record);
}

}  // namespace sonde::agent
