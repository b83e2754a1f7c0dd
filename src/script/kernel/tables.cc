#include "script/kernel/tables.h"

namespace sonde::script {
namespace {

using Home = Global::Home;

constexpr size_t kLargestPerCpuRow = 32 << 10;
constexpr size_t kLargestPerCpuTable = 16 << 20;

bool is_gathered_meanwhile(const Program& program) {
  for (const Handler& handler : program.handlers) {
    if (handler.begins_generation) return true;
    for (const Node* node : handler.nodes) {
      if (runs_meanwhile(handler.site().kind) && node->is_on_global() &&
          program.globals[node->slot].home == Home::gathered)
        return true;
    }
  }
  return false;
}

ir::Table table_for(const Global& array, bool has_generations) {
  // Each CPU holds back up to 128 free rows of a table that evicts.
  const auto slack = static_cast<uint32_t>(array.wraps ? 128 * (bpf::possible_cpus() + 1) : 0);
  const bool is_halved = has_generations && array.home == Home::gathered;
  ir::Table table{0, "array", ir::Table::Kind::hash, array.size * (is_halved ? 2 : 1) + slack, array.words(),
                  {}};
  for (size_t i = 0; i < array.keys.size(); ++i)
    table.key.push_back(array.keys[i] == ValueType::text ? array.longest_keys[i] / 8 * 8 + 8 : 0);
  if (is_halved) table.key.push_back(0);
  table.evicts = array.wraps;
  table.per_cpu = array.home == Home::gathered && !array.kernel_assigns && !array.wraps &&
                  size_t{table.words} * 8 * table.capacity * bpf::possible_cpus() <= kLargestPerCpuTable;
  return table;
}

}  // namespace

Result<Tables> Tables::create(const Program& program, bpf::Maps& maps) {
  constexpr uint32_t kCacheLineWords = 8;
  Tables made;
  made.control = TRY(maps.add({.name = "script", .words = kControlWords}));
  made.locks = TRY(Locks::create(program, maps));
  made.has_generations = is_gathered_meanwhile(program);
  ir::Table gathered{.name = "gathered", .capacity = 2, .words = 0};
  ir::Table shared{.name = "scalars", .words = 0};
  for (const Global& global : program.globals) {
    Storage& storage = made.globals.emplace_back();
    if (global.home == Home::sonde) continue;
    if (global.is_array()) {
      const Result<ir::Table> table = maps.add(table_for(global, made.has_generations));
      if (!table) return error_at(global.at, "{}", table.error().message);
      storage.table = storage.copy = *table;
      storage.copy.evicts = false;
      if (global.is_copied) storage.copy = TRY(maps.add(storage.copy));
    } else if (global.home == Home::gathered) {
      storage.first_word = std::exchange(gathered.words, gathered.words + global.words());
    } else {
      storage.first_word = std::exchange(shared.words, shared.words + (global.words() + kCacheLineWords - 1) /
                                                                          kCacheLineWords * kCacheLineWords);
    }
  }
  gathered.per_cpu = size_t{gathered.words} * 8 <= kLargestPerCpuRow;
  if (gathered.words != 0) made.gathered_scalars = gathered = TRY(maps.add(gathered));
  if (shared.words != 0) shared = TRY(maps.add(shared));
  const ir::Table copies = shared.words != 0 && !program.timer_parts.empty() ? TRY(maps.add(shared)) : shared;
  for (size_t slot = 0; slot < made.globals.size(); ++slot) {
    const Global& global = program.globals[slot];
    if (global.is_array()) continue;
    made.globals[slot].table = global.home == Home::gathered ? gathered : shared;
    made.globals[slot].copy = copies;
  }
  return made;
}

}  // namespace sonde::script
