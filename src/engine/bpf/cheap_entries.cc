#include "engine/bpf/cheap_entries.h"

#include <algorithm>

#include "engine/bpf/codegen/cookie.h"
#include "engine/patch/plan/code_scan.h"

namespace sonde::bpf {
namespace {

static_assert(patch::kEntryReach <= cookie::kDistance.largest() + 1);

struct EntryMove {
  ProgramSite* site;
  uint64_t entry;
  EntryShift shift;
};

// Whether another probe lies at the entry, or after it up to the new place. The two would change their order.
bool passes_other_probe(const EntryMove& move, std::span<const uint64_t> sorted_offsets) {
  const auto first = std::ranges::lower_bound(sorted_offsets, move.site->offset);
  return std::ranges::upper_bound(sorted_offsets, move.site->offset + move.shift.distance) - first > 1;
}

// Whether the new place can be reached without passing the entry: by a loop, by a switch, or from another
// function, as glibc's mempcpy jumps into memcpy.
bool has_other_way_in(const EntryMove& move, const patch::CodeScan& scan) {
  const uint64_t start = move.entry + 1;
  const uint64_t end = start + move.shift.distance;
  return !scan.branches_into(start, end).empty() || !scan.references_into(start, end).empty();
}

}  // namespace

void move_entries_to_emulated_instructions(const ObjectCode& code, std::span<UprobeBatch> batches) {
  std::vector<uint64_t> offsets;
  std::vector<EntryMove> moves;
  std::vector<uint32_t> units;
  for (UprobeBatch& batch : batches) {
    for (ProgramSite& site : batch.sites) {
      offsets.push_back(site.offset);
      const uint64_t entry = site.is_plain_entry ? code.elf().address_of(site.offset).value_or(0) : 0;
      const CodeUnit* unit = entry != 0 ? code.unit_at(entry) : nullptr;
      if (unit == nullptr) continue;
      const std::optional<EntryShift> shift =
          find_emulated_entry(code.elf(), entry, std::min(unit->end, unit->start + patch::kEntryReach),
                              batch.handler->registers_read());
      if (!shift || shift->stack_words > cookie::kStackWords.largest()) continue;
      moves.push_back({&site, entry, *shift});
      units.push_back(code.index_of(*unit));
    }
  }
  if (moves.empty()) return;

  std::ranges::sort(offsets);
  const patch::CodeScan scan{code, units};
  for (const EntryMove& move : moves) {
    if (passes_other_probe(move, offsets) || has_other_way_in(move, scan)) continue;
    move.site->offset += move.shift.distance;
    move.site->shift = move.shift;
  }
}

}  // namespace sonde::bpf
