#include "engine/bpf/cheap_entries.h"

#include <algorithm>

#include "engine/bpf/codegen/cookie.h"
#include "engine/patch/plan/code_scan.h"

namespace sonde::bpf {
namespace {

static_assert(patch::kEntryReach <= cookie::kDistance.largest() + 1);

struct BatchedSite {
  const UprobeBatch* batch;
  ProgramSite* site;
};
// All of the object's sites, by the offsets that they had at first.
using SitesByOffset = std::multimap<uint64_t, BatchedSite>;

struct EntryMove {
  BatchedSite from;
  uint64_t entry;
  EntryShift shift;
};

// Whether the new place can be reached without passing the entry: by a loop, by a switch, or from another
// function, as glibc's mempcpy jumps into memcpy.
bool has_other_way_in(const EntryMove& move, const patch::CodeScan& scan) {
  const uint64_t start = move.entry + 1;
  const uint64_t end = start + move.shift.distance;
  return !scan.branches_into(start, end).empty() || !scan.references_into(start, end).empty();
}

// A probe never passes another, or shares its instruction, since the order of their hits would change. It can
// only take the other's work over. This returns the site that has been replaced in that way, or null.
const ProgramSite* make_move(const EntryMove& move, const SitesByOffset& sites, const JoinSites& join) {
  ProgramSite& site = *move.from.site;
  const uint64_t place = site.offset + move.shift.distance;
  const auto past = sites.upper_bound(place);
  const ptrdiff_t others = std::distance(sites.lower_bound(site.offset), past) - 1;
  const ProgramSite* replaced = nullptr;
  if (others != 0) {
    const auto& [offset, other] = *std::prev(past);
    const bool may_join = join && others == 1 && offset == place && other.batch == move.from.batch &&
                          move.shift.stack_words == 0;
    const std::optional<uint64_t> joined = may_join ? join(site.number, other.site->number) : std::nullopt;
    if (!joined) return nullptr;
    site.number = *joined;
    replaced = other.site;
  }
  site.offset = place;
  site.shift = move.shift;
  return replaced;
}

}  // namespace

void move_entries_to_emulated_instructions(const ObjectCode& code, std::span<UprobeBatch> batches,
                                           const JoinSites& join) {
  SitesByOffset sites;
  std::vector<EntryMove> moves;
  std::vector<uint32_t> units;
  for (UprobeBatch& batch : batches) {
    for (ProgramSite& site : batch.sites) {
      sites.emplace(site.offset, BatchedSite{&batch, &site});
      const uint64_t entry = site.is_plain_entry ? code.elf().address_of(site.offset).value_or(0) : 0;
      const CodeUnit* unit = entry != 0 ? code.unit_at(entry) : nullptr;
      if (unit == nullptr) continue;
      const std::optional<EntryShift> shift =
          find_emulated_entry(code.elf(), entry, std::min(unit->end, unit->start + patch::kEntryReach),
                              batch.handler->registers_read());
      if (!shift || shift->stack_words > cookie::kStackWords.largest()) continue;
      moves.push_back({{&batch, &site}, entry, *shift});
      units.push_back(code.index_of(*unit));
    }
  }
  if (moves.empty()) return;

  const patch::CodeScan scan{code, units};
  std::set<const ProgramSite*> replaced;
  for (const EntryMove& move : moves) {
    if (!has_other_way_in(move, scan)) replaced.insert(make_move(move, sites, join));
  }
  for (UprobeBatch& batch : batches) {
    std::vector<ProgramSite> kept;
    for (const ProgramSite& site : batch.sites) {
      if (!replaced.contains(&site)) kept.push_back(site);
    }
    batch.sites = std::move(kept);
  }
}

}  // namespace sonde::bpf
