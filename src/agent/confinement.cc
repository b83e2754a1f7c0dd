#include "agent/confinement.h"

#include <linux/prctl.h>
#include <linux/seccomp.h>

#include "agent/arena_map.h"
#include "agent/sandbox.h"
#include "agent/thread.h"
#include "agent/thunk_area.h"

namespace sonde::agent {
namespace {

// Counting must go on in the sandbox, so whatever memory it will not let the agent have later is taken now.
void enter_sandbox(const sock_fprog& filter) {
  const Permissions before = present_permissions();
  const Permissions after = permissions_under(filter);
  refuse_interrupts();
  own_ids();  // It remembers the process's, which a vfork child may have been the last to ask for.
  if (before.may_map && !after.may_map) make_spare_threads();
  if (before.may_grow && !after.may_grow) {
    reserve_cells_and_buckets();
    GrowingMap::for_each_placed([](GrowingMap& map) { map.take_reserve(); });
    reserve_for_threads();
    map_thunks(kMaxThunks);
  }
  add_filter(filter);
}

// Strict mode allows none of the agent's calls, and turns off the time-stamp counter.
void enter_strict_mode() {
  sock_filter kill = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_THREAD);
  give_up_counter();
  enter_sandbox({1, &kill});
}

// libseccomp passes arguments that must fail, to learn what the kernel has.
void enter_filter_mode(uintptr_t address) {
  const auto* filter = pointer_to<const sock_fprog>(address);
  if (filter == nullptr || !is_readable(filter) || filter->len == 0 || filter->len > BPF_MAXINSNS) return;
  if (filter->filter != nullptr && is_readable(filter->filter) &&
      is_readable(&filter->filter[filter->len - 1]))
    enter_sandbox(*filter);
}

}  // namespace

void before_prctl(const uintptr_t* arguments) {
  const auto option = static_cast<int>(arguments[0]);
  if (option == PR_SET_TSC && arguments[1] == PR_TSC_SIGSEGV) give_up_counter();
  if (option == PR_SET_SECCOMP && arguments[1] == SECCOMP_MODE_STRICT) enter_strict_mode();
  if (option == PR_SET_SECCOMP && arguments[1] == SECCOMP_MODE_FILTER) enter_filter_mode(arguments[2]);
}

void before_seccomp(const uintptr_t* arguments) {
  const auto operation = static_cast<uint32_t>(arguments[0]);
  const auto flags = static_cast<uint32_t>(arguments[1]);
  if (operation == SECCOMP_SET_MODE_STRICT && flags == 0) enter_strict_mode();
  if (operation != SECCOMP_SET_MODE_FILTER || arguments[2] == 0) return;
  enter_filter_mode(arguments[2]);
  if ((flags & SECCOMP_FILTER_FLAG_TSYNC) != 0) await_calls_in_progress();
}

}  // namespace sonde::agent
