// The numbers of the calling thread and its process.
#pragma once

#include "agent/shared/protocol.h"
#include "ir/core/code.h"

namespace sonde::agent {

struct Ids {
  int32_t pid;
  int32_t tid;

  bool operator==(const Ids&) const = default;
};

int32_t own_tid();

// The ids as the thread itself sees them. `earlier` are the ids last stored for this thread: where a sandbox
// forbids getpid, a changed thread id shows that the process has forked.
Ids own_ids(Ids earlier = {});

// The ids as sonde and the kernel's probes see them. Within a PID namespace this has to ask sonde. A
// process's first thread asks too if sonde wants to hear of new processes.
Ids outer_ids(Ids own);

// Returns kForbidden if a sandbox does not let the agent ask. Within a PID or user namespace, sonde
// translates each new value.
long process_fact(ir::ProcessFact fact);

// Call it before a seccomp filter is installed, so that a script has recent values for those that it forbids.
void remember_process_facts();

// Learns from sonde's reply to `join` whether the process is in other namespaces.
void learn_ids(Ids own, const Reply& reply);

// The program is passing these CLONE_ flags to the kernel, for itself or for a child.
void note_namespaces(uint64_t flags);

}  // namespace sonde::agent
