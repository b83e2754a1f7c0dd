// The memory of the thunks: their code, and at a fixed distance the return address of each.
//
// The area lies in the agent's own image, so that every unwinder finds its table. It is large, and most
// programs use little of it, so it is mapped a block at a time. Nothing else may be mapped in the rest, since
// the loader would take that for a part of the agent. The kernel leaves a megabyte free beneath every mapping
// that grows downwards, and so one such page in each megabyte keeps the whole area for the agent.
#pragma once

#include "agent/process.h"
#include "port/agent_offsets.h"

namespace sonde::agent {

extern "C" char sonde_thunks[];

inline bool is_thunk(uintptr_t address) { return address - address_of(sonde_thunks) < THUNK_AREA_SIZE; }

inline bool overlaps_thunk_area(uintptr_t start, size_t size) {
  return start < address_of(sonde_thunks) + 2 * THUNK_AREA_SIZE && start + size > address_of(sonde_thunks);
}

struct ReturnSite {
  uintptr_t return_address;
  uintptr_t leave;  // Set only in a block's last entry: the target of the jump that its thunks share.
};
static_assert(sizeof(ReturnSite) == THUNK_SIZE);

inline ReturnSite& site_of_thunk(uint32_t number) {
  return pointer_to<ReturnSite>(address_of(sonde_thunks) + THUNK_AREA_SIZE)[number];
}

constexpr uint32_t kThunksPerBlock = THUNK_TEMPLATE_SIZE / THUNK_SIZE;

// A thunk's call leaves this much more than the thunk's address as the return address.
inline bool is_thunk_return(uintptr_t address) {
  return is_thunk(address) && address % THUNK_SIZE == THUNK_RETURN;
}

// Call it before any hook runs. The code of a block lies in `file` at `offset`.
bool open_thunk_area(int file, size_t offset);

// Makes the thunks lead to the hook for returns. Once the process is being left, they only return.
void route_returns();

// Maps the thunks up to this one. False if it cannot.
bool map_thunks(uint32_t number);
uint32_t mapped_thunks();

}  // namespace sonde::agent
