#include "agent/handlers/program_memory.h"

#include <sys/shm.h>
#include <sys/uio.h>

#include <bit>

#include "agent/handlers/unsteady_ranges.h"
#include "agent/objects.h"
#include "ir/core/texts.h"

namespace sonde::agent {
namespace {

constexpr AddressRange kEverything{0, ~uintptr_t{0}};

// A page has one place in this table. There it stands as its address plus kReadable, or plus the mark of a
// thread that is still finding out whether it is. A forked child finds the table empty, as it may lack some
// pages.
constinit GrowingMap page_map;
std::atomic<uintptr_t>* pages;
size_t page_mask;
constexpr uintptr_t kReadable = ir::ShortcutState::kReadable;

std::atomic<bool> is_trusted;
// No page is remembered during a change, since it may be read just before it goes.
std::atomic<int32_t> changes_in_progress;

enum class MappedFiles { known, unknown, being_listed };
std::atomic<MappedFiles> mapped_files;

std::atomic<uintptr_t>& place_of(uintptr_t page) { return pages[page / kPageSize & page_mask]; }

bool overlaps(uintptr_t entry, AddressRange range) {
  const uintptr_t page = entry & -kPageSize;
  return entry != 0 && page + kPageSize > range.start && page < range.end;
}

// The wait is long only if the thread has been stopped within a few instructions, or has jumped out of them.
void await_reader(Thread& thread, AddressRange range) {
  constexpr int kPauses = 1000;
  for (int waits = 0; waits < kPauses + kNapsPerSecond; ++waits) {
    if (!overlaps(thread.shortcuts.page_being_read.load(), range)) return;
    if (waits < kPauses) {
      port::pause();
    } else {
      nap();
    }
  }
  thread.shortcuts.page_being_read = 0;
}

void forget_pages(AddressRange range) {
  if (range.start >= range.end) return;
  const size_t count = smaller((range.end - 1) / kPageSize - range.start / kPageSize, page_mask) + 1;
  for (size_t i = 0; i < count; ++i) {
    std::atomic<uintptr_t>& place = place_of(range.start + i * kPageSize);
    if (overlaps(place.load(), range)) place.store(0);
  }
  for_each_thread([&](Thread& thread) { await_reader(thread, range); });
}

// An injected agent lists the mapped files only now, when it is sure to hear of any that follow.
bool knows_mapped_files() {
  MappedFiles state = MappedFiles::unknown;
  if (mapped_files.load() == state &&
      mapped_files.compare_exchange_strong(state, MappedFiles::being_listed)) {
    if (!add_mapped_files()) distrust_readable_pages();
    mapped_files = MappedFiles::known;
  }
  return mapped_files.load() == MappedFiles::known;
}

// The kernel reads a list of ranges with the thread's own rights, and only then finds that there is no
// process zero. test_pointer() would do too, but its system call would show in a graph of the kernel's
// functions.
bool can_load_from(uintptr_t page) {
  char unused = 0;
  const iovec local{&unused, 1};
  const long result = sys(SYS_process_vm_readv, 0, &local, 1, page, 1, 0);
  return result == 0 || result == -ESRCH || result == -EINVAL;
}

// The mark goes in first, so that a change which begins during the test takes it out again. A loaded object
// is a mapped file too, but the program itself would not survive its truncation.
void remember_page(const Thread& thread, uintptr_t page) {
  const auto is_steady = [&] { return !is_unsteady(page) || is_in_loaded_object(page); };
  if (!is_trusted.load() || !knows_mapped_files() || !is_steady()) return;
  // Otherwise a page that passes the test below has no key.
  if (process.header().has_protection_keys != 0 && port::may_read_keyed_pages()) return;
  uintptr_t mark = page + 2 * (1 + static_cast<uintptr_t>(thread.own_ids.tid) % (kPageSize / 2 - 1));
  place_of(page).store(mark);
  if (changes_in_progress.load() == 0 && is_trusted.load() && is_steady() && can_load_from(page))
    place_of(page).compare_exchange_strong(mark, page + kReadable);
}

// The source lies within one page. Returns how many bytes were copied.
size_t copy_bytes(char* to, const char* from, size_t size, ReadEnd end) {
  size_t copied = 0;
  for (int64_t word = 0; copied + sizeof word <= size;) {
    __builtin_memcpy(&word, from + copied, sizeof word);
    __builtin_memcpy(to + copied, &word, sizeof word);
    copied += sizeof word;
    if (end == ReadEnd::at_terminator && ir::texts::is_last(word)) return copied;
  }
  for (; copied < size; ++copied) to[copied] = from[copied];
  return copied;
}

// Returns zero unless the page is remembered. A signal handler may do this in the middle of it.
size_t read_directly(Thread& thread, uintptr_t address, char* to, size_t size, ReadEnd end) {
  const uintptr_t entry = (address & -kPageSize) + kReadable;
  thread.shortcuts.page_mask = page_mask;
  signal_fence();
  thread.shortcuts.readable_pages = pages;
  const uintptr_t outer = thread.shortcuts.page_being_read.exchange(entry);
  const size_t copied =
      place_of(address).load() == entry ? copy_bytes(to, pointer_to<char>(address), size, end) : 0;
  thread.shortcuts.page_being_read.store(outer, std::memory_order_release);
  return copied;
}

__attribute__((noinline)) long read_through_kernel(Thread* thread, uintptr_t address, char* to, size_t size) {
  const iovec local{to, size};
  const iovec remote{pointer_to<void>(address), size};
  const bool knows_id = thread != nullptr && thread->top != 0;
  const long copied =
      sys(SYS_process_vm_readv, knows_id ? thread->own_ids.tid : own_tid(), &local, 1, &remote, 1, 0);
  if (copied > 0 && thread != nullptr) remember_page(*thread, address & -kPageSize);
  return copied;
}

AddressRange range_of(long start, long size) {
  const auto first = static_cast<uintptr_t>(start);
  const uintptr_t end = first + static_cast<uintptr_t>(size) + kPageSize - 1;
  return {first, end < first ? kEverything.end : end & -kPageSize};
}

// The pages that the call may make unreadable.
AddressRange pages_at_risk(long number, const long* arguments) {
  const AddressRange named = range_of(arguments[0], arguments[1]);
  switch (number) {
    case SYS_mmap: return (arguments[3] & MAP_FIXED) != 0 ? named : AddressRange{};
    case SYS_mprotect: return (arguments[2] & PROT_READ) == 0 ? named : AddressRange{};
    case SYS_mremap: return (arguments[3] & MREMAP_FIXED) != 0 ? kEverything : named;
    case SYS_brk:
      // If the present end cannot be asked for, the negative result is above every address.
      if (arguments[0] == 0) return {};
      return {static_cast<uintptr_t>(arguments[0]), static_cast<uintptr_t>(sys(SYS_brk, 0))};
    case SYS_shmat: return (arguments[2] & SHM_REMAP) != 0 ? kEverything : AddressRange{};
    case SYS_shmdt:
    case SYS_process_madvise: return kEverything;
    default: return named;
  }
}

bool maps_file(long number, const long* arguments) {
  return number == SYS_mmap && (arguments[3] & MAP_ANONYMOUS) == 0;
}

bool maps_generated_code(long number, const long* arguments) {
  if ((arguments[2] & PROT_EXEC) == 0) return false;
  if (number == SYS_mmap) return (arguments[3] & (MAP_ANONYMOUS | MAP_SHARED)) != 0;
  return number == SYS_mprotect || number == SYS_pkey_mprotect;
}

// Returns the range that a call with this result has made unsteady, which may be empty.
AddressRange unsteady_after(long number, const long* arguments, long result) {
  if (maps_file(number, arguments)) return range_of(result, arguments[1]);
  if (number == SYS_mremap && is_unsteady(static_cast<uintptr_t>(arguments[0])))
    return range_of(result, arguments[2]);
  return {};
}

}  // namespace

void open_readable_pages() {
  constexpr size_t kLargestTable = 512 << 10;
  const size_t size = std::max(std::bit_floor(smaller(kLargestTable, share_of_limit() / 8)), kPageSize);
  if (!page_map.open({size, size}) || sys(SYS_madvise, page_map.start(), size, MADV_WIPEONFORK) != 0) return;
  pages = reinterpret_cast<std::atomic<uintptr_t>*>(page_map.start());
  page_mask = size / sizeof *pages - 1;
  mapped_files = process.is_injected ? MappedFiles::unknown : MappedFiles::known;
  is_trusted = true;
}

void distrust_readable_pages() {
  if (!is_trusted.load()) return;
  // The count is never lowered again, so nothing more is remembered. Until the pages are forgotten, other
  // threads' calls must still be watched.
  ++changes_in_progress;
  forget_pages(kEverything);
  is_trusted = false;
}

BytesRead read_program(Thread* thread, uintptr_t address, char* to, size_t size, ReadEnd end) {
  size_t done = 0;
  while (done < size) {
    const uintptr_t from = address + done;
    const size_t part = smaller(size - done, kPageSize - from % kPageSize);
    size_t copied =
        thread != nullptr && pages != nullptr ? read_directly(*thread, from, to + done, part, end) : 0;
    if (copied == 0) {
      const long outcome = read_through_kernel(thread, from, to + done, part);
      if (outcome <= 0) return {done, outcome == kForbidden};
      copied = static_cast<size_t>(outcome);
    }
    const char* last = to + done + copied;
    const bool is_ended = end == ReadEnd::at_terminator &&
                          (copied < part || std::find<const char*>(to + done, last, '\0') != last);
    done += copied;
    if (is_ended) break;
  }
  return {done, false};
}

std::optional<long> before_memory_call(long number, const long* arguments) {
  if (maps_generated_code(number, arguments)) distrust_readable_pages();
  if (!is_trusted.load()) return std::nullopt;
  const AddressRange at_risk = pages_at_risk(number, arguments);
  if (at_risk.start >= at_risk.end && !maps_file(number, arguments)) return std::nullopt;
  // A thread that unmaps its own stack could not come back to the agent, so those pages are given up for
  // good.
  if (number == SYS_munmap && overlaps(address_of(__builtin_frame_address(0)), at_risk)) {
    if (!add_unsteady_range(at_risk)) distrust_readable_pages();
    forget_pages(at_risk);
    return std::nullopt;
  }
  ++changes_in_progress;
  forget_pages(at_risk);
  // Once the call has been made, another thread may map a file in the same place.
  const bool has_removed = number == SYS_munmap && remove_unsteady_ranges(at_risk);
  const long result = system_call_of_program(number, arguments);
  const AddressRange unsteady = result >= 0 ? unsteady_after(number, arguments, result) : AddressRange{};
  const bool has_lost_track = result == kForbidden || (has_removed && result < 0) ||
                              (unsteady.start < unsteady.end && !add_unsteady_range(unsteady));
  if (has_lost_track) distrust_readable_pages();
  --changes_in_progress;
  return result != kForbidden ? std::optional{result} : std::nullopt;
}

}  // namespace sonde::agent
