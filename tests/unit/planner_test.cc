#include "engine/patch/plan/planner.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "agent/shared/plan.h"
#include "engine/patch/plan/windows.h"
#include "property.h"
#include "symbols/code/instruction.h"
#include "system_library.h"

namespace sonde::patch {
namespace {

ObjectPlan plan_all(ElfFile elf) {
  FunctionSelector selector = FunctionSelector::create(parse_probes("user:*:*").take(), {}).take();
  const ObjectNames names = name_object(elf, "library", false);
  return plan_object(*ObjectCode::read(std::move(elf)), names,
                     {"library", false, "", selector, agent::Mode::throttled});
}

std::vector<agent::Patch> patches_of(const ObjectPlan& plan) {
  const auto header = Cursor{as_bytes(plan.image), "a plan"}.read<agent::PlanHeader>();
  Cursor table{as_bytes(plan.image).subspan(header.patches.offset), "its patches"};
  std::vector<agent::Patch> patches(header.patches.count);
  for (agent::Patch& patch : patches) patch = table.read<agent::Patch>();
  std::ranges::sort(patches, {}, &agent::Patch::address);
  return patches;
}

class WholeLibrary : public testing::TestWithParam<const char*> {};

// Checks the plan against a decoding of all the code that shares nothing with the planner's own scan.
TEST_P(WholeLibrary, NoBranchLandsInOverwrittenBytes) {
  const ObjectPlan plan = plan_all(open_system_library(GetParam()));
  const std::vector<agent::Patch> patches = patches_of(plan);
  ASSERT_GT(plan.functions.size(), 100U);
  std::vector<bool> overwritten(patches.back().address + 64);
  std::vector<bool> interior(overwritten.size());
  for (const agent::Patch& patch : patches) {
    for (uint64_t at = patch.address; at < patch.address + patch.size; ++at) {
      ASSERT_FALSE(overwritten[at]) << "patches overlap at " << at;
      overwritten[at] = true;
      interior[at] = at != patch.address && patch.size == 5;
    }
  }
  const ElfFile elf = open_system_library(GetParam());
  const EhFrame frames{elf};
  for (const FrameEntry& entry : frames.entries()) {
    // A branch is out of harm's way if it is itself patched, or follows a patch in a straight line.
    uint64_t since_patch = 1000;
    for (const Instruction& instruction : decode_range(elf, entry.start, entry.end)) {
      const uint64_t last = instruction.end() - 1;
      const bool patched =
          last < overwritten.size() && (overwritten[instruction.address] || overwritten[last]);
      since_patch = patched ? 0 : since_patch + 1;
      if (!instruction.is_direct_branch() || instruction.target >= interior.size() ||
          !interior[instruction.target])
        continue;
      EXPECT_LE(since_patch, instruction.short_form ? 5U : 0U) << "from " << instruction.address;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Planner, WholeLibrary,
                         testing::Values("libc.so.6", "libm.so.6", "libstdc++.so.6", "libz.so.1"));

// Where a linker makes the file's header executable, it passes for code.
TEST(Planner, AFunctionAtAddressZeroIsSkipped) {
  const ElfFile intact = open_system_library("libz.so.1");
  std::string bytes{as_text(intact.contents())};
  const auto put = [&](size_t offset, auto value) { std::memcpy(&bytes.at(offset), &value, sizeof value); };
  const auto header = Cursor{intact.contents(), "a header"}.read<Elf64_Ehdr>();
  put(header.e_phoff + offsetof(Elf64_Phdr, p_flags), uint32_t{PF_R | PF_X});
  const std::vector<Symbol> symbols = intact.symbols(SHT_DYNSYM);
  const Symbol& moved = *std::ranges::find(symbols, "adler32_z", &Symbol::name);
  const std::array<uint64_t, 2> place{moved.address, moved.size};
  const size_t offset =
      bytes.find(std::string_view{reinterpret_cast<const char*>(place.data()), sizeof place});
  put(offset, std::array<uint64_t, 2>{0, 2});

  const Fd file = sealed_memory_file("moved", bytes).take();
  const ObjectPlan plan = plan_all(ElfFile::open(proc_path(file)).take());
  const auto skipped = std::ranges::find(plan.skipped, "adler32_z", &SkippedFunction::name);
  ASSERT_NE(skipped, plan.skipped.end());
  EXPECT_EQ(skipped->reason, "its symbol has no address");
  EXPECT_EQ(std::ranges::count(plan.functions, "adler32_z", &PlannedFunction::symbol), 0);
  EXPECT_GE(patches_of(plan).front().address, sizeof header);
}

TEST(Planner, TwoHooksNeverShareBytes) {
  const std::unique_ptr<ObjectCode> code = ObjectCode::read_alone(open_system_library("libz.so.1"));
  const CodeScan scan{*code, {}};
  const auto refusals = [&](std::initializer_list<uint64_t> addresses) {
    std::vector<Hook> hooks;
    for (const uint64_t address : addresses) hooks.emplace_back().address = address;
    choose_windows(*code, scan, {}, hooks, {}, {});
    return std::ranges::count_if(hooks, [](const Hook& hook) { return !hook.refusal.empty(); });
  };
  size_t tried = 0;
  for (const CodeUnit& unit : code->units()) {
    const Instruction first = decode_range(code->elf(), unit.start, unit.end).at(0);
    if (first.size >= port::kJumpSize || refusals({unit.start}) + refusals({first.end()}) != 0) continue;
    EXPECT_EQ(refusals({unit.start, unit.start}), 1);
    EXPECT_EQ(refusals({unit.start, first.end()}), 1);
    EXPECT_EQ(refusals({first.end(), unit.start}), 1);
    ++tried;
  }
  EXPECT_GT(tried, 10U);
}

TEST(Planner, DamagedObjectsYieldPlansWithinTheirCode) {
  const ElfFile intact = open_system_library("libz.so.1");
  check_property([&] {
    std::string bytes{as_text(intact.contents())};
    // Headers and tables come first and last.
    const auto place =
        rc::gen::oneOf(rc::gen::inRange<size_t>(0, bytes.size()), rc::gen::inRange<size_t>(0, 1024),
                       rc::gen::inRange<size_t>(bytes.size() - 2048, bytes.size()));
    for (int i = 0; i < 12; ++i)
      bytes[*rc::gen::resize(100, place)] = *rc::gen::resize(100, rc::gen::arbitrary<char>());
    const Fd file = sealed_memory_file("damaged", bytes).take();
    Result<ElfFile> elf = ElfFile::open(proc_path(file));
    RC_PRE(static_cast<bool>(elf));
    const ElfFile same = ElfFile::open(proc_path(file)).take();
    for (const agent::Patch& patch : patches_of(plan_all(elf.take())))
      RC_ASSERT(same.is_code(patch.address + patch.size - 1));
  });
}

}  // namespace
}  // namespace sonde::patch
