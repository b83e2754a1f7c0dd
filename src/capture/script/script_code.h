// What a script's processes have mapped, so that it can turn their addresses into names.
//
// Beside the kernel's probes, perf's records tell of each mapping. An ordinary user may be refused those, so
// hooked processes tell of their objects themselves, as they ask for plans.
#pragma once

#include "capture/calls/address_book.h"
#include "capture/calls/stack_follower.h"
#include "engine/patch/patch_engine.h"
#include "script/run/services.h"

namespace sonde {

class ScriptCode final : public script::ProcessCode {
 public:
  explicit ScriptCode(RunningKernel& kernel);

  void set_target(pid_t target) { target_ = target; }

  // For the kernel's probes, whose logs are in `ring` if they have any.
  Result<void> follow(const Scope& scope, pid_t command, ir::RecordSource* ring);
  void catch_up(int64_t time_ns) { follower_.catch_up(static_cast<uint64_t>(time_ns)); }

  // For hooks. Returns the load's number, by which later logs say what their process has.
  uint32_t add_load(const patch::ObjectLoad& load);

  std::vector<uint64_t> stack_in(const script::Invocation& event) override;
  CodePlace place_of(const script::Invocation& invocation, uint64_t address) override;
  Binaries& binaries() override { return follower_.binaries(); }

  Losses losses() const;

 private:
  // A process's code is a chain of these, the latest first. A forked child shares its parent's chain so far.
  struct LoadedSegment {
    AddressSpace::Area area;
    uint32_t previous;  // Segments are numbered from one.
  };

  void keep_mapping(Bytes bytes);
  CodePlace place_in_event(const script::Invocation& event, uint64_t address);

  StackFollower follower_;
  ir::RecordSource* ring_ = nullptr;
  pid_t target_ = 0;
  std::deque<LoadedSegment> segments_;
  std::map<const patch::CachedPlan*, uint32_t> binaries_by_plan_;
  AddressBook book_;
};

}  // namespace sonde
