// What the agent knows about the process that it is in.
#pragma once

#include <atomic>
#include <cerrno>

#include "agent/shared/arena.h"
#include "agent/shared/injection.h"
#include "agent/shared/plan.h"
#include "agent/shared/protocol.h"
#include "agent/system/clock.h"
#include "agent/system/memory.h"

namespace sonde::agent {

// The hooks mask each offset with this, which keeps it within the cells that this process has mapped. A fork
// may have added more cells, which map_cells() must map first.
extern "C" std::atomic<uint32_t> sonde_cell_mask;

// The parts of the ArenaAnnex, except the buckets.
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
  bool is_injected;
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
  ScriptSettings script;
  size_t event_buffer_size;        // In bytes. It is zero if no thread needs one.
  Table<const Handler*> handlers;  // By function.
  Credentials credentials;
  char agent_path[64];
  uint32_t latest_load;     // By this number, sonde can tell what the process has loaded, and where.
  int64_t clock_offset_ns;  // How far its time namespace is ahead of sonde's.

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

  bool runs_script() const { return script.table_bytes != 0; }
  uint64_t ticks() const { return reads_clock(mode) ? read_clock() : 0; }
};

extern Process process;
extern "C" Control sonde_control;

// While one of these lives, the keeper does not unhook the process.
class DelicateStep {
 public:
  DelicateStep() { ++std::atomic_ref{sonde_control.delicate_steps}; }
  DelicateStep(const DelicateStep&) = delete;
  DelicateStep& operator=(const DelicateStep&) = delete;
  ~DelicateStep() { --std::atomic_ref{sonde_control.delicate_steps}; }
};

// Whether the keeper has begun to unhook the process. Unlike the arena's `stopped`, it needs no arena.
inline bool is_leaving() { return process.is_injected && sonde_control.residence != Residence::in_use; }

// Nothing is lost once the run is over, although a question to sonde then fails.
inline void count_loss(AgentLoss loss, int64_t count = 1) {
  if (process.header().stopped) return;
  std::atomic_ref{process.header().losses[static_cast<size_t>(loss)]}.fetch_add(count,
                                                                                std::memory_order_relaxed);
}

// Tests a pointer without the risk of a crash. rt_sigprocmask reads its argument before it checks the
// operation, so a call with a bad operation fails with EFAULT just if the pointer is bad.
enum class Readable { yes, no, unknown };
inline Readable test_pointer(const void* pointer) {
  constexpr int kNoSuchOperation = -1;
  const long result = sys(SYS_rt_sigprocmask, kNoSuchOperation, pointer, 0, sizeof(uint64_t));
  if (result == kForbidden) return Readable::unknown;
  return result == -EFAULT ? Readable::no : Readable::yes;
}

// Gives the benefit of the doubt, so use it for pointers that are most likely good.
inline bool is_readable(const void* pointer) { return test_pointer(pointer) != Readable::no; }

// Keeps stores in the order in which a signal handler on this thread must see them.
inline void signal_fence() { std::atomic_signal_fence(std::memory_order_seq_cst); }

}  // namespace sonde::agent
