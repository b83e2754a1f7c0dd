// What a script needs from the engine that runs its lowered handlers.
//
// Lowered handlers keep their state in tables, which sonde reads and writes too. The engine decides what a
// table is: under BPF it is a map, and for hooks it lies in shared memory. Lowering and the evaluator see
// tables only through this interface.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "base/result.h"
#include "ir/program.h"

namespace sonde::script {

using Words = std::span<const int64_t>;
using RowVisitor = std::function<void(Words key, Words row)>;

class Backend {
 public:
  // The number of copies that a per-CPU table has of each row. Reading such a row yields all of its copies,
  // one after another, and writing it takes them all.
  virtual size_t cpus() const = 0;
  // Creates the table, and returns it with the number by which handlers refer to it.
  virtual Result<ir::Table> declare(ir::Table table) = 0;

  // These two work on some words of an array that has a single row and is not per-CPU.
  virtual std::vector<int64_t> read_words(const ir::Table& table, uint32_t first, uint32_t count) = 0;
  virtual void write_words(const ir::Table& table, uint32_t first, Words words) = 0;
  // Returns a copy of one row of an array.
  virtual Result<std::vector<int64_t>> read_row(const ir::Table& table, uint32_t index) = 0;
  // Returns a copy of one row of a hash table that is not per-CPU, if it has the key.
  virtual std::optional<std::vector<int64_t>> find_row(const ir::Table& table, Words key) = 0;
  virtual bool has_rows(const ir::Table& table) = 0;
  virtual Result<void> for_each_row(const ir::Table& table, const RowVisitor& visit) = 0;
  // Visits and erases the rows of a hash table that are wanted, or visits and clears those of an array.
  virtual Result<void> take_rows(const ir::Table& table, const std::function<bool(Words key)>& is_wanted,
                                 const RowVisitor& visit) = 0;
  // Returns false, and changes nothing, if a hash table is full.
  virtual bool set_row(const ir::Table& table, Words key, Words row) = 0;
  virtual void erase_row(const ir::Table& table, Words key) = 0;

  // Returns once no handler that was in progress can go on by the control words that it has read.
  virtual Result<void> wait_for_handlers() = 0;

  // Runs a handler to its end. The handler reads the arguments as ir::Input::word.
  using Callable = std::function<Result<void>(Words arguments)>;
  // Loads a handler that is attached to no site, for sonde to call.
  virtual Result<Callable> load(const ir::Program& handler) = 0;

 protected:
  ~Backend() = default;
};

}  // namespace sonde::script
