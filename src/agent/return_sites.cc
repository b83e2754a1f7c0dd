#include "agent/return_sites.h"

#include <elf.h>

#include "agent/hooks.h"
#include "agent/objects.h"

namespace sonde::agent {

constexpr uint32_t kMaxProbes = 256;

extern "C" {
extern const char sonde_thunk_template[];
extern const char __ehdr_start[];  // NOLINT: the linker's name for the agent's load address.
// Open addressing, by return address. Neighbours in the program stay neighbours here.
uint32_t sonde_site_index[SITE_INDEX_MASK + 1 + kMaxProbes];
}

namespace {

struct Site {
  uintptr_t return_address;
  uintptr_t leave;
};
static_assert(sizeof(Site) == THUNK_SIZE);

Site& site_at(uintptr_t offset) {
  return *pointer_to<Site>(address_of(sonde_thunks) + THUNK_AREA_SIZE + offset);
}

// The last place in each copy of the template holds the jump to the leave routine.
bool is_shared_jump(uint32_t offset) { return (offset + THUNK_SIZE) % THUNK_TEMPLATE_SIZE == 0; }

// The number comes from the arena, which is not trusted. Thunk zero stands for an empty entry of the index.
bool claim_thunk(uint32_t number, uintptr_t return_address) {
  if (number == 0 || number >= kMaxThunks || is_shared_jump(number * THUNK_SIZE)) return false;
  uintptr_t held = 0;
  return std::atomic_ref{site_at(uintptr_t{number} * THUNK_SIZE).return_address}.compare_exchange_strong(
             held, return_address) ||
         held == return_address;
}

// The processes that share an arena number their thunks together, so that sonde needs only one table to
// unwind them all. The hints keep each fork from taking new numbers for the same addresses.
uint32_t make_thunk(uintptr_t return_address) {
  constexpr int kAttempts = 2;  // One may meet a shared jump.
  ArenaAnnex& annex = process.annex();
  uint32_t& hint = annex.thunk_hints[(return_address >> 2) % ArenaAnnex::kThunkHints];
  const uint32_t hinted = std::atomic_ref{hint}.load() % kMaxThunks;
  if (annex.return_addresses[hinted] == return_address && claim_thunk(hinted, return_address))
    return hinted * THUNK_SIZE;
  const std::atomic_ref used{process.header().thunks_used};
  for (int attempt = 0; attempt < kAttempts && used.load() < kMaxThunks; ++attempt) {
    const uint32_t number = used.fetch_add(1) + 1;
    if (!claim_thunk(number, return_address)) continue;
    annex.return_addresses[number] = return_address;
    hint = number;
    return number * THUNK_SIZE;
  }
  return 0;
}

}  // namespace

bool map_thunks(int agent_file) {
  // No return address is this, so an empty entry matches none.
  site_at(0).return_address = ~uintptr_t{0};
  // The linker gives the agent's code equal addresses and file offsets.
  const size_t in_file = address_of(sonde_thunk_template) - address_of(__ehdr_start);
  for (size_t offset = 0; offset < THUNK_AREA_SIZE; offset += THUNK_TEMPLATE_SIZE) {
    if (!map_memory(address_of(sonde_thunks) + offset, THUNK_TEMPLATE_SIZE, PROT_READ | PROT_EXEC,
                    MAP_PRIVATE | MAP_FIXED, agent_file, in_file)) {
      return false;
    }
    site_at(offset + THUNK_TEMPLATE_SIZE - THUNK_SIZE).leave = address_of(
        reads_clock(process.mode) && !process.watches_returns ? sonde_leave : sonde_leave_without_clock);
  }
  return true;
}

uintptr_t real_return_address(uintptr_t address) {
  return site_at((address - address_of(sonde_thunks)) & -uintptr_t{THUNK_SIZE}).return_address;
}

uintptr_t thunk_for(uintptr_t return_address) {
  uint32_t* entry = &sonde_site_index[(return_address >> 2) & SITE_INDEX_MASK];
  for (uint32_t made = 0, probes = 0; probes < kMaxProbes; ++probes, ++entry) {
    uint32_t offset = std::atomic_ref{*entry}.load(std::memory_order_acquire);
    if (offset == 0) {
      // Garbage collectors find their frames by return address, and would be lost with a thunk's.
      if (!is_native_code(return_address)) {
        count_loss(AgentLoss::foreign_caller);
        return 0;
      }
      if (made == 0) made = make_thunk(return_address);
      if (made == 0) break;
      if (std::atomic_ref{*entry}.compare_exchange_strong(offset, made)) offset = made;
    }
    if (site_at(offset).return_address == return_address) return address_of(sonde_thunks) + offset;
  }
  count_loss(AgentLoss::return_sites_full);
  return 0;
}

}  // namespace sonde::agent
