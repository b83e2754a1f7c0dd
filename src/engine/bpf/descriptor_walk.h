// Handler code that records the file or socket behind a descriptor, by walking the kernel's structures during
// the call. By the time that sonde could look in /proc, the descriptor may have been closed or reused.
#pragma once

#include "ir/builder.h"
#include "symbols/types/kernel_layout.h"

namespace sonde::bpf {

// Adds chunks (model/events/snapshot.h) if the descriptor is open. The caller must then call layout.check().
void write_descriptor_walk(ir::Builder& builder, KernelLayout& layout, ir::Int number);

}  // namespace sonde::bpf
