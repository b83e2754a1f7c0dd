#include "engine/patch/sampling/sampled_program.h"

#include <algorithm>
#include <atomic>

#include "symbols/binaries.h"

namespace sonde::patch {

SampledObject* SampledObjects::of_plan(const CachedPlan& plan) {
  const auto [place, is_new] = by_plan_.try_emplace(&plan);
  if (is_new) place->second = SampledObject::of_plan(plan);
  return place->second.get();
}

SampledObject* SampledObjects::vdso() {
  if (!vdso_) vdso_ = SampledObject::of_file(own_vdso());
  return vdso_->get();
}

uint32_t SampledProgram::node_at(uint32_t index, uint64_t ticks) const {
  const agent::ThreadRecord& thread = record(index);
  const uint32_t number = thread.log - 1;
  if (number >= agent::kMaxLogs) return 0;
  // `current` is read before `logged`, so that an interval which ends meanwhile is found in the log.
  const uint32_t current = thread.current;
  std::atomic_thread_fence(std::memory_order_acquire);
  const uint32_t logged = thread.logged;
  std::atomic_thread_fence(std::memory_order_acquire);
  const uint32_t length = agent::log_length(number);
  const auto interval = [&](uint32_t age) -> const agent::Interval& {
    return annex().logs[agent::log_start(number) + (logged - 1 - age) % length];
  };
  // The thread may be overwriting the oldest quarter. Where the log no longer reaches back far enough, the
  // oldest call that it has is the nearest.
  uint32_t later = 0;
  for (uint32_t limit = std::min(logged, length - length / 4); later < limit;) {
    const uint32_t middle = later + (limit - later) / 2;
    if (interval(middle).end >= ticks) {
      later = middle + 1;
    } else {
      limit = middle;
    }
  }
  return later == 0 ? current : static_cast<uint32_t>(interval(later - 1).node);
}

void SampledProgram::add_region(Regions& regions, uint64_t start, const Region& region) {
  if (region.end <= start) return;
  auto first = regions.lower_bound(start);
  if (first != regions.begin() && std::prev(first)->second.end > start) --first;
  regions.erase(first, regions.lower_bound(region.end));
  regions.emplace(start, region);
}

void SampledProgram::read_new_objects() {
  constexpr size_t kMostProcesses = 4096;
  const uint32_t loaded = header().objects_loaded;
  if (loaded - objects_read_ > agent::ArenaAnnex::kObjects)
    objects_read_ = loaded - agent::ArenaAnnex::kObjects;
  for (; objects_read_ != loaded; ++objects_read_) {
    const agent::LoadedObject object = annex().objects[objects_read_ % agent::ArenaAnnex::kObjects];
    // The latest may not be written yet.
    if (object.plan == 0 && objects_read_ + 1 == loaded) return;
    if (object.plan - 1 >= arena_.plans().size()) continue;
    const Arena::Admitted& plan = arena_.plans()[object.plan - 1];
    const agent::AddressRange image = plan.plan->header.image;
    if (by_process_.size() > kMostProcesses) by_process_.clear();
    for (Regions* regions : {&by_process_[object.pid], &latest_}) {
      add_region(*regions, object.base + image.start, {object.base + image.end, object.base, plan, false});
      add_region(*regions, object.stubs,
                 {object.stubs + plan.plan->header.resident_size, object.base, plan, true});
    }
  }
}

SampledProgram::Code SampledProgram::code_at(pid_t pid, uint64_t address) {
  constexpr uint64_t kVdsoSize = 8 << 10;
  read_new_objects();
  const auto own = by_process_.find(pid);
  for (const Regions* regions : {own != by_process_.end() ? &own->second : &latest_, &latest_}) {
    const auto after = regions->upper_bound(address);
    if (after == regions->begin() || address >= std::prev(after)->second.end) continue;
    const auto& [start, region] = *std::prev(after);
    return {objects_.of_plan(*region.plan.plan), region.base, region.plan.first_function,
            region.is_stubs ? std::optional{address - start} : std::nullopt};
  }
  const uint64_t vdso = header().vdso;
  return address - vdso < kVdsoSize ? Code{objects_.vdso(), vdso} : Code{};
}

std::optional<uint64_t> SampledProgram::behind_thunk(uint64_t address) const {
  const uint64_t number = (address - header().thunks) / agent::kThunkSize;
  return number < agent::kMaxThunks ? std::optional{annex().return_addresses[number]} : std::nullopt;
}

}  // namespace sonde::patch
