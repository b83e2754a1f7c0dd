// What the keeper and an injected agent share, in the target's own memory.
//
// An agent is preloaded where glibc's loader can do that. Into a running process, or a static or musl
// program, it is *injected*: the keeper (engine/patch/keeper/) copies it in by ptrace, and has a borrowed
// thread carry out one Order at a time. The loader knows nothing of such an agent, so it has no thread-local
// storage. Each thread's spare base register points at its state instead.
#pragma once

#include <cstdint>

#include "agent/shared/plan.h"
#include "agent/shared/protocol.h"

namespace sonde::agent {

enum class Order : uint32_t {
  start,             // Joins the run.
  map_plan,          // Maps the plan of `objects[0]`.
  complete_plan,     // Makes its stubs ready. The keeper applies its patches, once all threads stand.
  forget_unloaded,   // Drops the plans of objects that the loader no longer lists.
  raise_semaphores,  // Switches on the hooked markers, now that the code is patched.
  release_calls,     // Stops recording, and puts back the return addresses of the calls in progress.
  retire,            // Unmaps all but the agent itself and its thunks. No thread may be in a hook.
};

enum class Residence : uint32_t {
  retired,   // The agent is inert, and the next run may load itself over it.
  in_use,    // The program's code may be patched.
  unhooked,  // The code is as it was, but a thread may still be in a stub.
};

struct ObjectPlace {
  uint64_t base;
  uint64_t dynamic;  // The address of its dynamic section, or zero if it has none.
  uint64_t inside;   // An address at which its file is mapped. Zero for the executable.
};

// An entry of the agent's table of loaded objects.
struct HookedObject {
  uint64_t dynamic;
  uint64_t base;
  uint64_t link_map;
  uint64_t plan;  // Zero if it has none.
  uint64_t plan_size;
  AddressRange image;
  bool in_use;
  bool seen;
  bool has_raised_semaphores;
};

// Thunks outlive a run, since a copy of a return address may be anywhere.
struct ThunkAreaState {
  uint32_t is_open;
  uint32_t is_vacated;
  uint32_t blocks_begun;
  uint32_t blocks_mapped;
};

struct Control {
  // Written by the keeper.
  int32_t keeper;       // Its process id.
  uint32_t is_patched;  // A child that was forked before its parent was patched has an agent and no hooks.
  Order order;
  Credentials credentials;
  uint64_t proof;
  uint64_t filters;  // The address of the process's seccomp filters, as protocol.h spells them.
  uint64_t vdso;
  uint64_t debug_slot;  // Where the executable's DT_DEBUG entry keeps its value, or zero if it is static.
  // For a program that is yet to start: its first instruction, and the executable and any loader.
  uint64_t program_entry;
  uint32_t object_count;
  ObjectPlace objects[2];
  // Written by the agent.
  uint32_t is_done;  // Set last, once the order is carried out.
  uint32_t has_failed;
  InstallFault fault;
  AddressRange mapped_stubs;  // The part of the latest plan that completing it will write to.
  uint32_t has_semaphores;    // Some plan needs Order::raise_semaphores.
  // How many threads are patching code or redirecting return addresses. The keeper waits for them.
  uint32_t delicate_steps;
  uint64_t hooked_objects;  // The address of that table.
  uint64_t hooked_object_count;
  // Written by both.
  Residence residence;
  ThunkAreaState thunks;
};

}  // namespace sonde::agent
