// The keeper's handle on an agent in another process: it copies the agent in, and gives it orders.
//
// No function of the target's is called, so no lock of its can be in the way, and it needs no C library. A
// borrowed thread maps the memory, by a system call instruction in the vDSO, and the keeper writes the agent
// there as a loader would.
//
//   the agent's stack | its headers, code and constants | its data | the thunks
#pragma once

#include "agent/shared/injection.h"
#include "engine/patch/keeper/sandbox_copy.h"
#include "symbols/elf/elf_file.h"
#include "target/code/link_map.h"

namespace sonde::patch {

// The agent's file, and the places in it that the keeper needs.
struct AgentImage {
  static Result<AgentImage> read(const Fd& file);

  ElfFile elf;
  uint64_t control = 0;
  uint64_t obey = 0;
  uint64_t start_program = 0;
  uint64_t stateless = 0;
  uint64_t outside_scope = 0;
  uint64_t finish_transfer = 0;
  uint64_t after_system_call = 0;
  uint64_t take_thunk = 0;
  uint64_t jump_to_thunk = 0;
  uint64_t skip_thunk = 0;
  uint64_t skip_thunk_end = 0;
  uint64_t thunk_template = 0;
  uint64_t thunks = 0;
};

// What every agent of a run is given.
struct RunIdentity {
  agent::Credentials credentials;
  uint64_t proof;
};

class InjectedAgent {
 public:
  // Returns the mappings of the first pages of agents of any build. One is executable while its agent is in
  // use.
  static std::vector<CodeMapping> find_all(std::span<const CodeMapping> mappings);
  // Fails unless an agent of this build lies at `base`.
  static Result<InjectedAgent> at(const AgentImage& image, pid_t pid, uint64_t base);

  // Copies the agent into new memory, or over the retired one at `reused`. It has yet to be started.
  static Result<InjectedAgent> load(const AgentImage& image, pid_t pid, TracedThread& thread,
                                    const StartedProgram& program, const SandboxCopy& sandbox,
                                    uint64_t reused);
  // Takes away an agent that has never run.
  void unload(TracedThread& thread, const StartedProgram& program, const SandboxCopy& sandbox) const;

  // These two start it. The first does so at once. The second is for a program that stands at its first
  // instruction, whose thread then hooks it and goes on by itself.
  Result<void> start(TracedThread& thread, const RunIdentity& run, const StartedProgram& program,
                     const SandboxCopy& sandbox) const;
  Result<void> start_with_program(TracedThread& thread, const RunIdentity& run, const StartedProgram& program,
                                  const SandboxCopy& sandbox) const;

  // Returns where the stubs are.
  Result<agent::AddressRange> map_plan(TracedThread& thread, const LinkedObject& object) const;
  Result<void> carry_out(TracedThread& thread, agent::Order order) const;

  Result<agent::Control> control() const { return memory_.read<agent::Control>(base_ + image_->control); }
  Result<void> mark_as_patched() const;
  Result<void> set_residence(agent::Residence residence) const;

  pid_t pid() const { return pid_; }
  uint64_t base() const { return base_; }
  const AgentImage& image() const { return *image_; }
  const RemoteMemory& memory() const { return memory_; }
  // Whether the address is in the agent's own code or data. The thunks come after those.
  bool contains(uint64_t address) const { return address - base_ < image_->thunks; }
  TransferFinisher finisher() const {
    return {base_ + image_->finish_transfer, base_, base_ + image_->thunks};
  }

 private:
  InjectedAgent(const AgentImage& image, pid_t pid, RemoteMemory memory, uint64_t base)
      : image_(&image), pid_(pid), memory_(std::move(memory)), base_(base) {}

  Result<void> copy_image(bool is_reused) const;
  Result<agent::Control> first_control(const RunIdentity& run, const StartedProgram& program,
                                       const SandboxCopy& sandbox) const;

  const AgentImage* image_;
  pid_t pid_;
  RemoteMemory memory_;
  uint64_t base_;
};

}  // namespace sonde::patch
