// Puts an agent and its hooks into one running process.
//
// The work is done in short turns, between which the process runs: a borrowed thread starts the agent and
// maps the plan of each object, and then the code is patched. A thread that is then within the bytes of a
// patch, or will return there from a signal handler, goes on in the stub.
#pragma once

#include <set>

#include "engine/patch/keeper/patched_code.h"
#include "engine/patch/keeper/thread_places.h"
#include "target/control/stopped_process.h"

namespace sonde::patch {

class Joining {
 public:
  // The references must outlive it.
  Joining(const AgentImage& image, const RunIdentity& run, pid_t pid)
      : image_(image), run_(run), pid_(pid), sandbox_(pid), process_(pid) {}

  // Fails, saying why, if the process cannot be joined. It does not disturb the process.
  Result<void> examine();
  // sonde must be ready to serve the agent. After a failure the process has no hooks, but may have an agent.
  // If there are `only_threads`, the calls of the others are not recorded.
  Result<void> hook(const std::set<pid_t>& only_threads);

  // Zero until an agent has been started.
  uint64_t agent_base() const { return agent_ ? agent_->base() : 0; }

 private:
  Result<uint64_t> find_retired_agent() const;
  Result<void> start_agent();
  Result<void> begin_turn();
  Result<void> start_loaded(const InjectedAgent& agent);
  Result<TracedThread*> borrow_thread();
  Result<void> prepare(const LinkedObject& object);
  Result<void> prepare_new_objects();
  bool is_prepared(const LinkedObject& object) const;
  Result<bool> try_to_patch(PatchedCode& code, const std::set<pid_t>& only_threads);
  Result<bool> is_ready(ThreadPlaces& places, const PatchedCode& code);

  const AgentImage& image_;
  const RunIdentity& run_;
  pid_t pid_;
  SandboxCopy sandbox_;
  StoppedProcess process_;
  Deadline end_of_turn_;
  StartedProgram program_;
  std::optional<InjectedAgent> agent_;
  std::vector<LinkedObject> loaded_;  // As of this turn. It is empty if a library is being unloaded.
  std::vector<LinkedObject> prepared_;
};

// Injects an agent into a program that stands at its first instruction. Returns where the agent lies.
Result<uint64_t> inject_into_new_program(const AgentImage& image, const RunIdentity& run, pid_t pid,
                                         TracedThread& thread);

}  // namespace sonde::patch
