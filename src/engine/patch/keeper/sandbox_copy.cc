#include "engine/patch/keeper/sandbox_copy.h"

#include <linux/capability.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include <algorithm>

#include "agent/shared/protocol.h"
#include "agent/shared/seccomp_filter.h"
#include "base/text.h"
#include "engine/patch/inherited_sandbox.h"
#include "kernel/rights.h"
#include "target/namespaces.h"
#include "target/process.h"

namespace sonde::patch {
namespace {

bool is_in_own_container(pid_t pid) {
  return shares_namespace(pid, "pid") && shares_namespace(pid, "mnt") &&
         read_setting(proc_folder(pid) + "/cgroup") == read_setting("/proc/self/cgroup");
}

}  // namespace

SandboxCopy::Status SandboxCopy::status_of(pid_t tid) const {
  const std::string status =
      read_setting(fmt::format("{}/task/{}/status", proc_folder(pid_), task_of(pid_, tid).in_proc))
          .value_or("");
  return {number_in(status, "Seccomp:"), number_in(status, "Seccomp_filters:")};
}

Result<bool> SandboxCopy::must_read(pid_t tid) {
  const Status status = status_of(tid);
  if (status.mode == SECCOMP_MODE_DISABLED) return false;
  if (status.mode == SECCOMP_MODE_STRICT) return error("it is in seccomp's strict mode");
  most_filters_ = std::max(most_filters_, status.filters);
  static const uint64_t own = number_in(read_setting("/proc/self/status").value_or(""), "Seccomp_filters:");
  // A process of sonde's own container, with as many filters, has the container's.
  if (status.filters == own && is_in_own_container(pid_)) {
    static const std::vector<sock_filter> inherited = describe_inherited_sandbox();
    if (!inherited.empty()) add_filter({inherited.begin() + 1, inherited.end()});
    return false;
  }
  if (own != 0) return error("it has a seccomp filter, which sonde cannot read while it is under one itself");
  if (!has_capability(CAP_SYS_ADMIN))
    return Error{"it has a seccomp filter, and only root can read that to see whether hooks are safe", EPERM};
  return true;
}

void SandboxCopy::add_filter(std::vector<sock_filter> filter) {
  const auto is_same = [&](const std::vector<sock_filter>& known) {
    return std::ranges::equal(std::as_bytes(std::span{known}), std::as_bytes(std::span{filter}));
  };
  if (std::ranges::none_of(filters_, is_same)) filters_.push_back(std::move(filter));
}

Result<void> SandboxCopy::add(const TracedThread& thread) {
  if (!TRY(must_read(thread.id()))) return {};
  for (uint64_t index = 0;; ++index) {
    std::vector<sock_filter> filter(BPF_MAXINSNS);
    const long length = ::ptrace(PTRACE_SECCOMP_GET_FILTER, thread.id(), index, filter.data());
    if (length < 0 && errno == ENOENT) break;
    if (length < 0) return os_error(errno, "cannot read its seccomp filter");
    filter.resize(length);
    add_filter(std::move(filter));
    most_filters_ = std::max(most_filters_, index + 1);
  }
  size_t size = 0;
  for (const std::vector<sock_filter>& filter : filters_) size += filter.size() + 1;
  if (size >= agent::kMostFilterInstructions)
    return error("its seccomp filters have more than {} instructions", agent::kMostFilterInstructions);
  return {};
}

Result<void> SandboxCopy::check_unchanged(pid_t tid) const {
  const Status status = status_of(tid);
  if (status.mode == SECCOMP_MODE_STRICT || status.filters > most_filters_)
    return error("it entered a seccomp sandbox while sonde was joining it");
  return {};
}

bool SandboxCopy::allows(long number, const std::array<long, 6>& arguments, uint64_t from) const {
  return std::ranges::all_of(filters_, [&](std::vector<sock_filter> filter) {
    const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
    return agent::filter_allows_call(program, number, arguments.data(), from);
  });
}

std::string SandboxCopy::text() const {
  std::string text;
  for (const std::vector<sock_filter>& filter : filters_) {
    const sock_filter length{.k = static_cast<uint32_t>(filter.size())};
    text += filters_as_text({&length, 1}) + filters_as_text(filter);
  }
  return text;
}

}  // namespace sonde::patch
