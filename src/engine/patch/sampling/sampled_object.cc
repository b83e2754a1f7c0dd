#include "engine/patch/sampling/sampled_object.h"

#include <algorithm>

#include "symbols/elf/elf_pages.h"

namespace sonde::patch {
namespace {

template <typename Entry>
std::span<const Entry> table_in(Bytes image, agent::PlanTable table) {
  return {reinterpret_cast<const Entry*>(image.data() + table.offset), table.count};
}

}  // namespace

std::unique_ptr<SampledObject> SampledObject::of_file(Result<ElfFile> elf) {
  return std::unique_ptr<SampledObject>{elf ? new SampledObject{elf.take()} : nullptr};
}

std::unique_ptr<SampledObject> SampledObject::of_plan(const CachedPlan& plan) {
  std::unique_ptr<SampledObject> made = of_file(reopen(plan.object, plan.plan.path));
  Result<Mapping> image = Mapping::create(plan.image, plan.image_size, "a plan");
  if (!made || !image) return nullptr;
  const Bytes bytes = made->image_.emplace(image.take()).bytes();
  made->ranges_ = table_in<FunctionRange>(bytes, plan.header.function_ranges);
  made->stubs_ = table_in<StubPosition>(bytes, plan.header.stub_positions);
  for (uint32_t i = 0; i < plan.plan.functions.size(); ++i) {
    if (!plan.plan.functions[i].library.empty()) made->imports_.insert(i);
  }
  return made;
}

const FunctionRange* SampledObject::range_at(uint64_t address) const {
  const auto after = std::ranges::upper_bound(ranges_, address, {}, &FunctionRange::start);
  if (after == ranges_.begin()) return nullptr;
  const FunctionRange& range = *std::prev(after);
  return address - range.start < range.size ? &range : nullptr;
}

// Instructions cannot be decoded backwards, so each length of call is tried, the usual ones first.
void SampledObject::read_call(uint64_t return_address, Place& place) const {
  for (const uint64_t size : {5, 6, 2, 3, 4, 7}) {
    const std::vector<Instruction> code = decode_range(elf_, return_address - size, return_address);
    if (code.size() != 1 || code.front().size != size || !code.front().is_call()) continue;
    const uint64_t target =
        code.front().flow == Flow::call ? code.front().target : code.front().memory_address();
    const FunctionRange* range = range_at(target);
    if (range != nullptr && range->start == target) {
      place.callee = range->function;
      place.callee_address = target;
    }
    place.ends_call = true;
    return;
  }
}

const SampledObject::Place& SampledObject::at(uint64_t address) {
  const auto [entry, is_new] = places_.try_emplace(address);
  Place& place = entry->second;
  if (!is_new) return place;
  place.rule = rules_.at(address);
  if (const FunctionRange* range = range_at(address)) place.function = range->function;
  read_call(address + 1, place);
  return place;
}

const std::vector<SampledObject::Import>& SampledObject::tail_called_imports(uint64_t function) {
  constexpr size_t kMostFunctions = 16;
  const auto [entry, is_new] = tail_called_imports_.try_emplace(function);
  std::vector<const FunctionRange*> reached;
  const auto reach = [&](uint64_t address) {
    const FunctionRange* range = range_at(address);
    if (range != nullptr && reached.size() < kMostFunctions && std::ranges::count(reached, range) == 0)
      reached.push_back(range);
  };
  if (is_new) reach(function);
  for (size_t searched = 0; searched < reached.size();) {
    const FunctionRange& range = *reached[searched++];
    // An import's range is its slot, or a linkage entry that jumps through that.
    uint64_t slot = range.start;
    const uint64_t code_size = elf_.is_code(range.start) ? range.size : 0;
    for (const Instruction& jump : decode_range(elf_, range.start, range.start + code_size)) {
      if (jump.is_call()) continue;
      if (jump.is_direct_branch()) reach(jump.target);
      if (jump.flow != Flow::indirect_jump) continue;
      slot = jump.memory_address();
      reach(slot);
    }
    if (imports_.contains(range.function)) entry->second.push_back({range.function, slot});
  }
  return entry->second;
}

// The last position only marks where the stubs end.
const StubPosition* SampledObject::stub_at(uint64_t offset) const {
  const auto after = std::ranges::upper_bound(stubs_, offset, {}, &StubPosition::offset);
  return after == stubs_.begin() || after == stubs_.end() ? nullptr : &*std::prev(after);
}

uint64_t SampledObject::least_frame_size(uint64_t address) const {
  constexpr uint64_t kLongestPrologue = 128;
  const FrameEntry* entry = rules_.frames().entry_for(address);
  if (entry == nullptr) return 0;
  int64_t size = 0;
  for (const Instruction& instruction :
       decode_range(elf_, entry->start, std::min(address, entry->start + kLongestPrologue))) {
    if (instruction.flow != Flow::next) break;
    if (instruction.role == Role::set_frame) size = 0;
    if (instruction.role == Role::push) size += sizeof(uint64_t);
    if (instruction.role == Role::adjust_stack) size -= instruction.immediate;
  }
  return static_cast<uint64_t>(std::max<int64_t>(size, 0));
}

}  // namespace sonde::patch
