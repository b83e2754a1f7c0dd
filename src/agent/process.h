// What the agent knows about the process that it is in.
#pragma once

#include <atomic>
#include <cerrno>

#include "agent/arena.h"
#include "agent/plan.h"
#include "agent/protocol.h"
#include "agent/system_x86_64.h"

namespace sonde::agent {

// Zero once the program has made rdtsc fault.
extern "C" uint32_t sonde_clock_allowed;

struct Process {
  char* arena;
  uint32_t arena_number;
  // Copied from the arena, which a less privileged child could overwrite.
  uint32_t arena_size;
  Mode mode;
  bool watches_returns;
  bool watches_entries;
  bool takes_stacks;
  bool counts_stacks;
  const Handler** handlers;  // By function, once any has one.
  Credentials credentials;
  char agent_path[64];
  // A seccomp filter may kill the process for any system call that it would not have made itself.
  bool sandboxed;

  ArenaHeader& header() const { return *reinterpret_cast<ArenaHeader*>(arena); }
  ArenaAnnex& annex() const { return *reinterpret_cast<ArenaAnnex*>(arena + annex_offset(arena_size)); }

  // Whatever the offset, the cell lies inside the arena's mapping.
  template <typename Cell>
  Cell& at(uint32_t offset) const {
    return *reinterpret_cast<Cell*>(arena + (offset & cell_mask()));
  }
  uint32_t cell_mask() const { return arena_size - sizeof(Node); }
  uint32_t offset_of(const void* cell) const {
    return static_cast<uint32_t>(address_of(cell) - address_of(arena));
  }

  uint64_t ticks() const { return reads_clock(mode) && sonde_clock_allowed != 0 ? read_ticks() : 0; }
};

extern Process process;

inline void count_loss(AgentLoss loss) {
  std::atomic_ref{process.header().losses[static_cast<size_t>(loss)]}.fetch_add(1, std::memory_order_relaxed);
}

// Whether a pointer that the program is passing to the kernel can be read here. The kernel would answer
// a bad one with EFAULT, where the agent would crash. It reads the set before it checks the operation.
inline bool is_readable(const void* pointer) {
  constexpr int kNoSuchOperation = -1;
  return process.sandboxed ||
         sys(SYS_rt_sigprocmask, kNoSuchOperation, pointer, 0, sizeof(uint64_t)) != -EFAULT;
}

// Keeps stores in the order in which a signal handler on this thread must see them.
inline void in_order() { std::atomic_signal_fence(std::memory_order_seq_cst); }

}  // namespace sonde::agent
