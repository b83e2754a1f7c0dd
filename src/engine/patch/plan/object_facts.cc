#include "engine/patch/plan/object_facts.h"

#include <algorithm>

#include "engine/patch/plan/code_map.h"
#include "symbols/elf/runtimes.h"

namespace sonde::patch {

void put_object_facts(PlanImage& image, agent::PlanHeader& header, const ObjectCode& code, const GoCode& go,
                      std::span<const agent::Patch> patches) {
  using agent::AddressRange;
  const ElfFile& elf = code.elf();
  header.locks_memory = std::ranges::count(elf.imports(), "mlockall", &Import::name) > 0;
  header.dynamic = elf.program_header(PT_DYNAMIC).value_or(Segment{}).address;
  header.image.start = UINT64_MAX;
  std::vector<AddressRange> patched;
  for (const Segment& segment : elf.segments()) {
    const AddressRange range{segment.address, segment.address + segment.size};
    header.image = {std::min(header.image.start, range.start), std::max(header.image.end, range.end)};
    const auto holds = [&](const agent::Patch& patch) {
      return patch.address >= range.start && patch.address < range.end;
    };
    if (std::ranges::any_of(patches, holds)) patched.push_back(range);
  }
  const bool has_native_code = managed_runtime(code).empty() || go.resumption().end != 0;
  header.native_code = image.put_table(has_native_code ? native_code(code, go) : std::vector<AddressRange>{});
  header.go_resumption = {go.resumption().start, go.resumption().end};
  header.segments = image.put_table(patched);
}

}  // namespace sonde::patch
