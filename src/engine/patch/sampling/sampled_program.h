// One hooked program and its forks, as the sampler sees them through their arena.
#pragma once

#include <map>

#include "engine/patch/arena.h"
#include "engine/patch/sampling/sampled_object.h"
#include "engine/patch/sampling/samples.h"

namespace sonde::patch {

// The objects of a run, each read when a sample first falls in it.
class SampledObjects {
 public:
  SampledObject* of_plan(const CachedPlan& plan);
  SampledObject* vdso();

 private:
  std::map<const CachedPlan*, std::unique_ptr<SampledObject>> by_plan_;
  std::optional<std::unique_ptr<SampledObject>> vdso_;
};

// The target can write to the arena, so nothing that is read there is trusted.
class SampledProgram {
 public:
  // The arena must outlive it.
  SampledProgram(const Arena& arena, Mapping mapping, SampledObjects& objects)
      : arena_(arena), mapping_(std::move(mapping)), objects_(objects) {}

  const Arena& arena() const { return arena_; }
  const agent::ArenaHeader& header() const { return in_arena<agent::ArenaHeader>(0); }
  uint32_t record_count() const { return std::min(header().records_used, agent::kMaxThreadRecords); }
  // Returns zero for a record that has no offset yet, which record() then shows as not in use.
  uint32_t record_offset(uint32_t index) const {
    const uint32_t offset = annex().records[index];
    return agent::is_record_offset(offset, arena_.size()) ? offset : 0;
  }
  const agent::ThreadRecord& record(uint32_t index) const {
    static constexpr agent::ThreadRecord kUnborn{};
    const uint32_t offset = record_offset(index);
    return offset != 0 ? in_arena<agent::ThreadRecord>(offset) : kUnborn;
  }

  // The timed call that the record's thread was in at that time. Zero if it had not yet throttled.
  uint32_t node_at(uint32_t record, uint64_t ticks) const;

  struct Code {
    SampledObject* object = nullptr;  // Null for an address that is in none.
    uint64_t base = 0;
    uint32_t first_function = 0;
    std::optional<uint64_t> stub_offset;  // Set for an address among the object's stubs.
  };
  Code code_at(pid_t pid, uint64_t address);

  bool is_in_agent(uint64_t address) const {
    return address >= header().agent && address < header().agent_end;
  }
  // The real return address, if this one is a thunk's.
  std::optional<uint64_t> behind_thunk(uint64_t address) const;

  Samples& samples() { return samples_; }

 private:
  // An object's segments or its stubs.
  struct Region {
    uint64_t end;
    uint64_t base;
    Arena::Admitted plan;
    bool is_stubs;
  };
  using Regions = std::map<uint64_t, Region>;

  template <typename T>
  const T& in_arena(size_t offset) const {
    return *reinterpret_cast<const T*>(mapping_.bytes().data() + offset);
  }
  const agent::ArenaAnnex& annex() const {
    return in_arena<agent::ArenaAnnex>(agent::annex_offset(arena_.size()));
  }
  void read_new_objects();
  static void add_region(Regions& regions, uint64_t start, const Region& region);

  const Arena& arena_;
  Mapping mapping_;
  SampledObjects& objects_;
  uint32_t objects_read_ = 0;
  // Two forks may load different objects at one address, so a process's own loads come first.
  std::map<pid_t, Regions> by_process_;
  Regions latest_;
  Samples samples_;
};

}  // namespace sonde::patch
