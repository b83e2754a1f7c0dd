#include "agent/forks.h"

#include <linux/sched.h>

#include "agent/system/connection.h"

namespace sonde::agent {
namespace {

uint64_t flags_of(long number, const long* arguments) {
  if (number == port::kVforkCall) return CLONE_VM | CLONE_VFORK;
  if (number == SYS_clone) return static_cast<uint64_t>(arguments[0]);
  const auto* given = pointer_to<const clone_args>(static_cast<uintptr_t>(arguments[0]));
  return number == SYS_clone3 && given != nullptr && is_readable(given) ? given->flags : 0;
}

}  // namespace

std::optional<long> before_fork_call(long number, const long* arguments) {
  const uint64_t flags = flags_of(number, arguments);
  if (Thread* thread = (flags & CLONE_VFORK) != 0 ? recording_thread() : nullptr) {
    thread->may_be_vfork_child = true;
    thread->shortcuts.ids = 0;
  }
  // The child must come back to the agent on a copy of this stack. Any other tells of itself at its first
  // hook.
  const bool is_plain_fork =
      number == port::kForkCall ||
      (number == SYS_clone && (flags & (CLONE_VM | CLONE_SETTLS)) == 0 && arguments[1] == 0);
  if (process.script.reports_processes == 0 || !is_plain_fork) return std::nullopt;
  const long child = system_call_of_program(number, arguments);
  if (child == kForbidden) return std::nullopt;
  if (child == 0) recording_thread();
  return child;
}

// The parent sleeps until its child has ended or run another program, so once it is seen again the child is
// gone.
int64_t find_present_ids(Thread& thread) {
  const auto packed = [](Ids ids) { return int64_t{ids.pid} << 32 | ids.tid; };
  if (const Ids own = thread.may_be_vfork_child ? own_ids(thread.own_ids) : thread.own_ids;
      own != thread.own_ids)
    return packed(outer_ids(own));
  thread.may_be_vfork_child = false;
  return thread.shortcuts.ids = packed(thread.ids);
}

void report_exit() {
  if (process.script.reports_processes == 0 || process.header().stopped || is_leaving()) return;
  Reply reply{};
  File none;
  Connection{}.ask(Ask::end, 0, "", File{}, reply, none);
}

}  // namespace sonde::agent
