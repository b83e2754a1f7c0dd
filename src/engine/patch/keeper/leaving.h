// Takes the hooks out of one process, in two stages.
//
// Unhooking puts back every byte of code and every return address, while all threads stand. A thread may then
// be in the middle of a stub or a hook, which it is left to finish. Once none is, the agent is retired: it
// unmaps the arena, the plans and its tables. Only its own code and the thunks stay, for the next run.
#pragma once

#include "engine/patch/keeper/patched_code.h"
#include "engine/patch/keeper/thread_places.h"
#include "target/control/stopped_process.h"

namespace sonde::patch {

class Leaving {
 public:
  explicit Leaving(InjectedAgent agent);
  Leaving(const Leaving&) = delete;
  Leaving& operator=(const Leaving&) = delete;

  // Stops the process once, and goes as far as it can. Returns the stage that the agent is then in. The
  // error's code is ESRCH if the program has gone.
  Result<agent::Residence> advance();

 private:
  Result<agent::Residence> advance_while_stopped(std::span<const CodeMapping> mappings);
  Result<bool> is_running_hook(TracedThread& thread, std::span<const CodeMapping> mappings) const;
  Result<bool> run_out_of_hooks(std::span<const CodeMapping> mappings);
  Result<void> unhook(std::vector<ThreadPlaces>& threads) const;
  Result<void> remove_thunks(ThreadPlaces& places, uint64_t mapped_size) const;
  Result<bool> is_in_agent(ThreadPlaces& places) const;
  bool is_thunk(uint64_t address) const;
  bool is_agents(uint64_t spare_base) const;
  Result<bool> let_go_of(ThreadPlaces& places, uint64_t vdso) const;

  InjectedAgent agent_;
  StoppedProcess process_;
  std::optional<PatchedCode> code_;
  std::optional<Deadline> end_of_patience_for_hooks_;
  Deadline end_of_patience_for_handlers_;
};

}  // namespace sonde::patch
