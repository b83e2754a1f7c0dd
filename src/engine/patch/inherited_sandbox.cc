#include "engine/patch/inherited_sandbox.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "agent/shared/protocol.h"
#include "target/process.h"

namespace sonde::patch {
namespace {

// A call whose other arguments are zero, and which has no effect.
struct TrialCall {
  long number;
  long first;
};

// The agent's calls, less those that sonde or the loader has to make anyway.
constexpr std::array kTrialCalls = {
    TrialCall{SYS_madvise, 0},   TrialCall{SYS_mremap, 0},        TrialCall{SYS_munlock, 0},
    TrialCall{SYS_getpid, 0},    TrialCall{SYS_gettid, 0},        TrialCall{SYS_tgkill, 0},
    TrialCall{SYS_getuid, 0},    TrialCall{SYS_geteuid, 0},       TrialCall{SYS_getgid, 0},
    TrialCall{SYS_getegid, 0},   TrialCall{SYS_getcpu, 0},        TrialCall{SYS_prctl, PR_GET_NAME},
    TrialCall{SYS_nanosleep, 0}, TrialCall{SYS_clock_gettime, 0}, TrialCall{SYS_process_vm_readv, 0},
    TrialCall{SYS_connect, -1},  TrialCall{SYS_setsockopt, -1},   TrialCall{SYS_execveat, -1},
    TrialCall{SYS_prlimit64, 0}};

bool is_any_fatal(std::span<const TrialCall> calls) {
  const pid_t pid = ::fork();
  if (pid == 0) {
    const rlimit no_core{};
    ::setrlimit(RLIMIT_CORE, &no_core);
    for (const TrialCall& call : calls) ::syscall(call.number, call.first, 0L, 0L, 0L, 0L, 0L);
    ::_exit(0);
  }
  int status = 0;
  while (pid > 0 && ::waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFSIGNALED(status);
}

}  // namespace

std::vector<sock_filter> describe_inherited_sandbox() {
  if (values_of("/proc/self/status", "Seccomp:") != std::vector<std::string>{"2"} ||
      !is_any_fatal(kTrialCalls))
    return {};
  std::vector<sock_filter> filter{{}, BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const TrialCall& call : kTrialCalls) {
    if (!is_any_fatal({&call, 1})) continue;
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(call.number), 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  filter.front().k = static_cast<uint32_t>(filter.size() - 1);
  return filter;
}

std::string filters_as_text(std::span<const sock_filter> filters) {
  std::string text;
  for (const std::byte byte : std::as_bytes(filters)) {
    text += agent::filter_letter(std::to_integer<int>(byte) >> 4);
    text += agent::filter_letter(std::to_integer<int>(byte) & 15);
  }
  return text;
}

}  // namespace sonde::patch
