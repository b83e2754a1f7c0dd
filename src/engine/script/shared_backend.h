// A script's tables in the memory that sonde shares with the target's hooks.
#pragma once

#include "ir/native/shared_tables.h"
#include "script/lower/backend.h"

namespace sonde::script {

class SharedBackend final : public Backend {
 public:
  SharedBackend();

  size_t cpus() const override { return tables.stripes(); }
  Result<ir::Table> declare(ir::Table table) override { return tables.add(std::move(table)); }

  std::vector<int64_t> read_words(const ir::Table& table, uint32_t first, uint32_t count) override {
    return tables.read_words(table, first, count);
  }
  void write_words(const ir::Table& table, uint32_t first, Words words) override {
    tables.write_words(table, first, words);
  }
  Result<std::vector<int64_t>> read_row(const ir::Table& table, uint32_t index) override;
  std::optional<std::vector<int64_t>> find_row(const ir::Table& table, Words key) override {
    return tables.find_row(table, key);
  }
  bool has_rows(const ir::Table& table) override { return tables.has_rows(table); }
  Result<void> for_each_row(const ir::Table& table, const RowVisitor& visit) override {
    return tables.for_each_row(table, visit);
  }
  Result<void> take_rows(const ir::Table& table, const std::function<bool(Words key)>& is_wanted,
                         const RowVisitor& visit) override {
    return tables.take_rows(table, is_wanted, visit);
  }
  bool set_row(const ir::Table& table, Words key, Words row) override {
    return tables.set_row(table, key, row);
  }
  void erase_row(const ir::Table& table, Words key) override { tables.erase_row(table, key); }

  // A transaction that has read a control word fails once that has changed, so there is nothing to wait for.
  Result<void> wait_for_handlers() override { return {}; }
  Result<Callable> load(const ir::Program& handler) override;

  // It must be opened once all tables have been declared.
  ir::SharedTables tables;
};

}  // namespace sonde::script
