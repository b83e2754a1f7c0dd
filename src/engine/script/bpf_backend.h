// A script's tables as BPF maps.
#pragma once

#include "engine/bpf/maps.h"
#include "script/lower/backend.h"

namespace sonde::script {

class BpfBackend final : public Backend {
 public:
  size_t cpus() const override { return bpf::possible_cpus(); }
  Result<ir::Table> declare(ir::Table table) override { return maps.add(std::move(table)); }

  std::vector<int64_t> read_words(const ir::Table& table, uint32_t first, uint32_t count) override;
  void write_words(const ir::Table& table, uint32_t first, Words words) override;
  Result<std::vector<int64_t>> read_row(const ir::Table& table, uint32_t index) override {
    return maps.read_row(table, index);
  }
  std::optional<std::vector<int64_t>> find_row(const ir::Table& table, Words key) override;
  bool has_rows(const ir::Table& table) override { return maps.has_rows(table); }
  Result<void> for_each_row(const ir::Table& table, const RowVisitor& visit) override {
    return maps.for_each_row(table, visit);
  }
  Result<void> take_rows(const ir::Table& table, const std::function<bool(Words key)>& is_wanted,
                         const RowVisitor& visit) override;
  bool set_row(const ir::Table& table, Words key, Words row) override;
  void erase_row(const ir::Table& table, Words key) override;

  Result<void> wait_for_handlers() override { return maps.wait_for_handlers(); }
  Result<Callable> load(const ir::Program& handler) override;

  bpf::Maps maps;
};

}  // namespace sonde::script
