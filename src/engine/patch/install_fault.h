// Why an agent could not put hooks in place, in the user's terms.
#pragma once

#include <string_view>

#include "agent/shared/protocol.h"

namespace sonde::patch {

inline std::string_view describe_install_fault(agent::InstallFault fault) {
  using agent::InstallFault;
  switch (fault) {
    case InstallFault::changed:
      return "its code in memory differs from its file, as under a debugger or another tracer's probe";
    case InstallFault::no_memory:
      return "the process could not map memory for the hooks; raise its memory limits";
    case InstallFault::no_room: return "there is no address space for hooks within 2 GiB of it";
    case InstallFault::protected_code: return "a security policy forbids the process to change its code";
    case InstallFault::shadow_stack:
      return "the process has a hardware shadow stack; unset glibc.cpu.hwcaps=SHSTK in GLIBC_TUNABLES";
    case InstallFault::unanswered: return "sonde was stopped, or blocked on its output, as it started";
    case InstallFault::sandboxed: return "its seccomp filter forbids the system calls that hooks need";
    case InstallFault::unreachable: return "it could not reach sonde; it may be out of file descriptors";
  }
  return "its hooks could not be installed";
}

}  // namespace sonde::patch
