// Handler code that records what a descriptor leads to, at the moment of the call. /proc would be too late.
#pragma once

#include "ir/builder.h"
#include "symbols/types/kernel_layout.h"

namespace sonde::bpf {

// Adds the chunks of model/snapshot.h, if the descriptor is open. The caller checks the layout afterwards.
void write_descriptor_walk(ir::Builder& builder, KernelLayout& layout, ir::Int number);

}  // namespace sonde::bpf
