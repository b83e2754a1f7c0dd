#include "engine/script/shared_backend.h"

#include <algorithm>
#include <array>
#include <bit>
#include <thread>

#include "ir/native/local_handler.h"

namespace sonde::script {

// A thread does not know its CPU, and takes any stripe. With more stripes than CPUs, it soon finds a free
// one.
SharedBackend::SharedBackend()
    : tables(std::clamp(std::bit_ceil(2 * std::thread::hardware_concurrency()), 4U, 16U)) {}

Result<std::vector<int64_t>> SharedBackend::read_row(const ir::Table& table, uint32_t index) {
  std::optional<std::vector<int64_t>> row = tables.find_row(table, std::array{int64_t{index}});
  if (!row) return error("the script's globals cannot be read");
  return *std::move(row);
}

Result<Backend::Callable> SharedBackend::load(const ir::Program& handler) {
  return Callable{[loaded = TRY(ir::LocalHandler::create(handler, tables))](Words arguments) -> Result<void> {
    TRY(loaded.run({.words = arguments}));
    return {};
  }};
}

}  // namespace sonde::script
