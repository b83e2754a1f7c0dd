// What the agent knows about the process that it is in.
#pragma once

#include <atomic>
#include <cerrno>

#include "agent/shared/arena.h"
#include "agent/shared/plan.h"
#include "agent/shared/protocol.h"
#include "agent/system/clock.h"
#include "agent/system/memory.h"

namespace sonde::agent {

// The cells that the hooks may follow an offset to. A fork may have added others, which have to be mapped
// first.
extern "C" std::atomic<uint32_t> sonde_cell_mask;

// The parts of the ArenaAnnex, but for the buckets.
struct AnnexTables {
  Table<uint32_t> records;
  Table<uint64_t> free_records;
  Table<LoadedObject> objects;
  Table<uint8_t> throttled;
  Table<uint64_t> return_addresses;
  Table<uint32_t> thunk_hints;
  Table<Interval> logs;
};

struct Process {
  char* arena;
  AnnexTables annex;
  uint32_t arena_number;
  // Copied from the arena, which a less privileged child could overwrite.
  uint32_t arena_size;
  Mode mode;
  bool watches_returns;
  bool watches_entries;
  bool takes_stacks;
  bool counts_stacks;
  Table<const Handler*> handlers;  // By function.
  Credentials credentials;
  char agent_path[64];
  int64_t clock_offset_ns;  // Of its time namespace.

  ArenaHeader& header() const { return *reinterpret_cast<ArenaHeader*>(arena); }

  // Whatever the offset, the cell lies inside the arena's mapping.
  template <typename Cell>
  Cell& at(uint32_t offset) const {
    return *reinterpret_cast<Cell*>(arena + (offset & cell_mask()));
  }
  static uint32_t cell_mask() { return sonde_cell_mask.load(std::memory_order_relaxed); }
  uint32_t offset_of(const void* cell) const {
    return static_cast<uint32_t>(address_of(cell) - address_of(arena));
  }

  uint64_t ticks() const { return reads_clock(mode) ? read_clock() : 0; }
};

extern Process process;

inline void count_loss(AgentLoss loss) {
  std::atomic_ref{process.header().losses[static_cast<size_t>(loss)]}.fetch_add(1, std::memory_order_relaxed);
}

// The kernel answers a bad pointer with EFAULT, where the agent would crash. It reads the set before it
// checks the operation. In a sandbox there may be no telling.
enum class Readable { yes, no, unknown };
inline Readable test_pointer(const void* pointer) {
  constexpr int kNoSuchOperation = -1;
  const long result = sys(SYS_rt_sigprocmask, kNoSuchOperation, pointer, 0, sizeof(uint64_t));
  if (result == kForbidden) return Readable::unknown;
  return result == -EFAULT ? Readable::no : Readable::yes;
}

// For a pointer that the program is passing to the kernel, and which is most likely good.
inline bool is_readable(const void* pointer) { return test_pointer(pointer) != Readable::no; }

// Keeps stores in the order in which a signal handler on this thread must see them.
inline void in_order() { std::atomic_signal_fence(std::memory_order_seq_cst); }

}  // namespace sonde::agent
