#include "agent/exec.h"

#include <fcntl.h>

#include <cerrno>

#include "agent/connection.h"
#include "agent/text.h"
#include "agent/thread.h"

namespace sonde::agent {
namespace {

constexpr size_t kMaxVariables = 1 << 16;

// Kept with the thread, because a vfork child's stack is small and its mappings outlive it.
struct Scratch {
  char* environment[kMaxVariables + 3];
  char preload[1 << 17];
  char agent[128];
  char path[64];
};

Scratch* own_scratch() {
  Thread* thread = own_thread();
  if (thread == nullptr) return nullptr;
  if (thread->exec_scratch == nullptr) thread->exec_scratch = map_private(sizeof(Scratch));
  return reinterpret_cast<Scratch*>(thread->exec_scratch);
}

// The environment of protocol.h, or null where the loader would fail to open the agent, and say so.
char** extend_environment(char* const* environment, int agent_file, const char* first) {
  // With mixed ids the loader runs in secure mode, and preloads nothing by its path.
  if (sys(SYS_getuid) != sys(SYS_geteuid) || sys(SYS_getgid) != sys(SYS_getegid)) return nullptr;
  Scratch* scratch = own_scratch();
  if (scratch == nullptr) return nullptr;
  TextBuffer{scratch->path, sizeof scratch->path}.add(kAgentPathPrefix).add_number(agent_file);
  if (!File{sys(SYS_open, scratch->path, O_RDONLY | O_CLOEXEC)}) return nullptr;

  size_t count = 0;
  const char* own_preload = "";
  for (; environment != nullptr && environment[count] != nullptr; ++count) {
    if (count == kMaxVariables) return nullptr;
    scratch->environment[count] = environment[count];
    if (const char* value = after_prefix(environment[count], kPreloadVariable)) own_preload = value;
    // Another sonde is launching this program, and two agents cannot share one.
    if (after_prefix(environment[count], kAgentVariable) != nullptr) return nullptr;
  }
  TextBuffer preload{scratch->preload, sizeof scratch->preload};
  preload.add(kPreloadVariable).add(first).add(":").add(own_preload).add(":").add(scratch->path);
  if (preload.full()) return nullptr;
  TextBuffer agent{scratch->agent, sizeof scratch->agent};
  agent.add(kAgentVariable).add(process.credentials.address, sizeof process.credentials.address);
  agent.add(process.credentials.token, sizeof process.credentials.token).add_number(agent_file);
  scratch->environment[count] = preload.text();
  scratch->environment[count + 1] = agent.text();
  scratch->environment[count + 2] = nullptr;
  return scratch->environment;
}

}  // namespace

void exec_with_agent(int directory, const char* path, char* const* arguments, char* const* environment,
                     int flags) {
  if (process.header().stopped) return;
  if (process.sandboxed) return count_loss(AgentLoss::sandboxed);
  if (!is_readable(environment)) return;
  const bool by_descriptor = (flags & AT_EMPTY_PATH) != 0 && path != nullptr && *path == '\0';
  File program{by_descriptor ? sys(SYS_fcntl, directory, F_DUPFD_CLOEXEC, 0)
                             : sys(SYS_openat, directory, path, O_PATH | O_CLOEXEC)};
  if (program.get() == -EMFILE) count_loss(AgentLoss::unreachable);
  if (!program) return;  // Most often a step in a search of PATH.

  // Waiting for sonde is no part of the program's time.
  note_process_end();
  Reply reply{};
  File agent;
  if (!Connection{}.ask(Ask::exec, 0, path, program, reply, agent)) count_loss(AgentLoss::unreachable);
  program.reset(-1);
  if (!agent) return;
  reply.text[sizeof reply.text - 1] = '\0';
  char** extended = extend_environment(environment, agent.get(), reply.text);
  if (extended == nullptr) return count_loss(AgentLoss::unreachable);
  sys(SYS_fcntl, agent.get(), F_SETFD, 0);
  const long failure = directory == AT_FDCWD && flags == 0
                           ? sys(SYS_execve, path, arguments, extended)
                           : sys(SYS_execveat, directory, path, arguments, extended, flags);
  if (failure == -E2BIG) count_loss(AgentLoss::unreachable);
}

}  // namespace sonde::agent
