#include "script/run/globals.h"

#include <algorithm>
#include <cstring>

namespace sonde::script {
namespace {

using Home = Global::Home;

std::string_view text_in(Words words) {
  const auto* text = reinterpret_cast<const char*>(words.data());
  return {text, ::strnlen(text, words.size_bytes())};
}

// Merges the CPUs' copies of a value, which begin `stride` words apart.
Cell cell_of(const Global& global, Words words, size_t stride) {
  Cell cell;
  if (global.type == ValueType::text) cell.text = text_in(words.first(global.words()));
  if (global.type == ValueType::statistics) cell.statistics.resize(global.words());
  for (size_t at = 0; at < words.size(); at += stride) {
    if (global.type == ValueType::number) cell.number = ir::compute(ir::Op::add, cell.number, words[at]);
    if (global.type == ValueType::statistics)
      global.statistics.merge(cell.statistics, words.subspan(at, global.words()));
  }
  return cell;
}

std::vector<int64_t> stored_words(const Global& global, const Cell& cell) {
  std::vector<int64_t> words = cell.statistics;
  words.resize(global.words());
  if (global.type == ValueType::number) words[0] = cell.number;
  if (global.type == ValueType::text)
    cell.text.copy(reinterpret_cast<char*>(words.data()), words.size() * 8 - 1);
  return words;
}

Key key_of(const Global& global, const ir::Table& table, Words words) {
  Key key;
  for (size_t i = 0; i < global.keys.size(); ++i) {
    const size_t size = std::max(table.key[i] / 8, 1);
    if (global.keys[i] == ValueType::text) {
      append_key(key, text_in(words.first(size)));
    } else {
      append_key(key, words[0]);
    }
    words = words.subspan(size);
  }
  return key;
}

// A table yields its rows in the order of a random hash, which would make the output differ from run to run.
void sort_by_key(Rows& rows, const Global& global) {
  std::vector<std::pair<std::vector<std::pair<int64_t, std::string>>, size_t>> order;
  for (size_t i = 0; i < rows.size(); ++i) {
    auto& parts = order.emplace_back(decltype(order)::value_type{{}, i}).first;
    for (Value& part : split_key(rows[i].first, global))
      parts.emplace_back(part.number, std::move(part.text));
  }
  std::ranges::sort(order);
  Rows sorted;
  sorted.reserve(rows.size());
  for (const auto& [parts, index] : order) sorted.push_back(std::move(rows[index]));
  rows = std::move(sorted);
}

// SharedScalar and SharedArray work directly on the back end's tables. sonde uses them only while no handler
// in the kernel changes those.
class SharedScalar final : public Store {
 public:
  SharedScalar(const Global& global, const ir::Table& table, uint32_t first_word, Backend& backend)
      : global_(global), table_(table), first_word_(first_word), backend_(backend) {}

  const Cell* find(const Key& /*key*/) override {
    found_ = cell_of(global_, backend_.read_words(table_, first_word_, global_.words()), global_.words());
    return &found_;
  }

  bool change(const Key& key, absl::FunctionRef<void(Cell&)> how) override {
    find(key);
    how(found_);
    backend_.write_words(table_, first_word_, stored_words(global_, found_));
    return true;
  }

  void erase(const Key& /*key*/) override {
    backend_.write_words(table_, first_word_, std::vector<int64_t>(global_.words()));
  }
  void clear() override { erase({}); }
  Rows rows() override { return {{Key{}, *find({})}}; }

 private:
  const Global& global_;
  const ir::Table& table_;
  uint32_t first_word_;
  Backend& backend_;
  Cell found_;
};

class SharedArray final : public Store {
 public:
  SharedArray(const Global& global, const ir::Table& table, Backend& backend, int64_t text_size)
      : global_(global), table_(table), backend_(backend), text_size_(static_cast<size_t>(text_size)) {}

  const Cell* find(const Key& key) override {
    const std::optional<std::vector<int64_t>> packed = pack(key);
    const std::optional<std::vector<int64_t>> row =
        packed ? backend_.find_row(table_, *packed) : std::nullopt;
    if (!row) return nullptr;
    found_ = cell_of(global_, *row, row->size());
    return &found_;
  }

  bool change(const Key& key, absl::FunctionRef<void(Cell&)> how) override {
    if (find(key) == nullptr) found_ = {};
    how(found_);
    return backend_.set_row(table_, pack(key).value(), stored_words(global_, found_));
  }

  void erase(const Key& key) override {
    if (const std::optional<std::vector<int64_t>> packed = pack(key)) backend_.erase_row(table_, *packed);
  }

  void clear() override {
    for (const auto& [key, cell] : rows()) erase(key);
  }

  Rows rows() override {
    Rows all;
    // Reading a table that this run has declared cannot be refused.
    [[maybe_unused]] const Result<void> read = backend_.for_each_row(table_, [&](Words key, Words words) {
      all.emplace_back(key_of(global_, table_, key), cell_of(global_, words, words.size()));
    });
    sort_by_key(all, global_);
    return all;
  }

 private:
  // Lays the key out as the table has it. Returns nothing for a string that is longer than any that the
  // script can store there, except that a string at the limit on all strings is truncated.
  std::optional<std::vector<int64_t>> pack(const Key& key) const {
    std::vector<int64_t> words;
    const std::vector<Value> parts = split_key(key, global_);
    for (size_t i = 0; i < parts.size(); ++i) {
      const size_t at = words.size();
      const size_t capacity = table_.key[i];
      words.resize(at + std::max<size_t>(capacity / 8, 1), parts[i].number);
      if (capacity == 0) continue;
      if (parts[i].text.size() >= capacity && capacity < text_size_) return std::nullopt;
      parts[i].text.copy(reinterpret_cast<char*>(&words[at]), capacity - 1);
    }
    return words;
  }

  const Global& global_;
  const ir::Table& table_;
  Backend& backend_;
  size_t text_size_;
  Cell found_;
};

std::unique_ptr<Store> store_in(const ir::Table& table, uint32_t first_word, const Global& global,
                                const Limits& limits, Backend& backend) {
  if (global.is_array()) return std::make_unique<SharedArray>(global, table, backend, limits.text_size);
  return std::make_unique<SharedScalar>(global, table, first_word, backend);
}

bool is_gathered_from(const SharedState& shared, const Global& global) {
  return global.home == Home::gathered && global.engines.contains(shared.engine);
}

}  // namespace

std::string overflow_of(const Global& array) {
  return array.is_sized ? fmt::format("Array overflow, check size limit ({}) of '{}'", array.size, array.name)
                        : fmt::format("Array overflow, check MAXMAPENTRIES ({}), or declare a size for '{}'",
                                      array.size, array.name);
}

Globals::Globals(const Program& program, std::map<Engine, SharedState*> states)
    : program_(program), states_(std::move(states)) {
  for (const Global& global : program.globals) {
    std::unique_ptr<Store>& copy = copies_.emplace_back();
    if (global.home == Home::kernel && !global.is_per_call) {
      const SharedState& shared = *states_.at(*global.engines.begin());
      const Storage& storage = shared.globals[stores_.size()];
      stores_.push_back(
          store_in(storage.table, storage.first_word, global, program.limits, shared.backend()));
      if (global.is_copied)
        copy = store_in(storage.copy, storage.first_word, global, program.limits, shared.backend());
    } else {
      stores_.push_back(std::make_unique<LocalStore>(global));
    }
    if (global.initial)
      stores_.back()->change({}, [&](Cell& cell) { cell = {{global.initial.number, global.initial.word}}; });
  }
}

void Globals::share_constants() {
  for (size_t slot = 0; slot < stores_.size(); ++slot) {
    const Global& global = program_.globals[slot];
    if (global.home != Home::kernel || global.engines.size() < 2) continue;
    const SharedState& second = *states_.at(*global.engines.rbegin());
    const Storage& storage = second.globals[slot];
    const std::unique_ptr<Store> twin =
        store_in(storage.table, storage.first_word, global, program_.limits, second.backend());
    for (const std::pair<Key, Cell>& row : stores_[slot]->rows())
      twin->change(row.first, [&](Cell& cell) { cell = row.second; });
  }
}

void Globals::begin(Phase phase) {
  phase_ = phase;
  is_stale_ = phase == Phase::armed;
}

Result<bool> Globals::take_snapshot(const Handler& timer) {
  const SharedState& shared = *states_.at(timer.engine);
  const int64_t generation = shared.generation();
  if (timer.kernel_part == kNone) {
    shared.set_control(kGeneration, generation ^ 1);
  } else if (!TRY(shared.run_timer_part(timer))) {
    return false;
  }
  if (timer.begins_generation) TRY(finish_generation(shared, generation));
  return true;
}

// The globals that one handler uses while they change are all of one engine.
Result<Store*> Globals::store(uint32_t slot) {
  const Global& global = program_.globals[slot];
  if (phase_ == Phase::snapshot && copies_[slot]) return copies_[slot].get();
  if (is_stale_ && global.kernel_changes) TRY(gather(*states_.at(*global.engines.begin())));
  return stores_[slot].get();
}

Result<bool> Globals::has_gathered(const SharedState& shared, int64_t generation) const {
  for (size_t slot = 0; slot < stores_.size(); ++slot) {
    const Global& global = program_.globals[slot];
    if (is_gathered_from(shared, global) && global.is_array() &&
        shared.backend().has_rows(shared.globals[slot].table))
      return true;
  }
  return shared.gathered_scalars &&
         std::ranges::any_of(
             TRY(shared.backend().read_row(*shared.gathered_scalars, static_cast<uint32_t>(generation))),
             std::identity{});
}

// After an exit(), the handlers that were in progress are waited for even if they have added nothing yet.
Result<void> Globals::gather(const SharedState& shared) {
  is_stale_ = false;
  const int64_t generation = shared.generation();
  if (shared.control(kRunning) != 0 && !TRY(has_gathered(shared, generation))) return {};
  if (shared.has_generations) shared.set_control(kGeneration, generation ^ 1);
  return finish_generation(shared, generation);
}

// Handlers have been switched to the other generation. Once those that began earlier have ended, only sonde
// uses this one.
Result<void> Globals::finish_generation(const SharedState& shared, int64_t generation) {
  TRY(shared.backend().wait_for_handlers());
  const Global* full = TRY(merge_generation(shared, generation));
  return full != nullptr ? Error{overflow_of(*full)} : Result<void>{};
}

Result<void> Globals::gather_last() {
  is_stale_ = false;
  for (const auto& [engine, shared] : states_) {
    // A one-step handler in a hook may have added to the other generation, if it was held up as that ended.
    if (shared->has_generations) TRY(merge_generation(*shared, shared->generation() ^ 1));
    TRY(merge_generation(*shared, shared->generation()));
  }
  return {};
}

Result<const Global*> Globals::merge_generation(const SharedState& shared, int64_t generation) {
  Backend& backend = shared.backend();
  std::vector<int64_t> scalars;
  const auto is_of_generation = [&](Words key) { return key.back() == generation; };
  if (shared.gathered_scalars) {
    TRY(backend.take_rows(*shared.gathered_scalars, is_of_generation,
                          [&](Words /*key*/, Words row) { scalars.assign(row.begin(), row.end()); }));
  }
  const Global* full = nullptr;
  for (size_t slot = 0; slot < stores_.size(); ++slot) {
    const Global& global = program_.globals[slot];
    const ir::Table& table = shared.globals[slot].table;
    if (!is_gathered_from(shared, global)) continue;
    Rows rows;
    if (!global.is_array()) {
      rows.emplace_back(
          Key{}, cell_of(global, Words{scalars}.subspan(shared.globals[slot].first_word), table.words));
    } else {
      const auto is_wanted = [&](Words key) { return !shared.has_generations || is_of_generation(key); };
      TRY(backend.take_rows(table, is_wanted, [&](Words key, Words words) {
        rows.emplace_back(key_of(global, table, key), cell_of(global, words, table.words));
      }));
    }
    sort_by_key(rows, global);
    for (const auto& [key, cell] : rows) {
      if (!static_cast<LocalStore&>(*stores_[slot]).merge(key, cell)) full = &global;
    }
  }
  return full;
}

}  // namespace sonde::script
