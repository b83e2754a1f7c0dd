// compare_engines FIRST COUNT: runs the random handlers of those seeds in the interpreter and as BPF, and
// compares their events and tables. The handlers are run on the spot, and attached to nothing.
#include <sched.h>

#include <algorithm>
#include <array>
#include <random>

#include "../support/machine.h"
#include "../support/random_program.h"
#include "base/text.h"
#include "engine/bpf/loaded.h"
#include "ir/builder.h"

namespace sonde {
namespace {

using Events = std::vector<std::vector<int64_t>>;
constexpr size_t kRingWords = 1 << 16;

ir::Machine::Rows without_empty_rows(const ir::Table& table, ir::Machine::Rows rows) {
  std::erase_if(rows, [&](const auto& row) {
    return table.kind == ir::Table::Kind::array && std::ranges::count(row.second, 0) == table.words;
  });
  return rows;
}

// Yields how many words were compared.
Result<size_t> compare(uint64_t seed, std::span<const char> memory, size_t cpu) {
  const std::vector<ir::Table> tables = ir::random_program_tables();
  const ir::Program program = ir::random_program(seed, tables, memory);
  std::vector<uint64_t> shared(ir::Ring::kHeaderWords + kRingWords);
  ir::Ring ring{shared.data(), kRingWords};
  ir::Machine machine{tables, ring};
  bpf::Maps maps;
  for (const ir::Table& table : tables) TRY(maps.add(table));
  TRY(maps.open_events(kRingWords * 8));
  const bpf::Loaded loaded = TRY(bpf::Loaded::load(program, bpf::Hook::raw_tracepoint, maps));

  size_t compared = 0;
  std::mt19937_64 random{seed};
  for (int run = 0; run < 8; ++run) {
    std::array<int64_t, ir::kRandomInputs> words{};
    for (int64_t& word : words) word = static_cast<int64_t>(random()) >> random() % 64;
    machine.run(program, words);
    TRY(loaded.run(words));
    Events interpreted;
    Events compiled;
    std::array<int64_t, 6000> event{};
    for (ptrdiff_t size = 0; (size = ring.read(event.data(), event.size())) >= 0; compared += size)
      interpreted.emplace_back(event.begin(), event.begin() + size);
    maps.read_events([&](bpf::Words sent) { compiled.emplace_back(sent.begin(), sent.end()); });
    if (interpreted.empty() || interpreted != compiled) return error("the events of run {} differ", run);
  }
  for (const ir::Table& table : tables) {
    ir::Machine::Rows rows;
    TRY(maps.for_each_row(table, [&](bpf::Words key, bpf::Words copies) {
      const bpf::Words words = copies.subspan(table.per_cpu ? cpu * table.words : 0, table.words);
      rows[{key.begin(), key.end()}] = {words.begin(), words.end()};
    }));
    if (without_empty_rows(table, rows) != without_empty_rows(table, machine.rows(table)))
      return error("the table {} differs", table.name);
  }
  return compared;
}

// No kernel lets a handler read so far into its context.
int show_rejection() {
  ir::Builder builder;
  builder.input(ir::Input::word, 1000);
  const Result<bpf::Loaded> loaded = bpf::Loaded::load(builder.finish(), bpf::Hook::raw_tracepoint, {});
  fmt::print("{}\n", loaded ? "accepted" : loaded.error().message);
  return 0;
}

}  // namespace
}  // namespace sonde

int main(int count, char** words) {
  using namespace sonde;
  if (count != 3) return show_rejection();
  const auto cpu = static_cast<size_t>(::sched_getcpu());
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  ::sched_setaffinity(0, sizeof only, &only);
  std::array<char, 256> memory{};
  for (size_t i = 0; i < memory.size(); ++i)
    memory[i] = static_cast<char>(i % 37 == 36 ? 0 : 'a' + i * 7 % 150);

  const uint64_t first = parse_number(words[1]).value_or(0);
  size_t agreed = 0;
  size_t compared = 0;
  for (uint64_t seed = first; seed < first + parse_number(words[2]).value_or(0); ++seed) {
    const Result<size_t> outcome = compare(seed, memory, cpu);
    if (!outcome) fmt::print("seed {}: {}\n", seed, outcome.error().message);
    agreed += outcome ? 1 : 0;
    compared += outcome ? *outcome : 0;
  }
  fmt::print("{} handlers agree, on {} words of events\n", agreed, compared);
}
