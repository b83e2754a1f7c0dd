// Programs that others made: planned, unwound and named.
#include "engine/patch/plan/planner.h"
#include "symbols/elf/markers.h"
#include "symbols/kallsyms.h"
#include "symbols/symbol_table.h"
#include "symbols/unwind/frame_scan.h"
#include "symbols/unwind/unwind_rules.h"
#include "target.h"

namespace sonde::fuzz {
namespace {

void plan(std::string_view input) {
  const Fd file = file_of(input);
  Result<ElfFile> elf = ElfFile::open(proc_path(file));
  if (!is_accepted(elf)) return;
  FunctionSelector selector = FunctionSelector::create(parse_probes("user:*:*").take(), {}).take();
  const agent::Mode mode = chooses(input, 0) ? agent::Mode::count : agent::Mode::throttled;
  const patch::PlanRequest request{"program", !chooses(input, 1), "", selector, mode};
  const ObjectNames names = name_object(*elf, request.spelled, request.is_executable);
  const patch::ObjectPlan made = patch::plan_object(*ObjectCode::read(elf.take()), names, request);
  if (made.image.empty()) return;

  // The agent writes wherever the plan says.
  const ElfFile same = ElfFile::open(proc_path(file)).take();
  const auto header = Cursor{as_bytes(made.image), "a plan"}.read<agent::PlanHeader>();
  Cursor patches{as_bytes(made.image).subspan(header.patches.offset), "its patches"};
  for (uint32_t i = 0; i < header.patches.count; ++i) {
    const auto patch = patches.read<agent::Patch>();
    INVARIANT(patches.ok() && same.is_code(patch.address + patch.size - 1));
  }
}

// From each row of the table, over a stack that is the file itself.
void unwind_stacks(std::string_view input) {
  constexpr size_t kMostRows = 200;
  const Result<ElfFile> elf = ElfFile::open(file_of(input), "program");
  if (!is_accepted(elf)) return;
  markers_of(*elf);
  const SymbolTable symbols{*elf, nullptr};
  const UnwindRules rules{*elf};
  const auto read = [&](uint64_t address, uint64_t& word) {
    Cursor stack{as_bytes(input), "a stack"};
    stack.bytes(address);
    word = stack.read<uint64_t>();
    return stack.ok();
  };
  const std::vector<unwind::Row> table = rules.table();
  INVARIANT(std::ranges::is_sorted(table, {}, &unwind::Row::address));
  for (const unwind::Row& row : std::span{table}.first(std::min(table.size(), kMostRows))) {
    unwind::State state{row.address, 64, 128, 256};
    for (int depth = 0; depth < 8; ++depth) {
      symbols.find(state.pc);
      if (depth == 0) rule_from_code(*elf, rules, state.pc, false);
      if (unwind::step(rules.at(state.pc), state, read) != unwind::Outcome::stepped) break;
    }
  }
}

// As a JIT's map and as kallsyms.
void read_symbols(std::string_view input) {
  const SymbolTable generated{input};
  const KernelSymbols kernel{std::string{input}, KernelSymbols::Keep::everything};
  for (const uint64_t address : {uint64_t{0}, uint64_t{0x1010}, uint64_t{0xffffffff81000110}, UINT64_MAX}) {
    if (const NamedRange* range = generated.find(address)) {
      INVARIANT(range->start <= address && address < range->end);
      demangle(range->name, Parameters::show);
    }
    if (const KernelSymbol* symbol = kernel.containing(address)) kernel.size_of(*symbol);
  }
  kernel.named("vfs_read");
}

const Target kPlanner{"planner", [] { return Trial{plan}; }};
const Target kUnwinder{"unwinder", [] { return Trial{unwind_stacks}; }};
const Target kSymbols{"symbols", [] { return Trial{read_symbols}; }};

}  // namespace
}  // namespace sonde::fuzz
