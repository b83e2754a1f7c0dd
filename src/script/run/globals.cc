#include "script/run/globals.h"

#include <algorithm>
#include <cstring>

namespace sonde::script {
namespace {

using Home = Global::Home;
using bpf::Words;

std::span<const uint64_t> as_unsigned(Words words) {
  return {reinterpret_cast<const uint64_t*>(words.data()), words.size()};
}

std::string_view text_in(Words words) {
  const auto* text = reinterpret_cast<const char*>(words.data());
  return {text, ::strnlen(text, words.size_bytes())};
}

// `stride` words lie between one CPU's copy and the next.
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
    global.keys[i] == ValueType::text ? append_key(key, text_in(words.first(size)))
                                      : append_key(key, words[0]);
    words = words.subspan(size);
  }
  return key;
}

// The kernel's order is that of a random hash.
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

// This and the next are in the kernel's tables, which sonde uses only while no handler there changes them.
class SharedScalar final : public Store {
 public:
  SharedScalar(const Global& global, std::span<int64_t> words) : global_(global), words_(words) {}

  const Cell* find(const Key& /*key*/) override {
    found_ = cell_of(global_, words_, words_.size());
    return &found_;
  }

  bool change(const Key& key, absl::FunctionRef<void(Cell&)> how) override {
    find(key);
    how(found_);
    std::ranges::copy(stored_words(global_, found_), words_.begin());
    return true;
  }

  void erase(const Key& /*key*/) override { std::ranges::fill(words_, 0); }
  void clear() override { erase({}); }
  Rows rows() override { return {}; }

 private:
  const Global& global_;
  std::span<int64_t> words_;
  Cell found_;
};

class SharedArray final : public Store {
 public:
  SharedArray(const Global& global, const ir::Table& table, bpf::Maps& maps, int64_t text_size)
      : global_(global), table_(table), maps_(maps), text_size_(static_cast<size_t>(text_size)) {}

  const Cell* find(const Key& key) override {
    const std::optional<std::vector<int64_t>> packed = pack(key);
    std::vector<int64_t> words(table_.words);
    if (!packed || !maps_.find_row(table_, as_unsigned(*packed),
                                   {reinterpret_cast<uint64_t*>(words.data()), words.size()}))
      return nullptr;
    found_ = cell_of(global_, words, words.size());
    return &found_;
  }

  bool change(const Key& key, absl::FunctionRef<void(Cell&)> how) override {
    if (find(key) == nullptr) found_ = {};
    how(found_);
    return maps_.set_row(table_, as_unsigned(pack(key).value()), as_unsigned(stored_words(global_, found_)));
  }

  void erase(const Key& key) override {
    if (const std::optional<std::vector<int64_t>> packed = pack(key))
      maps_.erase_row(table_, as_unsigned(*packed));
  }

  void clear() override {
    for (const auto& [key, cell] : rows()) erase(key);
  }

  Rows rows() override {
    Rows all;
    // The map is ours, so reading it cannot be refused.
    [[maybe_unused]] const Result<void> read = maps_.for_each_row(table_, [&](Words key, Words words) {
      all.emplace_back(key_of(global_, table_, key), cell_of(global_, words, words.size()));
    });
    sort_by_key(all, global_);
    return all;
  }

 private:
  // Nothing for a key that is longer than any that the script can store. At the limit on strings, it is cut.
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
  bpf::Maps& maps_;
  size_t text_size_;
  Cell found_;
};

std::unique_ptr<Store> store_in(const ir::Table& table, uint32_t first_word, const Global& global,
                                const Limits& limits, bpf::Maps& maps) {
  if (global.is_array()) return std::make_unique<SharedArray>(global, table, maps, limits.text_size);
  return std::make_unique<SharedScalar>(global, maps.shared_row(table).subspan(first_word, global.words()));
}

}  // namespace

std::string overflow_of(const Global& array) {
  return array.is_sized ? fmt::format("Array overflow, check size limit ({}) of '{}'", array.size, array.name)
                        : fmt::format("Array overflow, check MAXMAPENTRIES ({}), or declare a size for '{}'",
                                      array.size, array.name);
}

Globals::Globals(const Program& program, Probes* probes) : program_(program), probes_(probes) {
  for (const Global& global : program.globals) {
    std::unique_ptr<Store>& copy = copies_.emplace_back();
    if (global.home == Home::kernel) {
      const Storage& storage = probes->tables().globals[stores_.size()];
      stores_.push_back(store_in(storage.table, storage.first_word, global, program.limits, probes->maps()));
      if (global.is_copied)
        copy = store_in(storage.copy, storage.first_word, global, program.limits, probes->maps());
    } else {
      stores_.push_back(std::make_unique<OwnStore>(global));
    }
    if (global.initial)
      stores_.back()->change({}, [&](Cell& cell) { cell = {{global.initial.number, global.initial.word}}; });
  }
}

void Globals::begin(Moment moment) {
  moment_ = moment;
  is_stale_ = moment == Moment::meanwhile;
}

Result<bool> Globals::fix_moment(const Handler& timer) {
  const int64_t generation = probes_->control(kGeneration).load();
  if (timer.kernel_part == kNone) {
    probes_->control(kGeneration).store(generation ^ 1);
  } else if (!TRY(probes_->run_timer_part(timer))) {
    return false;
  }
  if (timer.begins_generation) TRY(finish_generation(generation));
  return true;
}

Result<Store*> Globals::store(uint32_t slot) {
  if (moment_ == Moment::timers_own && copies_[slot]) return copies_[slot].get();
  if (is_stale_ && program_.globals[slot].kernel_changes) TRY(gather());
  return stores_[slot].get();
}

Result<bool> Globals::has_gathered(int64_t generation) const {
  const Tables& tables = probes_->tables();
  for (size_t slot = 0; slot < stores_.size(); ++slot) {
    const Global& global = program_.globals[slot];
    if (global.home == Home::gathered && global.is_array() &&
        probes_->maps().has_rows(tables.globals[slot].table))
      return true;
  }
  return tables.gathered_scalars &&
         std::ranges::any_of(
             TRY(probes_->maps().read_row(*tables.gathered_scalars, static_cast<uint32_t>(generation))),
             std::identity{});
}

// After an exit(), the handlers that were in progress are waited for even if they have added nothing yet.
Result<void> Globals::gather() {
  is_stale_ = false;
  const int64_t generation = probes_->control(kGeneration).load();
  if (probes_->control(kRunning) != 0 && !TRY(has_gathered(generation))) return {};
  if (probes_->tables().has_generations) probes_->control(kGeneration).store(generation ^ 1);
  return finish_generation(generation);
}

// The kernel has gone on to the other half. Once the handlers that knew only this one have ended, it is
// sonde's alone.
Result<void> Globals::finish_generation(int64_t generation) {
  TRY(probes_->maps().wait_for_handlers());
  const Global* full = TRY(take_in(generation));
  return full != nullptr ? Error{overflow_of(*full)} : Result<void>{};
}

Result<void> Globals::gather_last() {
  is_stale_ = false;
  TRY(take_in(probes_->control(kGeneration).load()));
  return {};
}

Result<const Global*> Globals::take_in(int64_t generation) {
  const Tables& tables = probes_->tables();
  bpf::Maps& maps = probes_->maps();
  std::vector<int64_t> scalars;
  if (tables.gathered_scalars) {
    scalars = TRY(maps.read_row(*tables.gathered_scalars, static_cast<uint32_t>(generation)));
    maps.set_row(*tables.gathered_scalars, as_unsigned({&generation, 1}),
                 std::vector<uint64_t>(scalars.size()));
  }
  const Global* full = nullptr;
  for (size_t slot = 0; slot < stores_.size(); ++slot) {
    const Global& global = program_.globals[slot];
    const ir::Table& table = tables.globals[slot].table;
    if (global.home != Home::gathered) continue;
    Rows rows;
    std::vector<std::vector<int64_t>> taken;
    if (!global.is_array())
      rows.emplace_back(
          Key{}, cell_of(global, Words{scalars}.subspan(tables.globals[slot].first_word), table.words));
    if (global.is_array()) {
      TRY(maps.for_each_row(table, [&](Words key, Words words) {
        if (tables.has_generations && key.back() != generation) return;
        rows.emplace_back(key_of(global, table, key), cell_of(global, words, table.words));
        taken.emplace_back(key.begin(), key.end());
      }));
    }
    for (const std::vector<int64_t>& key : taken) maps.erase_row(table, as_unsigned(key));
    sort_by_key(rows, global);
    for (const auto& [key, cell] : rows) {
      if (!static_cast<OwnStore&>(*stores_[slot]).merge(key, cell)) full = &global;
    }
  }
  return full;
}

}  // namespace sonde::script
