#include "agent/exec.h"

#include <fcntl.h>
#include <linux/prctl.h>

#include <cerrno>

#include "agent/calls/thread.h"
#include "agent/system/connection.h"
#include "agent/system/sandbox.h"
#include "agent/system/text.h"

namespace sonde::agent {
namespace {

constexpr size_t kMaxVariables = 1 << 16;

// The kernel's limit for one variable.
constexpr size_t kLongestVariable = 1 << 17;

size_t length_of(const char* text) {
  size_t length = 0;
  while (text[length] != '\0') ++length;
  return length;
}

// The space is kept with the thread, because a vfork child's stack is small and its mappings outlive it.
char* scratch_of_size(size_t size) {
  Thread* thread = own_thread();
  if (thread == nullptr) return nullptr;
  GrowingMap& scratch = thread->exec_scratch;
  if (scratch.start() == nullptr)
    scratch.open({kPageSize, kExecScratchSize}, {}, address_of(thread) + kExecScratchOffset);
  return scratch.reach(size) ? scratch.start() : nullptr;
}

// If real and effective ids differ, the loader runs in secure mode and preloads nothing by its path.
bool may_preload(const char* path) {
  const long user = sys(SYS_getuid);
  const long group = sys(SYS_getgid);
  return user >= 0 && group >= 0 && user == sys(SYS_geteuid) && group == sys(SYS_getegid) &&
         File{sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC)};
}

// Returns the environment with the two variables of protocol.h added, or null if the agent cannot be passed
// on. The loader would print an error about an agent that it cannot open.
char** extend_environment(char* const* environment, int agent_file, const char* first) {
  constexpr size_t kOwnText = 256;  // The most that the agent adds to either variable.
  char path[32];
  TextBuffer{path, sizeof path}.add(kAgentPathPrefix).add_number(agent_file);
  if (!may_preload(path)) return nullptr;

  size_t count = 0;
  const char* own_preload = "";
  for (; environment != nullptr && environment[count] != nullptr; ++count) {
    if (const char* value = after_prefix(environment[count], kPreloadVariable)) own_preload = value;
    // Another sonde is launching this program, and a program cannot have two agents.
    if (count == kMaxVariables || after_prefix(environment[count], kAgentVariable) != nullptr) return nullptr;
  }
  const size_t pointers_size = (count + 3) * sizeof(char*);
  const size_t preload_size = smaller(length_of(own_preload) + kOwnText, kLongestVariable);
  const size_t agent_size = filters_text_size() + kOwnText;
  char* scratch = scratch_of_size(pointers_size + preload_size + agent_size);
  if (scratch == nullptr) return nullptr;

  TextBuffer preload{scratch + pointers_size, preload_size};
  preload.add(kPreloadVariable).add(first).add(":").add(own_preload).add(":").add(path);
  TextBuffer agent{scratch + pointers_size + preload_size, agent_size};
  agent.add(kAgentVariable).add(process.credentials.address, sizeof process.credentials.address);
  agent.add(process.credentials.token, sizeof process.credentials.token).add_number(agent_file);
  write_filters(agent);
  if (preload.full() || agent.full()) return nullptr;
  auto** extended = reinterpret_cast<char**>(scratch);
  for (size_t i = 0; i < count; ++i) extended[i] = environment[i];
  extended[count] = preload.text();
  extended[count + 1] = agent.text();
  extended[count + 2] = nullptr;
  return extended;
}

// Has sonde's keeper trace this thread through its exec, and inject an agent into the new program. Yama may
// let only ancestors trace, and the keeper is none, so sonde's children are given leave.
void ask_to_be_followed(const char* path, const File& program, int32_t ancestor) {
  if (ancestor != 0) sys(SYS_prctl, PR_SET_PTRACER, ancestor);
  Reply reply{};
  File none;
  if (Connection sonde; !sonde.ask(Ask::follow, own_tid(), path, program, reply, none))
    count_loss(sonde.failure());
}

}  // namespace

void exec_with_agent(int directory, const char* path, char* const* arguments, char* const* environment,
                     int flags) {
  if (process.header().stopped || is_leaving() || is_outside_scope()) return;
  if (!is_readable(environment)) return;
  const bool by_descriptor = (flags & AT_EMPTY_PATH) != 0 && path != nullptr && *path == '\0';
  File program{by_descriptor ? sys(SYS_fcntl, directory, F_DUPFD_CLOEXEC, 0)
                             : sys(SYS_openat, directory, path, O_PATH | O_CLOEXEC)};
  if (program.get() == -EMFILE) count_loss(AgentLoss::unreachable);
  if (program.get() == kForbidden) count_loss(AgentLoss::sandboxed);
  if (!program) return;  // Most often a step in a search of PATH.

  // Waiting for sonde is no part of the program's time.
  note_process_end();
  Reply reply{};
  File agent;
  if (Connection sonde; !sonde.ask(Ask::exec, 0, path, program, reply, agent)) count_loss(sonde.failure());
  if (reply.must_follow) ask_to_be_followed(path, program, reply.pid);
  program.reset(-1);
  if (!agent) return;
  reply.text[sizeof reply.text - 1] = '\0';
  char** extended = extend_environment(environment, agent.get(), reply.text);
  if (extended == nullptr || sys(SYS_fcntl, agent.get(), F_SETFD, 0) != 0)
    return count_loss(is_sandboxed() ? AgentLoss::sandboxed : AgentLoss::unreachable);
  const long failure = directory == AT_FDCWD && flags == 0
                           ? sys(SYS_execve, path, arguments, extended)
                           : sys(SYS_execveat, directory, path, arguments, extended, flags);
  if (failure == -E2BIG) count_loss(AgentLoss::unreachable);
  if (failure == kForbidden) count_loss(AgentLoss::sandboxed);
}

}  // namespace sonde::agent
