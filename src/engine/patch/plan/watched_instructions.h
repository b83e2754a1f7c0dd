// Finds the single instructions that the agent must know of, in code that may have no name to know it by.
//
// The C library's ways of installing a seccomp filter or switching stacks are functions, which are hooked by
// name. Other code does the same with a few instructions of its own: sandboxes make their system calls
// inline, and every coroutine library has its own switch.
#pragma once

#include <array>
#include <vector>

#include "agent/shared/arena.h"
#include "agent/shared/plan.h"
#include "engine/patch/plan/go_code.h"
#include "symbols/code/object_code.h"

namespace sonde::patch {

struct WatchedInstruction {
  uint64_t address;
  uint32_t unit;
  agent::Service service;
};

// The system calls that are watched in a static program, whose C library may have no names, and in Go's code.
constexpr std::array<long, 12> kStaticSystemCalls = {
    SYS_execve,  SYS_execveat, SYS_exit_group, port::kForkCall, SYS_clone,  SYS_clone3,
    SYS_unshare, SYS_setns,    SYS_prctl,      SYS_seccomp,     SYS_ptrace, SYS_sigaltstack};

// Those that Service::for_handlers precedes, in any object.
constexpr std::array<long, 14> kCallsForHandlers = {
    SYS_mmap,        SYS_mprotect,     SYS_munmap, SYS_brk,           SYS_mremap,
    SYS_madvise,     SYS_shmat,        SYS_shmdt,  SYS_pkey_mprotect, SYS_process_madvise,
    port::kForkCall, port::kVforkCall, SYS_clone,  SYS_clone3};

// Whether the service runs just before its instruction, which is then a system call.
constexpr bool precedes_system_call(agent::Service service) {
  using enum agent::Service;
  return service == before_system_call || service == before_static_system_call ||
         service == before_32_bit_system_call || service == for_handlers;
}

// In order of address. Stack switches are watched only in a mode that keeps frames.
std::vector<WatchedInstruction> find_watched_instructions(const ObjectCode& code, agent::Mode mode,
                                                          bool is_static_program, const GoCode& go);

// The instructions that may make one of kCallsForHandlers, in order of address.
std::vector<WatchedInstruction> find_calls_for_handlers(const ObjectCode& code);

}  // namespace sonde::patch
