// The patches of a process's plans, which the keeper applies and undoes while all its threads stand.
//
// They are read from the process itself, since each fork may have loaded libraries of its own. Nothing that
// is read there is trusted further than to be written back to that same process.
#pragma once

#include "engine/patch/keeper/injected_agent.h"

namespace sonde::patch {

class PatchedCode {
 public:
  // The agent must outlive it. Reading takes a while, so do it before the process is stopped.
  static Result<PatchedCode> read(const InjectedAgent& agent);
  // Whether the agent still has the plans that were read.
  bool is_current() const;
  // Sets aside the objects that are not among these. A later call may bring them back.
  void keep_only(std::span<const LinkedObject> loaded);

  // The first write to a page of a file makes the kernel copy it, which is most of the time that patching
  // takes. This has that done for more pages, until the deadline.
  Result<void> copy_pages(Deadline deadline);
  bool are_pages_copied() const { return clusters_copied_ >= clusters().size(); }
  // Undoes itself unless all of the code is as it was planned.
  Result<void> apply() const;
  // Leaves alone whatever has been unloaded, and any breakpoint that has been put on top of a patch.
  Result<void> undo() const;

  bool has_go() const;
  // Whether a thread here is resuming a goroutine, and is past the patch that would have moved that to its
  // stub.
  bool is_resuming_goroutine(uint64_t pc) const;

  bool is_in_stub(uint64_t address) const;
  // These return where a thread that is about to run the instruction at `pc` must go on instead, or else
  // `pc`.
  uint64_t into_stub(uint64_t pc) const;
  uint64_t out_of_stub(uint64_t pc) const;
  // Likewise for a thread just past a system call, which the kernel may make it repeat. They return `pc`
  // unless the instruction before it is a system call that has moved.
  uint64_t into_stub_after_call(uint64_t pc) const;
  uint64_t out_of_stub_after_call(uint64_t pc) const;

 private:
  struct Object {
    agent::HookedObject entry;
    uint32_t stubs_size;
    agent::AddressRange go_resumption;
    std::vector<agent::Patch> patches;  // With their final addresses and bytes.
    std::vector<agent::MovedInstruction> moved;
  };
  // Patches that lie close together, and so are read and written as one.
  using Cluster = std::span<const agent::Patch>;
  struct Move {
    uint64_t original;
    uint64_t copy;
    bool begins_window;
  };

  explicit PatchedCode(const InjectedAgent& agent) : agent_(&agent) {}
  Result<std::vector<agent::HookedObject>> read_entries() const;
  std::vector<Cluster> clusters() const;
  Result<std::vector<uint8_t>> read_code(Cluster cluster) const;
  Result<void> apply(Cluster cluster) const;
  std::optional<Move> move_from(uint64_t original) const;
  std::optional<Move> move_to(uint64_t copy) const;
  bool is_system_call(const std::optional<Move>& move) const;

  const InjectedAgent* agent_;
  std::vector<agent::HookedObject> entries_;
  std::vector<Object> objects_;
  std::vector<Object> unloaded_;
  size_t clusters_copied_ = 0;
};

}  // namespace sonde::patch
