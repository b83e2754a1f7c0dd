// Moves entry probes to instructions that the kernel emulates (probe/emulated_entry.h), for every command and
// for scripts.
//
// Handlers are written for the entry itself, and know nothing of this. A probe is moved only as far as the
// registers that its handler reads are unchanged. The stack pointer and the program counter do change, so the
// site's cookie says by how much, and the generated code gives the handler their values at the entry.
#pragma once

#include "engine/bpf/uprobe_placement.h"
#include "symbols/code/object_code.h"

namespace sonde::bpf {

// The emulated instruction may have a probe already, as the jump of a tail call does. This is given the
// numbers of the two sites, which share a handler. It returns that of one site that does the work of both, if
// there can be one.
using JoinSites = std::function<std::optional<uint64_t>(uint64_t entry, uint64_t other)>;

// `code` must be the whole object, and `batches` all of the run's probes in it.
void move_entries_to_emulated_instructions(const ObjectCode& code, std::span<UprobeBatch> batches,
                                           const JoinSites& join = {});

}  // namespace sonde::bpf
