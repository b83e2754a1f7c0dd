#include "agent/arena_map.h"

#include <bit>

#include "port/agent_offsets.h"

namespace sonde::agent {
namespace {

constexpr size_t kFirstCellsSize = 32 << 10;
constexpr size_t kBucketsSize = sizeof ArenaAnnex::buckets;

// The hooks find the buckets at a fixed distance beneath the cells. They do not check a bucket's index, which
// is three times the number of the parent's cell plus the number of the function. So there are always twice
// as many buckets as either term needs.
constinit GrowingMap cells;
constinit GrowingMap buckets;
uintptr_t room;  // The first page of the range that holds both.

}  // namespace

std::atomic<uint32_t> sonde_cell_mask;

bool open_arena(int file, uint32_t size) {
  const auto part = [&](size_t offset) {
    return MapSource{PROT_READ | PROT_WRITE, file, annex_offset(size) + offset};
  };
  constexpr size_t kBeforeCells = kPageSize - ARENA_BUCKETS;
  room = address_of(map_apart(kBeforeCells + size, kPageSize, {PROT_NONE}));
  AnnexTables& annex = process.annex;
  const bool is_open =
      room != 0 && cells.open({kFirstCellsSize, size}, {PROT_READ | PROT_WRITE, file}, room + kBeforeCells) &&
      buckets.open({kFirstCellsSize, kBucketsSize}, part(offsetof(ArenaAnnex, buckets)), room + kPageSize) &&
      annex.records.open(kMaxThreadRecords, part(offsetof(ArenaAnnex, records))) &&
      annex.free_records.open(kMaxThreadRecords / 64, part(offsetof(ArenaAnnex, free_records))) &&
      annex.objects.open(ArenaAnnex::kObjects, part(offsetof(ArenaAnnex, objects)));
  static_assert(sizeof ArenaAnnex::free_records <= 2 * kPageSize, "It is used without find().");
  if (!is_open) return false;
  process.arena = cells.start();
  process.arena_size = size;
  process.mode = process.header().mode;
  if (!map_cells(kFirstCellsSize)) return false;
  if (process.mode == Mode::count) return true;
  const bool has_thunks =
      annex.return_addresses.open(kMaxThunks, part(offsetof(ArenaAnnex, return_addresses))) &&
      annex.thunk_hints.open(ArenaAnnex::kThunkHints, part(offsetof(ArenaAnnex, thunk_hints)));
  if (process.mode != Mode::throttled) return has_thunks;
  return has_thunks && annex.throttled.open(kMaxFunctions, part(offsetof(ArenaAnnex, throttled))) &&
         annex.logs.open(log_start(kMaxLogs), part(offsetof(ArenaAnnex, logs)));
}

void close_cells_and_buckets() {
  cells.close();
  buckets.close();
  if (room != 0) sys(SYS_munmap, room, kPageSize);
}

bool map_cells(uint32_t end, Need need) {
  if (end <= process.cell_mask()) return true;
  const size_t size = std::bit_ceil(size_t{end});
  if (!cells.reach(size, need) || !buckets.reach(smaller(size, kBucketsSize))) return false;
  sonde_cell_mask |= static_cast<uint32_t>(size - sizeof(Node));
  return true;
}

bool map_buckets_for(uint32_t functions) {
  return buckets.reach(smaller(2 * sizeof(uint32_t) * functions, kBucketsSize));
}

uint32_t* find_bucket(uint32_t index) {
  return buckets.reach((index + 1) * sizeof(uint32_t)) ? reinterpret_cast<uint32_t*>(buckets.start()) + index
                                                       : nullptr;
}

void reserve_cells_and_buckets() {
  cells.take_reserve();
  buckets.take_reserve();
}

}  // namespace sonde::agent
