// sonde's side of the tables that handlers in hooks use: it lays them out, owns their memory, and reads and
// writes their rows. Each access is a transaction, so handlers may be running meanwhile.
#pragma once

#include <memory>
#include <span>

#include "base/fd.h"
#include "ir/core/shared_table.h"
#include "ir/program.h"

namespace sonde::ir {

// How a transaction waits in sonde.
Waiting own_waiting();

class SharedTables {
 public:
  using Words = std::span<const int64_t>;
  using RowVisitor = std::function<void(Words key, Words row)>;

  // A per-CPU table has this many copies of each row, a power of two.
  explicit SharedTables(uint32_t stripes) : stripes_(stripes) {}
  uint32_t stripes() const { return stripes_; }

  // Numbers the table. All tables are added before open().
  Result<Table> add(Table table);
  Result<void> open();

  std::span<const TableLayout> layouts() const { return layouts_; }
  const Fd& file() const { return file_; }
  uint32_t table_bytes() const { return table_bytes_; }
  Cells cells() const { return {static_cast<char*>(mapping_.get()), table_bytes_}; }

  // Runs `body` as one transaction, however large, and so perhaps several times. Fails if handlers keep it
  // from committing, which takes a target that overwrites the memory.
  template <typename Body, typename Effect = Transaction::NoEffect>
  Result<void> transact(Body body, Effect&& effect = {}) {
    for (;;) {
      Transaction transaction = begin();
      const Transaction::Outcome outcome = transaction.run([&] { body(transaction); }, effect);
      if (outcome == Transaction::Outcome::committed) return {};
      if (outcome == Transaction::Outcome::starved || !grow_log())
        return error("the script's globals could not be had, since the target keeps changing their memory");
    }
  }

  // A row of a per-CPU table is all of its copies, one after another. An array's key is its index.
  std::optional<std::vector<int64_t>> find_row(const Table& table, Words key);
  // Returns false if a hash table is full.
  bool set_row(const Table& table, Words key, Words row);
  void erase_row(const Table& table, Words key);
  // These two work on some of the words of an array's first row.
  std::vector<int64_t> read_words(const Table& table, uint32_t first, uint32_t count);
  void write_words(const Table& table, uint32_t first, Words words);

  bool has_rows(const Table& table);
  // Each row is read at one moment, but the table as a whole is not.
  Result<void> for_each_row(const Table& table, const RowVisitor& visit);
  // As for_each_row(), but only for the keys that are wanted, and each row is erased at the moment of its
  // reading.
  Result<void> take_rows(const Table& table, const std::function<bool(Words key)>& is_wanted,
                         const RowVisitor& visit);

  // Frees the lanes of threads that were killed as they committed. Call it now and then.
  void clear_abandoned_lanes();

 private:
  Transaction begin();
  bool grow_log();
  Result<void> visit_rows(const Table& table, const std::function<bool(Words key)>* is_taken,
                          const RowVisitor& visit);

  uint32_t stripes_;
  std::vector<TableLayout> layouts_;
  uint32_t table_bytes_ = sizeof(CellsHeader);
  Fd file_;
  std::shared_ptr<void> mapping_;
  uint32_t log_room_ = 0;
  std::vector<uint64_t> log_;
  std::vector<uint64_t> lane_statuses_;  // As clear_abandoned_lanes() last saw them.
};

}  // namespace sonde::ir
