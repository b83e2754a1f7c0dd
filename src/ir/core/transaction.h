// Makes a handler's use of shared tables atomic, without a lock.
//
// A lock would not do inside a program. Its holder may be killed, or stopped, or interrupted by a signal
// handler that hits a probe itself, and the others would have to wait for ever or drop their events. So a
// handler runs as a *transaction*. It keeps its writes to itself, and notes the stamp of each cell that it
// reads. At its end it commits, in four steps:
//
// 1. It copies its writes to a lane (cells.h), and *holds* each of those cells by marking its stamp.
// 2. It checks that every cell that it has read still has the stamp that it saw.
// 3. It changes the lane's state from undecided to committed. This is the moment at which it takes effect.
// 4. It stores each value, which releases that cell.
//
// If step 2 or 3 fails, the handler runs again. Whoever meets a held cell waits for a few microseconds, and
// then breaks the hold: before step 3 by aborting the holder, and after it by storing the value from the
// lane. Every store compares the stamp in the same instruction, so a holder that wakes up late changes
// nothing.
//
// Until step 2, a handler may see values of different moments. That is harmless, since nothing that it does
// with them leaves the transaction, and every index and loop is bounded.
//
// The clock must agree with this order, or `now - started` could be negative. So a handler that has read the
// clock raises the versions of the cells that it writes to that time. No handler is told a time before a
// version that it has seen, and one that meets a later version afterwards runs again.
#pragma once

#include <utility>

#include "ir/core/cells.h"

namespace sonde::ir {

// How a transaction waits. sonde has the C library for this, and the agent does not.
struct Waiting {
  int64_t (*now_ns)();
  void (*nap)();
};

class Transaction {
 public:
  // The bytes of private memory that a transaction needs for `room` reads and as many writes.
  static constexpr size_t log_size(uint32_t room) {
    return room * (sizeof(Read) + sizeof(Write) + sizeof(uint32_t));
  }

  // `room` is a power of two. `log` need not be cleared. `thread` is the caller's id as sonde knows it.
  Transaction(Cells cells, void* log, uint32_t room, Waiting waiting, uint32_t thread)
      : cells_(cells),
        reads_(static_cast<Read*>(log)),
        writes_(reinterpret_cast<Write*>(reads_ + room)),
        latest_by_hash_(reinterpret_cast<uint32_t*>(writes_ + room)),
        room_(room),
        waiting_(waiting),
        thread_(thread),
        stripe_(thread) {}

  // Lets the transaction keep a lane between commits, which saves an atomic instruction. sonde frees the lane
  // once the thread has ended.
  void keep_lane() { may_keep_lane_ = true; }

  // Chooses among the copies of a row, so that threads seldom add to the same one. It changes at a conflict.
  uint32_t stripe() const { return stripe_; }
  uint32_t thread() const { return thread_; }

  __attribute__((always_inline)) int64_t load(uint32_t offset) {
    if (const Write* own = find_write(offset)) return own->value;
    const uint64_t stamp = free_stamp(offset);
    if (read_count_ < room_) reads_[read_count_] = {offset, stamp};
    ++read_count_;
    newest_stamp_ = std::max(newest_stamp_, stamp);
    return cells_.at(offset).load_value();
  }

  // Reads a cell without making the transaction depend on it. It may yield the value from before a commit
  // that is still being stored, so it suits a cell that changes only once.
  int64_t peek(uint32_t offset) const { return cells_.at(offset).load_value(); }

  void store(uint32_t offset, int64_t value) {
    if (Write* own = find_write(offset)) {
      own->value = value;
    } else {
      add_write(offset, value, kAnyStamp);
    }
  }

  // This needs no entry among the reads, since holding the cell checks its stamp.
  int64_t fetch_add(uint32_t offset, int64_t amount) {
    const auto sum = [&](int64_t old) { return static_cast<int64_t>(static_cast<uint64_t>(old) + amount); };
    if (Write* own = find_write(offset)) return std::exchange(own->value, sum(own->value));
    const uint64_t stamp = free_stamp(offset);
    newest_stamp_ = std::max(newest_stamp_, stamp);
    const int64_t old = cells_.at(offset).load_value();
    add_write(offset, sum(old), stamp);
    return old;
  }

  // Stores the value unless the cell has it. A read costs less to commit than a write.
  void change(uint32_t offset, int64_t value) {
    if (load(offset) != value) store(offset, value);
  }

  // Takes the clock's nanoseconds since the run began, and returns those that the handler is to see.
  int64_t order_time(int64_t elapsed_ns) {
    if (static_cast<uint64_t>(elapsed_ns) >= kLatestTimeInVersions) return elapsed_ns;
    const uint64_t stamp = static_cast<uint64_t>(elapsed_ns) * Cell::kNextVersion;
    latest_time_ = std::max({stamp, newest_stamp_ & -Cell::kNextVersion, latest_time_});
    earliest_time_ = std::min(earliest_time_, latest_time_);
    return static_cast<int64_t>(latest_time_ / Cell::kNextVersion);
  }

  enum class Outcome { committed, too_large, starved };

  // Something that must happen in the order in which transactions take effect, such as sending an event.
  // prepare() comes just before step 2, and may refuse. It is followed by conclude(), even then.
  struct NoEffect {
    static bool prepare() { return true; }
    static void conclude(bool /*has_committed*/) {}
  };

  // Runs `body` until it commits. If `is_one_step`, the body has no effect but to write at most one cell, and
  // it does not matter whether its other reads still hold at that very moment. That saves a hold.
  template <typename Body, typename Effect = NoEffect>
  Outcome run(Body body, Effect&& effect = {}, bool is_one_step = false) {
    newest_stamp_ = 0;
    for (uint32_t failures = 0; failures < kMostFailures; ++failures) {
      read_count_ = write_count_ = 0;
      written_bits_ = 0;
      latest_time_ = 0;
      earliest_time_ = UINT64_MAX;
      body();
      const bool fits = read_count_ <= room_;
      const bool has_committed = fits && commit(effect, is_one_step);
      if (precedence_ != 0) end_precedence();
      if (has_committed) return Outcome::committed;
      if (!fits) return Outcome::too_large;
      back_off(failures);
    }
    return Outcome::starved;
  }

  // Call this if the thread has jumped out of run(). Returns whether the transaction had committed.
  bool abandon() {
    if (lane_ == 0) return false;
    const bool has_committed = Lane::state_of(cells_.lane(lane_).shared_status().load()) == Lane::kCommitted;
    kept_lane_ = 0;
    cells_.clear_lane(lane_);
    lane_ = 0;
    return has_committed;
  }

 private:
  static constexpr uint32_t kNoWrite = UINT32_MAX;
  // No cell has either of these stamps, which name a lane and yet are not held.
  static constexpr uint64_t kNoStamp = 2;
  static constexpr uint64_t kAnyStamp = 4;
  static constexpr uint32_t kFailuresBeforePrecedence = 10;
  static constexpr uint32_t kMostFailures = 1000;
  static constexpr int64_t kLongestPrecedenceNs = 1'000'000'000;

  // This is 48 days. The versions above it are left for counting.
  static constexpr uint64_t kLatestTimeInVersions = UINT64_MAX / Cell::kNextVersion / 16 * 15;

  struct Read {
    uint32_t cell;
    uint64_t stamp;
  };
  struct Write {
    uint32_t cell;
    uint32_t previous;  // The index of the write before it that has the same hash.
    int64_t value;
    uint64_t found;  // The stamp that the cell must have until this transaction holds it, or kAnyStamp.
    uint64_t held;   // The cell's stamp while this transaction holds it.
  };

  uint32_t hash_of(uint32_t offset) const {
    return (offset * uint64_t{0x9e3779b97f4a7c15} >> 40) & (room_ - 1);
  }

  // The index is never cleared, so an entry counts only if it leads to a write that has its hash.
  uint32_t latest_write(uint32_t offset) const {
    const uint32_t index = write_count_ != 0 ? latest_by_hash_[hash_of(offset)] : kNoWrite;
    return index < write_count_ && hash_of(writes_[index].cell) == hash_of(offset) ? index : kNoWrite;
  }

  static uint64_t bit_of(uint32_t offset) { return uint64_t{1} << offset / sizeof(Cell) % 64; }

  void add_write(uint32_t offset, int64_t value, uint64_t stamp) {
    if (write_count_ == room_) {
      read_count_ += room_ + 1;
      return;
    }
    writes_[write_count_] = {offset, latest_write(offset), value, stamp};
    latest_by_hash_[hash_of(offset)] = write_count_++;
    written_bits_ |= bit_of(offset);
  }

  Write* find_write(uint32_t offset) const {
    if ((written_bits_ & bit_of(offset)) == 0) return nullptr;
    uint32_t index = latest_write(offset);
    while (index != kNoWrite && writes_[index].cell != offset) index = writes_[index].previous;
    return index != kNoWrite ? &writes_[index] : nullptr;
  }

  // Returns the cell's stamp at a moment when nobody holds it.
  uint64_t free_stamp(uint32_t offset) {
    const uint64_t stamp = cells_.at(offset).load_stamp();
    return (stamp & Cell::kHeld) == 0 ? stamp : await_release(offset);
  }

  // If the cell is held again and again, this yields a stamp that no cell has, so that the commit fails.
  __attribute__((noinline)) uint64_t await_release(uint32_t offset) {
    constexpr int kMostHolds = 16;
    constexpr int kPauses = 128;
    Cell& cell = cells_.at(offset);
    for (int holds = 0; holds < kMostHolds; ++holds) {
      const uint64_t stamp = cell.load_stamp();
      if ((stamp & Cell::kHeld) == 0) return stamp;
      for (int pauses = 0; pauses < kPauses && cell.load_stamp() == stamp; ++pauses) port::pause();
      give_way();
      if (cell.load_stamp() == stamp) cells_.break_hold(offset, stamp);
    }
    return kNoStamp;
  }

  uint64_t stamp_before(Write& write) {
    if (write.found == kAnyStamp) write.found = free_stamp(write.cell);
    newest_stamp_ = std::max(newest_stamp_, write.found);
    return write.found;
  }

  bool hold(Write& write, uint32_t lane) {
    uint64_t stamp = stamp_before(write);
    write.held = Cell::held_by(std::max(stamp, latest_time_), lane);
    return std::atomic_ref{cells_.at(write.cell).stamp}.compare_exchange_strong(stamp, write.held);
  }

  bool are_reads_current() const {
    for (uint32_t i = 0; i < read_count_; ++i) {
      const uint64_t stamp = cells_.at(reads_[i].cell).load_stamp();
      if (stamp == reads_[i].stamp) continue;
      const Write* own = find_write(reads_[i].cell);
      if (own == nullptr || stamp != own->held || own->found != reads_[i].stamp) return false;
    }
    return newest_stamp_ <= earliest_time_;
  }

  template <typename Effect>
  bool commit(Effect& effect, bool is_one_step) {
    if (write_count_ == 0 && read_count_ <= 1 && is_one_step) return true;
    if (write_count_ != 0) give_way();
    if (write_count_ == 1 && is_one_step) {
      const uint64_t stamp = stamp_before(writes_[0]);
      return are_reads_current() && cells_.at(writes_[0].cell).replace(stamp, writes_[0].value, latest_time_);
    }
    if (write_count_ > 1 && !take_lane()) return false;
    uint32_t held = 0;
    while (held < write_count_ && hold(writes_[held], lane_)) ++held;
    const bool has_committed =
        held == write_count_ && effect.prepare() && are_reads_current() && take_effect();
    if (lane_ != 0 || !has_committed) release(held, has_committed);
    effect.conclude(has_committed);
    return has_committed;
  }

  // For a single write, steps 3 and 4 are one.
  bool take_effect() {
    if (write_count_ == 0) return true;
    if (lane_ == 0) return cells_.at(writes_[0].cell).replace(writes_[0].held, writes_[0].value);
    uint64_t status = status_for(Lane::kUndecided);
    return cells_.lane(lane_).shared_status().compare_exchange_strong(status, status_for(Lane::kCommitted));
  }

  void release(uint32_t held, bool has_committed) {
    for (uint32_t i = 0; i < held; ++i) {
      Cell& cell = cells_.at(writes_[i].cell);
      cell.replace(writes_[i].held, has_committed ? writes_[i].value : cell.load_value());
    }
    const uint32_t lane = std::exchange(lane_, 0);
    const uint64_t idle = lane == kept_lane_ ? status_for(Lane::kAborted) : 0;
    if (lane != 0) cells_.lane(lane).shared_status().store(idle, std::memory_order_release);
  }

  uint64_t status_for(Lane::State state) const { return uint64_t{thread_} << Lane::kOwnerShift | state; }

  bool claim_lane(uint32_t number) const {
    uint64_t free = 0;
    return cells_.lane(number).shared_status().compare_exchange_strong(free, status_for(Lane::kUndecided));
  }

  // The lower half of the short lanes may be kept, so the upper half is free for whoever has none of those.
  __attribute__((noinline)) uint32_t find_lane(bool is_short) {
    constexpr uint32_t kHalf = Cells::kShortLanes / 2;
    if (is_short && may_keep_lane_ && claim_lane(1 + thread_ % kHalf))
      return kept_lane_ = 1 + thread_ % kHalf;
    for (uint32_t tries = 0; tries < (is_short ? kHalf : Cells::kLanes - Cells::kShortLanes); ++tries) {
      const uint32_t number = 1 + (is_short ? kHalf + (thread_ + tries) % kHalf : Cells::kShortLanes + tries);
      if (claim_lane(number)) return number;
    }
    return 0;
  }

  bool take_lane() {
    const bool is_short = write_count_ <= Cells::kShortLaneWrites;
    if (kept_lane_ != 0 && cells_.lane(kept_lane_).shared_status().load() != status_for(Lane::kAborted))
      kept_lane_ = 0;
    if (is_short && kept_lane_ != 0) {
      cells_.lane(kept_lane_).shared_status().store(status_for(Lane::kUndecided), std::memory_order_release);
      lane_ = kept_lane_;
    } else {
      lane_ = find_lane(is_short);
    }
    if (lane_ == 0) return false;
    Lane& lane = cells_.lane(lane_);
    for (uint32_t i = 0; i < write_count_; ++i) lane.writes()[i] = {writes_[i].cell, writes_[i].value};
    lane.count = write_count_;
    return true;
  }

  std::atomic_ref<int64_t> precedence() const { return std::atomic_ref{cells_.header().precedence_until}; }

  // Waits while another transaction has precedence. That always runs out, so its owner may stop or die.
  void give_way() {
    const int64_t until = precedence().load(std::memory_order_relaxed);
    if (until != 0 && until != precedence_) await_precedence(until);
  }

  __attribute__((noinline)) void await_precedence(int64_t until) {
    constexpr int64_t kShortestNapNs = 100'000;
    for (int64_t left = 1; left > 0 && left <= kLongestPrecedenceNs; left = until - waiting_.now_ns()) {
      if (precedence().load() != until) return;
      if (left > kShortestNapNs) waiting_.nap();
    }
    precedence().compare_exchange_strong(until, 0);
  }

  // Short transactions could make a long one fail for ever. So after some failures it claims precedence, for
  // a time that grows with its size and with each further failure.
  __attribute__((noinline)) void back_off(uint32_t failures) {
    constexpr int64_t kNsPerAccess = 200;
    constexpr uint32_t kAccessesOfLongOne = 1000;
    stripe_ = stripe_ * 1664525 + 1013904223;
    stripe_ ^= stripe_ >> 16;
    const uint32_t accesses = read_count_ + write_count_;
    if (failures < kFailuresBeforePrecedence && accesses < kAccessesOfLongOne) {
      for (uint32_t pauses = stripe_ % (16U << failures); pauses > 0; --pauses) port::pause();
      return;
    }
    if (failures > 2 * kFailuresBeforePrecedence) waiting_.nap();
    give_way();
    const int64_t length = kNsPerAccess * (accesses + 100) * (failures + 1);
    precedence_ = waiting_.now_ns() + std::min(length, kLongestPrecedenceNs);
    precedence().store(precedence_);
  }

  void end_precedence() {
    int64_t own = std::exchange(precedence_, 0);
    precedence().compare_exchange_strong(own, 0);
  }

  Cells cells_;
  Read* reads_;
  Write* writes_;
  uint32_t* latest_by_hash_;
  uint32_t room_;
  uint32_t read_count_ = 0;  // It is more than `room_` once either log has overflowed.
  uint32_t write_count_ = 0;
  uint64_t written_bits_ = 0;  // Has bit_of() each written cell, so that most reads need no search.
  uint32_t lane_ = 0;          // The lane of the commit in progress.
  uint32_t kept_lane_ = 0;
  bool may_keep_lane_ = false;
  uint64_t newest_stamp_ = 0;  // Of the cells met so far.
  // The first and the last time that the handler has been told, as stamps.
  uint64_t earliest_time_ = UINT64_MAX;
  uint64_t latest_time_ = 0;
  int64_t precedence_ = 0;
  Waiting waiting_;
  uint32_t thread_;
  uint32_t stripe_;
};

}  // namespace sonde::ir
