#include "agent/calls/return_sites.h"

#include "agent/objects.h"

namespace sonde::agent {

// The hooks find a return address's thunk in this hash table of offsets. It uses open addressing, and
// neighbours in the program stay neighbours here. The mask yields an offset in bytes.
extern "C" {
uint32_t* sonde_site_index;
std::atomic<uint32_t> sonde_site_mask;
}

namespace {

constexpr size_t kFirstIndexSize = 64 << 10;
constexpr size_t kLargestIndexSize = 8 << 20;
constexpr uint32_t kMaxProbes = 256;
static_assert(kMaxProbes * sizeof(uint32_t) <= kPageSize);

constinit GrowingMap site_index;

uint32_t* first_entry(uintptr_t return_address) {
  const size_t entry = (return_address & sonde_site_mask.load()) / sizeof(uint32_t);
  return sonde_site_index + entry;
}

// The last place in each block of thunks holds no thunk, but the jump to the agent that they all share.
bool is_shared_jump(uint32_t number) { return (number + 1) % kThunksPerBlock == 0; }

// The number comes from the arena, which is not trusted. Thunk zero stands for an empty entry of the index.
bool claim_thunk(uint32_t number, uintptr_t return_address) {
  if (number == 0 || number >= kMaxThunks || is_shared_jump(number) || !map_thunks(number)) return false;
  uintptr_t held = 0;
  return std::atomic_ref{site_of_thunk(number).return_address}.compare_exchange_strong(held,
                                                                                       return_address) ||
         held == return_address;
}

// The processes that share an arena number their thunks together, so that sonde needs only one table to
// unwind them all. The hints keep each fork from taking new numbers for the same addresses.
uint32_t make_thunk(uintptr_t return_address) {
  constexpr int kAttempts = 2;  // The first number may not be a thunk's: see is_shared_jump().
  AnnexTables& annex = process.annex;
  uint32_t& hint = annex.thunk_hints[return_address % annex.thunk_hints.size() / sizeof(uint32_t)];
  const uint32_t hinted = std::atomic_ref{hint}.load() % kMaxThunks;
  const uint64_t* hinted_address = annex.return_addresses.find(hinted, Need::optional);
  if (hinted_address != nullptr && *hinted_address == return_address && claim_thunk(hinted, return_address))
    return hinted;
  const std::atomic_ref used{process.header().thunks_used};
  for (int attempt = 0; attempt < kAttempts && map_thunks(smaller(used.load(), kMaxThunks) + 1); ++attempt) {
    const uint32_t number = used.fetch_add(1) + 1;
    uint64_t* copy = annex.return_addresses.find(number, Need::optional);
    if (copy == nullptr || !claim_thunk(number, return_address)) continue;
    *copy = return_address;
    hint = number;
    return number;
  }
  return 0;
}

void index_thunks() {
  const uint32_t end = smaller(process.header().thunks_used + 1, mapped_thunks());
  for (uint32_t number = 1; number < end; ++number) {
    const uintptr_t return_address = site_of_thunk(number).return_address;
    if (return_address == 0) continue;
    uint32_t* entry = first_entry(return_address);
    for (uint32_t probes = 0; probes < kMaxProbes; ++probes) {
      uint32_t vacant = 0;
      if (std::atomic_ref{entry[probes]}.compare_exchange_strong(vacant, number * kThunkSize)) break;
    }
  }
}

// Takes over the thunks that earlier runs have left in the process.
bool adopt_thunks() {
  for (uint32_t number = 1; number < mapped_thunks(); ++number) {
    const uintptr_t return_address = site_of_thunk(number).return_address;
    if (return_address == 0) continue;
    uint64_t* copy = process.annex.return_addresses.find(number);
    if (copy == nullptr) return false;
    *copy = return_address;
    process.header().thunks_used = number;
  }
  index_thunks();
  return true;
}

// Rebuilds the index at twice the size. A thread that misses an entry meanwhile makes a second thunk for the
// address, which does no harm.
void double_index() {
  uint32_t mask = sonde_site_mask.load();
  const size_t size = 2 * (mask + sizeof(uint32_t));
  if (!site_index.reach(size, Need::optional) ||
      !sonde_site_mask.compare_exchange_strong(mask, mask << 1 | mask))
    return;
  process.annex.thunk_hints.reach(size, Need::optional);
  for (size_t i = 0; i < size / 2 / sizeof(uint32_t) + kMaxProbes; ++i) {
    if (sonde_site_index[i] != 0) std::atomic_ref{sonde_site_index[i]}.store(0, std::memory_order_relaxed);
  }
  index_thunks();
}

}  // namespace

bool open_return_sites() {
  if (!site_index.open({kFirstIndexSize, kLargestIndexSize})) return false;
  process.annex.thunk_hints.reach(kFirstIndexSize, Need::optional);
  sonde_site_index = reinterpret_cast<uint32_t*>(site_index.start());
  sonde_site_mask = kFirstIndexSize - sizeof(uint32_t);
  const bool is_reused = site_of_thunk(0).return_address != 0;
  // An empty entry of the index leads to thunk zero. Giving that an impossible address keeps it from
  // matching.
  site_of_thunk(0).return_address = ~uintptr_t{0};
  return !is_reused || adopt_thunks();
}

uintptr_t real_return_address(uintptr_t address) {
  if (!is_thunk(address)) return address;
  const auto number = static_cast<uint32_t>((address - address_of(sonde_thunks)) / kThunkSize);
  return number < mapped_thunks() ? site_of_thunk(number).return_address : 0;
}

uintptr_t thunk_for(uintptr_t return_address) {
  uint32_t* entry = first_entry(return_address);
  for (uint32_t made = 0, probes = 0; probes < kMaxProbes; ++probes, ++entry) {
    uint32_t offset = std::atomic_ref{*entry}.load(std::memory_order_acquire);
    if (offset == 0) {
      // Garbage collectors find their frames by return address, and would be lost with a thunk's.
      if (!is_native_code(return_address)) {
        count_loss(AgentLoss::foreign_caller);
        return 0;
      }
      if (made == 0) made = make_thunk(return_address) * kThunkSize;
      if (made == 0) break;
      if (std::atomic_ref{*entry}.compare_exchange_strong(offset, made)) offset = made;
    }
    if (site_of_thunk(offset / kThunkSize).return_address != return_address) continue;
    // The fast path probes no further than this, so each call from here would take the slow path.
    if (probes >= FAST_SITE_PROBES) double_index();
    return address_of(sonde_thunks) + offset;
  }
  count_loss(AgentLoss::return_sites_full);
  return 0;
}

}  // namespace sonde::agent
