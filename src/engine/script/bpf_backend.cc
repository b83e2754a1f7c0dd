#include "engine/script/bpf_backend.h"

#include "engine/bpf/loaded.h"

namespace sonde::script {
namespace {

std::span<const uint64_t> as_unsigned(Words words) {
  return {reinterpret_cast<const uint64_t*>(words.data()), words.size()};
}

}  // namespace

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
