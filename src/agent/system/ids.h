// The numbers of the calling thread and its process.
#pragma once

#include "agent/shared/protocol.h"

namespace sonde::agent {

struct Ids {
  int32_t pid;
  int32_t tid;

  bool operator==(const Ids&) const = default;
};

int32_t own_tid();

// As the thread itself sees them. `earlier` are those that its state had before, which a fork has changed.
Ids own_ids(Ids earlier = {});

// As sonde and the kernel's probes see them. Within a PID namespace this has to ask sonde.
Ids outer_ids(Ids own);

// Takes in sonde's answer to a new program.
void learn_ids(Ids own, const Reply& reply);

// The program is passing these CLONE_ flags to the kernel, for itself or for a child.
void note_namespaces(uint64_t flags);

}  // namespace sonde::agent
