// Which functions of an object the agent watches for its own ends, whether or not they are selected.
//
// A preloaded agent needs some functions of glibc and of the C++ library, which are known by their sonames.
// An injected agent also meets musl and static programs. A static program may have no names at all, so what
// the kernel does for it is watched at the system call instructions instead (watched_instructions.h). And an
// injected agent must see every unwinder at work (agent/calls/unwinding.h).
#pragma once

#include <map>

#include "agent/shared/arena.h"
#include "agent/shared/plan.h"
#include "engine/patch/plan/watched_instructions.h"
#include "symbols/code/object_code.h"

namespace sonde::patch {

struct Services {
  std::map<uint32_t, agent::Service> by_unit;
  bool is_system_library = false;  // Its system calls and switches of stack are all in functions named here.
  bool is_static_program = false;
  // It has handlers for exceptions, and no unwinder that can be watched. So no return may be redirected.
  bool has_unknown_unwinder = false;
};

Services find_services(const ObjectCode& code, bool is_executable, agent::Mode mode, bool is_injected);

std::vector<WatchedInstruction> find_ends_of_backtraces(const ObjectCode& code, const Services& services);

// Whether the object's calls of dl_iterate_phdr could be the only sign of an unwinder at work.
bool may_hold_unwinder(const ObjectCode& code);

// For an object without names: the function in which libgcc's unwinder looks up an address, or null.
const CodeUnit* find_unnamed_table_lookup(const ObjectCode& code);

}  // namespace sonde::patch
