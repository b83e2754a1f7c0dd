#include "script/lower/shared_state.h"

#include "script/lower/lowering.h"

namespace sonde::script {
namespace {

using Home = Global::Home;

constexpr size_t kLargestPerCpuRow = 32 << 10;
constexpr size_t kLargestPerCpuTable = 16 << 20;

bool is_gathered_while_armed(const Program& program, Engine engine) {
  for (const Handler& handler : program.handlers) {
    if (handler.engine != engine) continue;
    if (handler.begins_generation) return true;
    for (const Node* node : handler.nodes) {
      if (runs_while_armed(handler.site().kind) && node->is_on_global() &&
          program.globals[node->slot].home == Home::gathered)
        return true;
    }
  }
  return false;
}

bool is_erased_while_armed(const Program& program, uint32_t slot) {
  const auto erases = [&](const Node* node) { return node->kind == Node::Kind::erase && node->slot == slot; };
  return std::ranges::any_of(program.handlers, [&](const Handler& handler) {
    const bool is_armed = handler.site().runs_in_kernel() || runs_while_armed(handler.site().kind);
    return is_armed && std::ranges::any_of(handler.nodes, erases);
  });
}

ir::Table table_for(const Global& array, Engine engine, bool has_generations, bool is_erased, size_t cpus) {
  // In the kernel, each CPU holds back up to 128 free rows of a table that evicts.
  const auto slack = static_cast<uint32_t>(array.wraps && engine == Engine::kernel ? 128 * (cpus + 1) : 0);
  const bool is_halved = has_generations && array.home == Home::gathered;
  ir::Table table{0, "array", ir::Table::Kind::hash, array.size * (is_halved ? 2 : 1) + slack, array.words(),
                  {}};
  for (size_t i = 0; i < array.keys.size(); ++i)
    table.key.push_back(array.keys[i] == ValueType::text ? array.longest_keys[i] / 8 * 8 + 8 : 0);
  if (is_halved) table.key.push_back(0);
  table.evicts = array.wraps;
  table.keeps_rows = !array.wraps && !is_halved && !is_erased;
  table.per_cpu = array.home == Home::gathered && !array.kernel_assigns && !array.wraps &&
                  size_t{table.words} * 8 * table.capacity * cpus <= kLargestPerCpuTable;
  return table;
}

}  // namespace

Result<SharedState> SharedState::create(const Program& program, Engine engine, Backend& backend,
                                        const KeptValues& kept_values) {
  constexpr uint32_t kCacheLineWords = 8;
  SharedState made;
  made.backend_ = &backend;
  made.engine = engine;
  made.control_table = TRY(backend.declare({.name = "script", .words = kControlWords}));
  if (engine == Engine::kernel) made.locks = TRY(Locks::create(program, backend));
  made.has_generations = is_gathered_while_armed(program, engine);
  ir::Table gathered{.name = "gathered", .capacity = 2, .words = 0};
  ir::Table shared{.name = "scalars", .words = 0};
  for (const Global& global : program.globals) {
    const auto slot = static_cast<uint32_t>(made.globals.size());
    Storage& storage = made.globals.emplace_back();
    if (const auto kept = kept_values.find(slot); kept != kept_values.end())
      storage.kept_value = kept->second;
    if (!global.has_table_in(engine) || storage.kept_value) continue;
    if (global.is_array()) {
      const Result<ir::Table> table = backend.declare(table_for(
          global, engine, made.has_generations, is_erased_while_armed(program, slot), backend.cpus()));
      if (!table) return error_at(global.at, "{}", table.error().message);
      storage.table = storage.copy = *table;
      storage.copy.evicts = storage.copy.keeps_rows = false;
      if (global.is_copied) storage.copy = TRY(backend.declare(storage.copy));
    } else if (global.home == Home::gathered) {
      storage.first_word = gathered.words;
      gathered.words += global.words();
    } else {
      // Each scalar gets its own cache lines, so that CPUs which use different ones do not contend.
      storage.first_word = shared.words;
      shared.words += (global.words() + kCacheLineWords - 1) / kCacheLineWords * kCacheLineWords;
    }
  }
  gathered.per_cpu = size_t{gathered.words} * 8 <= kLargestPerCpuRow;
  if (gathered.words != 0) made.gathered_scalars = gathered = TRY(backend.declare(gathered));
  if (shared.words != 0) shared = TRY(backend.declare(shared));
  const ir::Table copies =
      shared.words != 0 && !program.timer_parts.empty() ? TRY(backend.declare(shared)) : shared;
  for (size_t slot = 0; slot < made.globals.size(); ++slot) {
    const Global& global = program.globals[slot];
    if (global.is_array()) continue;
    made.globals[slot].table = global.home == Home::gathered ? gathered : shared;
    made.globals[slot].copy = copies;
  }
  return made;
}

Result<void> SharedState::load_timer_parts(const Program& program) {
  for (uint32_t index = 0; index < program.handlers.size(); ++index) {
    const Handler& timer = program.handlers[index];
    if (timer.kernel_part == kNone || timer.engine != engine) continue;
    Result<Backend::Callable> part = backend_->load(lower_timer_part(program, *this, index));
    if (!part) return error_at(timer.at, "{}", part.error().message);
    timer_parts_[timer.kernel_part] = part.take();
  }
  return {};
}

Result<bool> SharedState::run_timer_part(const Handler& timer) const {
  const int64_t runs = control(kTimerPartRuns);
  TRY(timer_parts_.at(timer.kernel_part)({}));
  return control(kTimerPartRuns) != runs;
}

}  // namespace sonde::script
