#include "agent/calls/thunk_area.h"

#include "agent/calls/hooks.h"

namespace sonde::agent {
namespace {

constexpr size_t kAreaSize = size_t{2} * THUNK_AREA_SIZE;
constexpr size_t kBlockSize = THUNK_TEMPLATE_SIZE;
constexpr uint32_t kBlocks = THUNK_AREA_SIZE / kBlockSize;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

constinit ThunkAreaState& state = sonde_control.thunks;

std::atomic_ref<uint32_t> blocks_mapped() { return std::atomic_ref{state.blocks_mapped}; }

void route_block(uint32_t block) {
  void (*leave)() = sonde_leave_without_clock;
  if (reads_clock(process.mode) && !process.watches_returns)
    leave = process.is_injected ? sonde_leave_injected : sonde_leave;
  if (is_leaving()) leave = sonde_return;
  site_of_thunk((block + 1) * kThunksPerBlock - 1).leave = address_of(leave);
}

// The gap beneath a guard is a setting of the kernel's, so this checks it by asking for a page in the gap.
bool place_guards(uintptr_t area) {
  constexpr size_t kGuardGap = 1 << 20;
  for (uintptr_t end = area + kGuardGap; end <= area + kAreaSize; end += kGuardGap) {
    if (!map_memory(end - kPageSize, kPageSize, PROT_NONE, kAnonymous | MAP_GROWSDOWN | MAP_FIXED))
      return false;
  }
  char* page = map_memory(area, kPageSize, PROT_NONE, kAnonymous);
  if (page != nullptr) sys(SYS_munmap, page, kPageSize);
  return address_of(page) != area;
}

// Unmaps the area, so that it counts against no limit, and leaves only guards in it.
void vacate_area() {
  const uintptr_t area = address_of(sonde_thunks);
  if (sys(SYS_munmap, area, kAreaSize) != 0) return;
  state.is_vacated = place_guards(area);
  if (state.is_vacated == 0) map_memory(area, kAreaSize, PROT_NONE, kAnonymous | MAP_FIXED);
}

// Fails if the program has mapped something here with MAP_FIXED. A block's last page may be a guard.
bool claim(uintptr_t block) {
  return state.is_vacated == 0 ||
         map_memory(block, kBlockSize - kPageSize, PROT_NONE, kAnonymous | MAP_FIXED_NOREPLACE) != nullptr;
}

// Maps a block of thunks. Without a file, its code is a second mapping of the first block's.
bool map_block(uint32_t block, int file, size_t offset) {
  const uintptr_t code = address_of(sonde_thunks) + block * kBlockSize;
  const uintptr_t sites = code + THUNK_AREA_SIZE;
  if (!claim(code) || !claim(sites) ||
      !map_memory(sites, kBlockSize, PROT_READ | PROT_WRITE, kAnonymous | MAP_FIXED))
    return false;
  route_block(block);
  if (file < 0) return sys(SYS_mremap, sonde_thunks, 0, kBlockSize, MREMAP_MAYMOVE | MREMAP_FIXED, code) > 0;
  return map_memory(code, kBlockSize, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, file, offset) != nullptr;
}

// One thread at a time maps the next block. After a failure `blocks_begun` stays ahead, which stops the rest.
bool map_blocks(uint32_t count, int file = -1, size_t offset = 0) {
  for (uint32_t block = blocks_mapped().load(); block < count; ++block) {
    uint32_t begun = block;
    if (block == kBlocks || !std::atomic_ref{state.blocks_begun}.compare_exchange_strong(begun, block + 1))
      return false;
    const bool is_within_share = block == 0 || 2 * kBlockSize * (block + 1) <= share_of_limit();
    if (!is_within_share || !map_block(block, file, offset)) return false;
    blocks_mapped() = block + 1;
  }
  return true;
}

}  // namespace

bool open_thunk_area(int file, size_t offset) {
  if (state.is_open == 0) vacate_area();
  state.is_open = 1;
  if (process.mode == Mode::count) return true;
  map_blocks(present_permissions().may_grow ? 1 : kBlocks, file, offset);
  return blocks_mapped() != 0;
}

void route_returns() {
  for (uint32_t block = 0; block < blocks_mapped(); ++block) route_block(block);
}

bool map_thunks(uint32_t number) {
  if (blocks_mapped() == 0) return false;
  // Mapping ahead keeps other threads from finding a block half mapped when they need it.
  map_blocks((number + kThunksPerBlock / 4) / kThunksPerBlock + 1);
  return number < mapped_thunks();
}

uint32_t mapped_thunks() { return blocks_mapped().load() * kThunksPerBlock; }

}  // namespace sonde::agent
