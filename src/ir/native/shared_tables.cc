#include "ir/native/shared_tables.h"

#include <unistd.h>

#include <bit>
#include <csignal>
#include <thread>

#include "base/clock.h"
#include "base/mapping.h"

namespace sonde::ir {
namespace {

uint64_t in_whole_lines(uint64_t cells) {
  return (cells * sizeof(Cell) + kCacheLineSize - 1) / kCacheLineSize * kCacheLineSize;
}

// Calls visit(cell) for each value of the row, in every stripe.
template <typename Visit>
void for_each_cell(const SharedTable& table, const TableLayout& layout, uint32_t row, Visit visit) {
  for (uint32_t stripe = 0; stripe <= layout.stripe_mask; ++stripe) {
    for (uint32_t word = 0; word < layout.words; ++word)
      visit(table.values_of(row, stripe) + word * uint32_t{sizeof(Cell)});
  }
}

}  // namespace

Waiting own_waiting() {
  return {KernelClock::now_ns, [] { std::this_thread::sleep_for(std::chrono::microseconds{100}); }};
}

// Rows and stripes have cache lines of their own, so that threads which use different ones do not contend.
Result<Table> SharedTables::add(Table table) {
  INVARIANT(!file_ && table.key.size() <= TableLayout::kMostKeyParts);
  const bool is_hash = table.kind == Table::Kind::hash;
  const uint32_t stripes = table.per_cpu ? stripes_ : 1;
  const uint64_t head_cells = is_hash ? 2 + table.key_words() : 0;
  const uint64_t values = stripes > 1 ? in_whole_lines(head_cells) : head_cells * sizeof(Cell);
  const uint64_t stripe_size = in_whole_lines(table.words);
  const uint64_t row_size =
      stripes > 1 ? values + stripes * stripe_size : in_whole_lines(head_cells + table.words);
  const uint64_t buckets = is_hash ? std::bit_ceil(2 * uint64_t{table.capacity}) : 0;
  const uint64_t first_bucket = table_bytes_ + (is_hash ? TableLayout::kHeaderSize : 0);
  const uint64_t rows = first_bucket + in_whole_lines(buckets);
  const uint64_t end = rows + row_size * table.capacity;
  if (end > Cells::kMostTableBytes)
    return error("in hooks, the globals would take more than {} MiB", Cells::kMostTableBytes >> 20);
  const auto narrow = [](uint64_t number) { return static_cast<uint32_t>(number); };
  TableLayout layout{.header = table_bytes_,
                     .buckets = narrow(first_bucket),
                     .bucket_mask = narrow(buckets - 1),
                     .rows = narrow(rows),
                     .row_size = narrow(row_size),
                     .values = narrow(values),
                     .stripe_size = narrow(stripe_size),
                     .stripe_mask = stripes - 1,
                     .capacity = table.capacity,
                     .words = table.words,
                     .key_words = table.key_words(),
                     .is_hash = is_hash,
                     .evicts = table.evicts,
                     .keeps_rows = table.keeps_rows};
  for (const uint16_t capacity : table.key) layout.text_words[layout.key_parts++] = capacity / 8;
  table.number = narrow(layouts_.size());
  layouts_.push_back(layout);
  table_bytes_ = narrow(end);
  return table;
}

Result<void> SharedTables::open() {
  const size_t size = Cells::size_for(table_bytes_);
  file_ = TRY(shared_memory_file("sonde-globals", size));
  mapping_ = map_shared(file_.get(), size);
  if (!mapping_) return os_error(errno, "cannot map the script's globals");
  lane_statuses_.resize(Cells::kLanes);
  grow_log();
  return {};
}

Transaction SharedTables::begin() {
  return {cells(), log_.data(), log_room_, own_waiting(), static_cast<uint32_t>(::getpid())};
}

// No handler reads a cell more than a few times, unless it has loops, and sonde's own have none that are
// long.
bool SharedTables::grow_log() {
  constexpr uint32_t kFirstRoom = 1 << 12;
  if (log_room_ > table_bytes_) return false;
  log_room_ = std::max(4 * log_room_, kFirstRoom);
  log_.resize(Transaction::log_size(log_room_) / sizeof log_[0]);
  return true;
}

std::optional<std::vector<int64_t>> SharedTables::find_row(const Table& table, Words key) {
  const TableLayout& layout = layouts_[table.number];
  std::vector<int64_t> words;
  const Result<void> read = transact([&](Transaction& cells) {
    SharedTable shared{layout, cells};
    words.clear();
    if (const uint32_t row = shared.find(key.data()))
      for_each_cell(shared, layout, row, [&](uint32_t cell) { words.push_back(cells.load(cell)); });
  });
  return read && !words.empty() ? std::optional{words} : std::nullopt;
}

bool SharedTables::set_row(const Table& table, Words key, Words row) {
  const TableLayout& layout = layouts_[table.number];
  uint32_t found = 0;
  const Result<void> written = transact([&](Transaction& cells) {
    SharedTable shared{layout, cells};
    found = shared.insert(key.data());
    size_t next = 0;
    if (found != 0)
      for_each_cell(shared, layout, found, [&](uint32_t cell) { cells.change(cell, row[next++]); });
  });
  return written && found != 0;
}

void SharedTables::erase_row(const Table& table, Words key) {
  [[maybe_unused]] const Result<void> erased = transact([&](Transaction& cells) {
    SharedTable{layouts_[table.number], cells}.erase(key.data());
  });
}

std::vector<int64_t> SharedTables::read_words(const Table& table, uint32_t first, uint32_t count) {
  std::vector<int64_t> words(count);
  [[maybe_unused]] const Result<void> read = transact([&](Transaction& cells) {
    for (uint32_t i = 0; i < count; ++i)
      words[i] = cells.load(layouts_[table.number].rows + (first + i) * uint32_t{sizeof(Cell)});
  });
  return words;
}

void SharedTables::write_words(const Table& table, uint32_t first, Words words) {
  [[maybe_unused]] const Result<void> written = transact([&](Transaction& cells) {
    for (uint32_t i = 0; i < words.size(); ++i)
      cells.store(layouts_[table.number].rows + (first + i) * uint32_t{sizeof(Cell)}, words[i]);
  });
}

bool SharedTables::has_rows(const Table& table) {
  bool found = false;
  const Result<void> read = transact([&](Transaction& cells) {
    SharedTable shared{layouts_[table.number], cells};
    found = false;
    for (uint32_t row = shared.rows_made(); row != 0 && !found; --row) found = shared.is_in_use(row);
  });
  return found || !read;
}

Result<void> SharedTables::for_each_row(const Table& table, const RowVisitor& visit) {
  return visit_rows(table, nullptr, visit);
}

Result<void> SharedTables::take_rows(const Table& table, const std::function<bool(Words key)>& is_wanted,
                                     const RowVisitor& visit) {
  return visit_rows(table, &is_wanted, visit);
}

Result<void> SharedTables::visit_rows(const Table& table, const std::function<bool(Words key)>* is_taken,
                                      const RowVisitor& visit) {
  const TableLayout& layout = layouts_[table.number];
  uint32_t rows = 0;
  TRY(transact([&](Transaction& cells) { rows = SharedTable{layout, cells}.rows_made(); }));
  std::vector<int64_t> key(layout.key_words);
  std::vector<int64_t> words;
  for (uint32_t row = 1; row <= rows; ++row) {
    TRY(transact([&](Transaction& cells) {
      SharedTable shared{layout, cells};
      words.clear();
      if (!shared.is_in_use(row)) return;
      shared.read_key(row, key.data());
      if (is_taken != nullptr && !(*is_taken)(key)) return;
      for_each_cell(shared, layout, row, [&](uint32_t cell) { words.push_back(cells.load(cell)); });
      if (is_taken != nullptr) shared.erase_row(row);
    }));
    if (!words.empty()) visit(key, words);
  }
  return {};
}

// Only a lane that has not changed since the last call is worth a system call.
void SharedTables::clear_abandoned_lanes() {
  for (uint32_t number = 1; number <= Cells::kLanes; ++number) {
    const uint64_t status = cells().lane(number).shared_status().load();
    const auto owner = static_cast<pid_t>(status >> Lane::kOwnerShift & INT32_MAX);
    if (std::exchange(lane_statuses_[number - 1], status) != status || status == 0) continue;
    if (::kill(owner, 0) != 0 && errno == ESRCH && cells().lane(number).shared_status().load() == status)
      cells().clear_lane(number);
  }
}

}  // namespace sonde::ir
