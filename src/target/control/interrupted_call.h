// Hides ptrace's interrupt from a system call that it has ended early.
//
// To a system call, the interrupt is like a signal. The kernel restarts most calls by itself. Others fail
// with EINTR, and a transfer that has moved some of its bytes returns that count. A program that gets no
// signals need not expect either.
#pragma once

#include <sys/types.h>

#include "port/thread_registers.h"

namespace sonde {

// The code in the target that finishes a transfer (agent/transfers.cc). All are zero if there is none.
struct TransferFinisher {
  uint64_t entry = 0;
  uint64_t agent = 0;
  uint64_t agent_end = 0;
};

// Returns whether it has changed the registers. `has_signal` says that the thread is about to get a signal.
bool hide_interrupt(pid_t pid, pid_t tid, port::ThreadRegisters& registers, const TransferFinisher& finisher,
                    bool has_signal = false);

}  // namespace sonde
