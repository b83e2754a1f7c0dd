#include "engine/script/bpf_backend.h"

#include <atomic>

#include "engine/bpf/loaded.h"

namespace sonde::script {
namespace {

std::span<const uint64_t> as_unsigned(Words words) {
  return {reinterpret_cast<const uint64_t*>(words.data()), words.size()};
}

}  // namespace

std::vector<int64_t> BpfBackend::read_words(const ir::Table& table, uint32_t first, uint32_t count) {
  std::vector<int64_t> words;
  for (int64_t& word : maps.shared_row(table).subspan(first, count))
    words.push_back(std::atomic_ref{word}.load());
  return words;
}

void BpfBackend::write_words(const ir::Table& table, uint32_t first, Words words) {
  const std::span<int64_t> row = maps.shared_row(table);
  for (size_t i = 0; i < words.size(); ++i) std::atomic_ref{row[first + i]}.store(words[i]);
}

// No handler uses the rows that are taken, but erasing one would upset the walk through the map.
Result<void> BpfBackend::take_rows(const ir::Table& table, const std::function<bool(Words key)>& is_wanted,
                                   const RowVisitor& visit) {
  if (table.kind == ir::Table::Kind::array) {
    for (int64_t index = 0; index < table.capacity; ++index) {
      if (!is_wanted({&index, 1})) continue;
      const std::vector<int64_t> row = TRY(read_row(table, static_cast<uint32_t>(index)));
      set_row(table, {&index, 1}, std::vector<int64_t>(row.size()));
      visit({&index, 1}, row);
    }
    return {};
  }
  std::vector<std::vector<int64_t>> taken;
  TRY(for_each_row(table, [&](Words key, Words row) {
    if (!is_wanted(key)) return;
    visit(key, row);
    taken.emplace_back(key.begin(), key.end());
  }));
  for (const std::vector<int64_t>& key : taken) erase_row(table, key);
  return {};
}

std::optional<std::vector<int64_t>> BpfBackend::find_row(const ir::Table& table, Words key) {
  std::vector<int64_t> row(table.words);
  if (!maps.find_row(table, as_unsigned(key), {reinterpret_cast<uint64_t*>(row.data()), row.size()}))
    return std::nullopt;
  return row;
}

bool BpfBackend::set_row(const ir::Table& table, Words key, Words row) {
  return maps.set_row(table, as_unsigned(key), as_unsigned(row));
}

void BpfBackend::erase_row(const ir::Table& table, Words key) { maps.erase_row(table, as_unsigned(key)); }

Result<Backend::Callable> BpfBackend::load(const ir::Program& handler) {
  const auto loaded =
      std::make_shared<bpf::Loaded>(TRY(bpf::Loaded::load(handler, bpf::Hook::raw_tracepoint, maps)));
  return Callable{[loaded](Words arguments) { return loaded->run(arguments); }};
}

}  // namespace sonde::script
