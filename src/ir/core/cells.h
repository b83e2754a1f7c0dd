// The memory in which handlers that run as machine code keep their tables.
//
// sonde and all of the target's processes map it. Each word of a table is a *cell*, whose stamp changes
// whenever its value does. transaction.h explains how that keeps handlers apart.
//
//   CellsHeader | the tables' cells | the short lanes | the long lanes
//
// Any process of the target can overwrite all of it, so no number that is read there is used unchecked.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "port/machine.h"

namespace sonde::ir {

constexpr uint32_t kCacheLineSize = 64;

// A stamp is a version, above the number of a lane and the bit kHeld. Those two are zero unless a transaction
// holds the cell in order to write it.
struct alignas(16) Cell {
  static constexpr uint64_t kHeld = 1;
  static constexpr uint64_t kNextVersion = 1 << 12;

  static constexpr uint64_t held_by(uint64_t stamp, uint32_t lane) { return stamp | lane << 1 | kHeld; }
  static constexpr uint32_t lane_of(uint64_t stamp) { return stamp % kNextVersion >> 1; }

  int64_t load_value() { return std::atomic_ref{value}.load(std::memory_order_acquire); }
  uint64_t load_stamp() { return std::atomic_ref{stamp}.load(std::memory_order_acquire); }

  // Sets the value and begins a version after both stamps, unless the cell's is no longer `seen`.
  bool replace(uint64_t seen, int64_t new_value, uint64_t least = 0) {
    const uint64_t next = (std::max(seen, least) | (kNextVersion - 1)) + 1;
    return port::compare_and_swap(this, {static_cast<uint64_t>(load_value()), seen},
                                  {static_cast<uint64_t>(new_value), next});
  }

  int64_t value;
  uint64_t stamp;
};

// Where a transaction that writes several cells shows its state and its writes to everyone else.
struct Lane {
  enum State : uint64_t { kFree, kUndecided, kCommitted, kAborted };
  static constexpr int kOwnerShift = 2;

  struct Write {
    uint64_t cell;  // Its offset in the memory.
    int64_t value;
  };

  static constexpr State state_of(uint64_t status) { return static_cast<State>(status % (1 << kOwnerShift)); }
  static constexpr uint64_t with_state(uint64_t status, State state) {
    return status - state_of(status) + state;
  }

  std::atomic_ref<uint64_t> shared_status() { return std::atomic_ref{status}; }
  Write* writes() { return reinterpret_cast<Write*>(this + 1); }

  // The id of the thread that has taken the lane, above a State. Zero if it is free. A lane that its thread
  // keeps is kAborted between commits.
  uint64_t status;
  uint64_t count;  // This many Writes follow.
};

struct alignas(kCacheLineSize) CellsHeader {
  // A transaction that keeps failing asks the others to wait until this time. It is zero if none does.
  int64_t precedence_until;
};

// One process's view of the memory.
class Cells {
 public:
  // Lanes are numbered from one. A transaction that writes a single cell needs none, and holds it as lane
  // zero.
  static constexpr uint32_t kShortLanes = 1024;
  static constexpr uint32_t kLanes = kShortLanes + 3;
  static constexpr uint32_t kShortLaneWrites = 63;
  static constexpr uint32_t kMostTableBytes = 1U << 30;
  static_assert(Cell::held_by(0, kLanes) < Cell::kNextVersion);

  constexpr Cells() = default;
  // `table_bytes` is where the last table ends, a multiple of kCacheLineSize.
  Cells(char* start, uint32_t table_bytes) : start_(start), table_bytes_(table_bytes) {}

  static constexpr size_t size_for(uint32_t table_bytes) { return lane_offset(kLanes + 1, table_bytes); }

  CellsHeader& header() const { return *reinterpret_cast<CellsHeader*>(start_); }
  Cell& at(uint32_t offset) const { return *reinterpret_cast<Cell*>(start_ + offset); }
  Lane& lane(uint32_t number) const {
    return *reinterpret_cast<Lane*>(start_ + lane_offset(number, table_bytes_));
  }

  // Ends the hold on a cell whose stamp was `seen`. If the holder has committed, the cell gets the value that
  // it wrote. Otherwise the holder is aborted. Nothing happens if the stamp has changed meanwhile.
  void break_hold(uint32_t offset, uint64_t seen) const {
    int64_t value = at(offset).load_value();
    if (const uint32_t number = Cell::lane_of(seen); number != 0 && number <= kLanes && decide(number)) {
      for (const Lane::Write& write : writes_in(number)) {
        if (write.cell == offset) value = write.value;
      }
    }
    at(offset).replace(seen, value);
  }

  // Completes or undoes the transaction in a lane whose owner will never go on, and frees the lane.
  void clear_lane(uint32_t number) const {
    const bool has_committed = decide(number);
    for (const Lane::Write& write : writes_in(number)) {
      if (write.cell >= table_bytes_ || write.cell % sizeof(Cell) != 0) continue;
      Cell& cell = at(static_cast<uint32_t>(write.cell));
      if (const uint64_t stamp = cell.load_stamp(); Cell::lane_of(stamp) == number)
        cell.replace(stamp, has_committed ? write.value : cell.load_value());
    }
    lane(number).shared_status().store(0, std::memory_order_release);
  }

 private:
  struct Writes {
    const Lane::Write* first;
    const Lane::Write* last;
    const Lane::Write* begin() const { return first; }
    const Lane::Write* end() const { return last; }
  };

  // A long lane has room for every cell.
  static constexpr size_t lane_offset(uint32_t number, uint32_t table_bytes) {
    const size_t short_lanes = std::min(number - 1, kShortLanes);
    return table_bytes + short_lanes * (kShortLaneWrites + 1) * sizeof(Lane::Write) +
           (number - 1 - short_lanes) * size_t{table_bytes};
  }

  Writes writes_in(uint32_t number) const {
    const uint64_t room = number <= kShortLanes ? kShortLaneWrites : table_bytes_ / sizeof(Cell) - 1;
    Lane& its = lane(number);
    return {its.writes(), its.writes() + std::min(std::atomic_ref{its.count}.load(), room)};
  }

  // Aborts the lane's transaction if it is undecided. Returns whether it has committed.
  bool decide(uint32_t number) const {
    const std::atomic_ref status = lane(number).shared_status();
    uint64_t seen = status.load();
    if (Lane::state_of(seen) == Lane::kUndecided)
      status.compare_exchange_strong(seen, Lane::with_state(seen, Lane::kAborted));
    return Lane::state_of(seen) == Lane::kCommitted;
  }

  char* start_ = nullptr;
  uint32_t table_bytes_ = 0;
};

}  // namespace sonde::ir
