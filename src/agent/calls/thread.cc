#include "agent/calls/thread.h"

#include <elf.h>
#include <fcntl.h>
#include <linux/prctl.h>
#include <sys/stat.h>

#include <bit>
#include <cerrno>
#include <csignal>
#include <initializer_list>

#include "agent/arena_map.h"
#include "agent/calls/call_stack.h"
#include "agent/calls/call_tree.h"
#include "agent/calls/thunk_area.h"
#include "agent/shared/index_set.h"

extern "C" const Elf64_Ehdr __ehdr_start;  // NOLINT: the linker's name for the agent's load address.

namespace sonde::agent {
namespace {

// No thread has this as its control block.
constexpr uintptr_t kNobody = ~uintptr_t{0};

// What each growing part of a thread's state takes before a sandbox.
constexpr Reserve kThreadReserve{.size = 512 << 10, .sharers = 8};

// What sonde_thread points at in a thread without state: read-only zeros, as long as a Thread with counters.
constinit GrowingMap no_thread;
std::atomic<uint32_t> counted_functions;

constinit Table<std::atomic<Thread*>> all_threads;
std::atomic<uint32_t> threads_made;
uint64_t exiting_threads[kMaxThreadRecords / 64];  // An IndexSet. Spare states are among them.

// A new thread has its creator's name, so this is a fair guess where a sandbox forbids asking.
char first_name[sizeof ThreadRecord::name];

size_t counter_map_size(uint32_t functions) { return kPageSize + functions * sizeof(uint64_t*); }

uint32_t records_used() { return smaller(process.header().records_used, kMaxThreadRecords); }

// Null if the record has no offset yet, or cannot be mapped.
ThreadRecord* find_record(uint32_t index) {
  const uint32_t* offset = process.annex.records.find(index);
  if (offset == nullptr || !map_cells(end_of_chunks())) return nullptr;
  return is_record_offset(*offset, process.cell_mask()) ? &process.at<ThreadRecord>(*offset) : nullptr;
}

// glibc gives a new thread the control block of an old one only once that has ended.
bool has_ended(const Thread& thread) {
  return thread.own_ids.tid == 0 || thread.control_block == thread_control_block() ||
         sys(SYS_tgkill, thread.own_ids.pid, thread.own_ids.tid, 0) == -ESRCH;
}

void read_name(ThreadRecord& record) { sys(SYS_prctl, PR_GET_NAME, record.name); }

void clear_counters(Thread& thread) {
  const uint32_t count = counted_functions.load();
  if (sys(SYS_madvise, thread.counters(), count * sizeof(uint64_t*), MADV_DONTNEED) == 0) return;
  for (uint32_t i = 0; i < count && counter_map_size(i) < thread.counter_map.size(); ++i) {
    if (thread.counters()[i] != nullptr) thread.counters()[i] = nullptr;
  }
}

// Ends the calls in progress at `end` and lets go of the record. The frames stay for the next record.
void leave_record(Thread& thread, uint64_t end) {
  ThreadRecord& record = *thread.record;
  if (process.mode == Mode::count) {
    thread.top = 0;
  } else {
    end_calls_in_record(thread, end);
  }
  if (process.mode == Mode::count || process.is_injected || thread.log_mask != 0) clear_counters(thread);
  record.elapsed += static_cast<int64_t>(record.last - record.first);
  record.first = record.last;
  thread.forked_at = 0;
  std::atomic_ref{record.state}.store(RecordState::free);
  IndexSet{&process.annex.free_records[0]}.add(thread.record_index);
}

// sonde sets `interrupted` before it checks whether it may trace the thread, so no sample can slip past.
void await_end_of_sample(ThreadRecord& record) {
  for (int naps = 0; naps < kNapsPerSecond && std::atomic_ref{record.interrupted}.load() != 0; ++naps) nap();
}

// A stripped static program has no function by which to see a thread end. So each new thread looks at a few
// of the others, and offers the states of those that have gone.
void find_ended_threads() {
  constexpr uint32_t kLooks = 4;
  static std::atomic<uint32_t> next;
  const int32_t pid = own_ids().pid;
  for (uint32_t i = 0; i < smaller(kLooks, threads_made.load()); ++i) {
    Thread* thread = all_threads[next++ % threads_made.load()].load();
    if (thread == nullptr || thread->exiting) continue;
    const Ids ids = thread->own_ids;
    if (ids.pid != pid || ids.tid == pid || sys(SYS_tgkill, pid, ids.tid, 0) != -ESRCH) continue;
    if (std::atomic_ref{thread->exiting}.exchange(true)) continue;
    if (thread->top != 0) thread->record->ended = thread->record->last;
    IndexSet{exiting_threads}.add(thread->index);
  }
}

// Takes over the state of a thread that has ended, with its frames cleared.
Thread* reuse_thread() {
  if (process.is_injected) find_ended_threads();
  const uint32_t index = IndexSet{exiting_threads}.take(
      threads_made.load(), [](uint32_t i) { return has_ended(*all_threads[i].load()); });
  if (index == IndexSet::kNone) return nullptr;
  Thread* thread = all_threads[index].load();
  thread->own_ids = {};
  std::atomic_ref{thread->exiting}.store(false);
  if (thread->top != 0) leave_record(*thread, thread->record->ended);
  if (process.mode != Mode::count) {
    for (Frame* frame = thread->root_frame() + 1; frame->slot != 0; ++frame) *frame = {};
  }
  return thread;
}

void close_thread(const Thread& thread) {
  for (const GrowingMap* part : {&thread.counter_map, &thread.event_buffer_map, &thread.frame_map,
                                 &thread.awaited_map, &thread.exec_scratch})
    part->close();
  sys(SYS_munmap, &thread, kPageSize);
}

bool open_parts(Thread& thread) {
  constexpr size_t kFirstFrames = 32 << 10;  // The fast path assumes room for kMaxTreeDepth frames.
  const uintptr_t start = address_of(&thread);
  const size_t counters = std::bit_ceil(counter_map_size(counted_functions.load()));
  if (!thread.counter_map.open({counters,
                                counter_map_size(kMaxFunctions),
                                {counters + kThreadReserve.size, kThreadReserve.sharers}},
                               {}, address_of(&thread.top)))
    return false;
  sys(SYS_madvise, &thread.top, thread.counter_map.size() + kPageSize, MADV_WIPEONFORK);
  const size_t event_buffers = kEventBuffers * process.event_buffer_size;
  if (event_buffers != 0 &&
      !thread.event_buffer_map.open(
          {std::bit_ceil(process.event_buffer_size), event_buffers, {event_buffers, kThreadReserve.sharers}},
          {}, start + kEventBuffersOffset))
    return false;
  if (process.mode == Mode::count) return true;
  return thread.frame_map.open({kFirstFrames, kFramePlaces * sizeof(Frame), kThreadReserve}, {},
                               start + kFramesOffset) &&
         (!process.watches_entries ||
          thread.awaited_map.open({kPageSize, kFramePlaces * sizeof(Awaited), kThreadReserve}, {},
                                  start + kAwaitedOffset));
}

Thread* new_thread() {
  const size_t span = kEventBuffersOffset + kEventBuffers * process.event_buffer_size;
  auto* thread = reinterpret_cast<Thread*>(map_apart(span, kPageSize));
  if (thread == nullptr) return nullptr;
  uint32_t index = threads_made.load();
  bool has_room = open_parts(*thread);
  do {
    has_room = has_room && index < kMaxThreadRecords && all_threads.find(index) != nullptr;
  } while (has_room && !threads_made.compare_exchange_weak(index, index + 1));
  if (!has_room) {
    // Each of the thread's calls will try again.
    close_thread(*thread);
    return nullptr;
  }
  thread->self = thread;
  thread->arena = process.arena;
  thread->index = index;
  all_threads[index].store(thread);
  // Another thread may have been loading a library, and not have seen this one.
  return thread->counter_map.reach(counter_map_size(counted_functions.load())) ? thread : nullptr;
}

// Takes a free record or makes one. Returns its number, or IndexSet::kNone.
uint32_t take_record() {
  // Once every record is taken, threads share them even if they were to be kept apart.
  const uint32_t count = records_used();
  if (!process.header().keep_threads_apart || count == kMaxThreadRecords) {
    const uint32_t index =
        IndexSet{&process.annex.free_records[0]}.take(count, [](uint32_t) { return true; });
    if (index != IndexSet::kNone) return index;
  }
  const uint32_t offset = count < kMaxThreadRecords && process.annex.records.find(count) ? take_chunk() : 0;
  if (offset == 0) return IndexSet::kNone;
  const uint32_t index = std::atomic_ref{process.header().records_used}.fetch_add(1);
  uint32_t* entry = index < kMaxThreadRecords ? process.annex.records.find(index) : nullptr;
  if (entry == nullptr) return IndexSet::kNone;
  process.at<ThreadRecord>(offset).cursor = offset + sizeof(ThreadRecord);
  std::atomic_ref{*entry}.store(offset);
  return index;
}

// Gives a record to a thread that has none: a new thread, or the only thread of a forked child.
bool join_record(Thread& thread) {
  const Ids own = own_ids(thread.own_ids);
  const Ids ids = outer_ids(own);
  const uint32_t index = take_record();
  ThreadRecord* record = index != IndexSet::kNone ? find_record(index) : nullptr;
  if (record == nullptr) return false;
  thread.own_ids = own;
  thread.ids = ids;
  thread.shortcuts.ids = 0;
  thread.record_index = index;
  record->state = RecordState::in_use;
  record->pid = ids.pid;
  record->tid = ids.tid;
  __builtin_memcpy(record->name, first_name, sizeof first_name);
  read_name(*record);
  record->first = record->last = thread.forked_at != 0 ? thread.forked_at : process.ticks();
  thread.forked_at = 0;
  record->ended = 0;
  record->latest_fork = 0;
  thread.record = record;
  thread.log_mask = 0;
  if (process.mode == Mode::count) {
    thread.top = THREAD_FIRST_FRAME;
  } else {
    reopen_frames(thread);
  }
  return true;
}

// A program's first thread moves to a new control block as its C library starts, and keeps its state.
Thread* follow_control_block() {
  Thread* thread = pointer_to<Thread>(spare_base())->self;
  if (thread == nullptr || thread->own_ids.tid <= 0 || thread->own_ids.tid != own_tid()) return nullptr;
  thread->control_block = thread_control_block();
  return thread;
}

// glibc puts a thread's control block at the top of its stack. The first thread's lies elsewhere, below its
// stack, and no other stack lies above that one.
void find_stacks(Thread& thread) {
  const uintptr_t block = thread_control_block();
  thread.stack_top = block > address_of(__builtin_frame_address(0)) ? block : ~uintptr_t{0};
  thread.signal_stack = {};
  if (!process.is_injected || process.mode == Mode::count) return;
  // A thread that was joined may have a signal stack already, and may be on any stack now.
  if (const Ids ids = own_ids(); ids.tid == ids.pid) thread.stack_top = ~uintptr_t{0};
  if (stack_t stack{}; sys(SYS_sigaltstack, nullptr, &stack) == 0)
    thread.signal_stack = {address_of(stack.ss_sp), address_of(stack.ss_sp) + stack.ss_size};
}

void bind_to_calling_thread(Thread& thread) {
  if (process.is_injected) {
    thread.own_ids = own_ids();
    thread.has_counted = &thread.own_has_counted;
    route_returns();
  } else {
    thread.has_counted = &sonde_has_counted;
  }
  signal_fence();
  // A signal handler may have got here first.
  if (existing_thread() != nullptr) return;
  if (process.is_injected) {
    set_spare_base(address_of(&thread));
  } else {
    sonde_thread = &thread;
  }
}

}  // namespace

// This is the only variable in the agent's TLS image, which open_threads() overwrites for threads to come.
__thread Thread* sonde_thread __attribute__((section(".tdata")));
__thread uint32_t sonde_has_counted;
__thread uintptr_t sonde_left_stack;

uintptr_t sonde_stateless[kStatelessWords];
uintptr_t sonde_outside_scope[kStatelessWords];
extern "C" {
const char* sonde_no_thread;  // The start of `no_thread`, for the hooks of an injected agent.
}

// A thread in which the program has taken the spare base register for itself is left alone too.
bool is_outside_scope() {
  if (!process.is_injected) return false;
  const uintptr_t base = spare_base();
  return base != address_of(sonde_stateless) && address_of(pointer_to<Thread>(base)->self) != base;
}

uintptr_t left_stack() {
  return process.is_injected ? pointer_to<Thread>(spare_base())->left_stack : sonde_left_stack;
}

bool open_threads() {
  if (!no_thread.open({4 * kPageSize, kCountersOffset + kCountersSize}, {PROT_READ}) ||
      !all_threads.open(kMaxThreadRecords))
    return false;
  sys(SYS_prctl, PR_GET_NAME, first_name);
  sonde_no_thread = no_thread.start();
  if (process.is_injected) {
    sonde_stateless[THREAD_CONTROL_BLOCK / sizeof(uintptr_t)] = kNobody;
    sonde_outside_scope[THREAD_CONTROL_BLOCK / sizeof(uintptr_t)] = kNobody;
    return true;
  }
  sonde_thread = reinterpret_cast<Thread*>(no_thread.start());
  const auto* segments = pointer_to<const Elf64_Phdr>(address_of(&__ehdr_start) + __ehdr_start.e_phoff);
  for (size_t i = 0; i < __ehdr_start.e_phnum; ++i) {
    if (segments[i].p_type == PT_TLS)
      *pointer_to<Thread*>(address_of(&__ehdr_start) + segments[i].p_vaddr) = sonde_thread;
  }
  return true;
}

void disown_threads() {
  for_each_thread([](Thread& thread) { thread.control_block = kNobody; });
}

std::span<std::atomic<Thread*>> thread_places() { return {&all_threads[0], threads_made.load()}; }

void close_threads() { for_each_thread(close_thread); }

// A forked child has lost its `top`, so the frames are found by their slots. A hook may be between two.
void for_each_open_slot(void (*visit)(uintptr_t slot)) {
  if (process.mode == Mode::count) return;
  for_each_thread([&](Thread& thread) {
    for (Frame* frame = thread.root_frame() + 1; frame <= thread.top_frame() || frame->slot != 0; ++frame) {
      if (frame->slot != 0) visit(frame->slot);
    }
  });
}

bool make_room_for_counters(uint32_t functions) {
  if (functions > counted_functions.load()) counted_functions = functions;
  bool has_room = no_thread.reach(kPageSize + counter_map_size(functions));
  for_each_thread([&](Thread& thread) { has_room &= thread.counter_map.reach(counter_map_size(functions)); });
  return has_room;
}

// Beyond the new frame there is always one more, whose slot of zero ends the stack.
bool has_room_for_frame(Thread& thread) {
  const auto depth = static_cast<size_t>(thread.top != 0 ? thread.top_frame() - thread.root_frame() : 0);
  const size_t places = MAX_TAIL_CALLS + depth + 3;
  return depth < kMaxFrames && thread.frame_map.reach(places * sizeof(Frame), Need::optional) &&
         (!process.watches_entries || thread.awaited_map.reach(places * sizeof(Awaited), Need::optional));
}

// Without mmap a program can make more threads only from stacks that it has already.
void make_spare_threads() {
  constexpr size_t kMoreThreads = 64;
  struct stat folder {};
  sys(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &folder, 0);
  const size_t running = folder.st_nlink > 2 ? folder.st_nlink - 2 : 1;
  for (size_t count = running + smaller(kMoreThreads, share_of_limit() / kThreadReserve.size); count > 0;
       --count) {
    if (const Thread* thread = new_thread()) IndexSet{exiting_threads}.add(thread->index);
  }
}

void reserve_for_threads() {
  for_each_thread([](Thread& thread) {
    for (GrowingMap* part :
         {&thread.counter_map, &thread.event_buffer_map, &thread.frame_map, &thread.awaited_map})
      part->take_reserve();
  });
}

Thread* existing_thread() {
  if (process.is_injected) {
    auto* thread = pointer_to<Thread>(spare_base());
    return thread != nullptr && thread->control_block == thread_control_block() ? thread : nullptr;
  }
  return address_of(sonde_thread) == address_of(no_thread.start()) ? nullptr : sonde_thread;
}

Thread* own_thread() {
  if (Thread* thread = existing_thread()) return thread;
  if (is_leaving() || is_outside_scope()) return nullptr;
  if (Thread* thread = process.is_injected ? follow_control_block() : nullptr) return thread;
  Thread* thread = reuse_thread();
  if (thread == nullptr) thread = new_thread();
  if (thread == nullptr) return nullptr;
  find_stacks(*thread);
  thread->control_block = thread_control_block();
  thread->coroutine = 0;
  thread->readable_stack = 0;
  thread->event_buffers_in_use = 0;
  thread->forked_at = 0;
  thread->may_be_vfork_child = false;
  thread->shortcuts.page_being_read = 0;
  thread->shortcuts.ids = 0;
  bind_to_calling_thread(*thread);
  return existing_thread();
}

Thread* recording_thread() {
  if (process.header().stopped || is_outside_scope()) return nullptr;
  Thread* thread = own_thread();
  if (thread != nullptr && (thread->top != 0 || join_record(*thread))) return thread;
  if (!is_leaving()) count_loss(AgentLoss::arena_full);
  return nullptr;
}

void note_thread_exit() {
  Thread* thread = existing_thread();
  if (thread == nullptr) return;
  // The stored ids are a vfork child's, if that child made this thread's first hooked call.
  thread->own_ids = own_ids(thread->own_ids);
  if (thread->top != 0) {
    read_name(*thread->record);
    thread->record->ended = process.ticks();
    thread->record->state = RecordState::exiting;
  }
  // pthread_exit comes here twice, and a state that was offered twice could get two owners. So could that of
  // a vfork child, whose parent goes on using it; such a child is the first thread of its process.
  const bool can_be_reused = !thread->exiting && thread->own_ids.tid != thread->own_ids.pid;
  thread->exiting = true;
  if (can_be_reused) IndexSet{exiting_threads}.add(thread->index);
}

void note_fork() {
  // A child that forks again before any hooked call must first take its own record.
  Thread* thread = existing_thread() != nullptr ? recording_thread() : nullptr;
  if (thread == nullptr) return;
  thread->forked_at = process.ticks();
  thread->record->latest_fork = thread->forked_at;
}

void note_process_end() {
  // A forked child has spent its life in the calls that it inherited, even if it made none.
  const Thread* calling = existing_thread();
  if (calling != nullptr && calling->forked_at != 0) recording_thread();
  const int32_t pid = own_ids(calling != nullptr ? calling->own_ids : Ids{}).pid;
  const uint64_t now = process.ticks();
  for_each_thread([&](Thread& thread) {
    // A vfork child sees its parent's threads, which go on.
    if (thread.top == 0 || thread.own_ids.pid != pid) return;
    if (&thread == calling && !process.header().stopped) {
      read_name(*thread.record);
      leave_record(thread, now);
      // A thread that is traced as it runs a setuid program does not get that program's rights.
      await_end_of_sample(*thread.record);
    } else if (!thread.exiting) {
      thread.record->ended = now;
    }
  });
}

void refuse_interrupts() {
  ArenaHeader& header = process.header();
  if (header.samples_by_ptrace == 0 || std::atomic_ref{header.refuses_interrupts}.exchange(1) != 0) return;
  for (uint32_t i = 0; i < records_used(); ++i) {
    if (ThreadRecord* record = find_record(i)) await_end_of_sample(*record);
  }
}

void stop_throttling() {
  if (process.mode != Mode::throttled) return;
  refuse_interrupts();
  process.header().refuses_interrupts = 1;
  if (Thread* thread = existing_thread()) clear_counters(*thread);
}

void note_thread_name(uintptr_t name) {
  Thread* thread = existing_thread();
  if (thread == nullptr || thread->top == 0) return;
  // Setting the name early does no harm, and lets the kernel check the pointer.
  if (sys(SYS_prctl, PR_SET_NAME, name) == 0) read_name(*thread->record);
}

}  // namespace sonde::agent
