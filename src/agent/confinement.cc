#include "agent/confinement.h"

#include <linux/prctl.h>
#include <linux/seccomp.h>

#include "agent/arena_map.h"
#include "agent/calls/thread.h"
#include "agent/calls/thunk_area.h"
#include "agent/shared/plan.h"
#include "agent/system/sandbox.h"

namespace sonde::agent {
namespace {

void enter_sandbox(const sock_fprog& filter) {
  const Permissions before = present_permissions();
  const Permissions after = permissions_under(filter);
  refuse_interrupts();
  own_ids();  // Caches the process id, in case a vfork child was the last to set it.
  remember_process_facts();
  foresee_limit(after.likely_limit);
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

// A sock_fprog as 32-bit code lays it out.
struct NarrowFilter {
  uint16_t len;
  uint32_t filter;
};

// The arguments are checked because libseccomp passes bad ones on purpose, to learn what the kernel has.
template <typename Layout>
void enter_filter_mode(uintptr_t address) {
  const auto* given = pointer_to<const Layout>(address);
  if (given == nullptr || !is_readable(given) || given->len == 0 || given->len > BPF_MAXINSNS) return;
  const sock_fprog filter{given->len,
                          pointer_to<sock_filter>(static_cast<uintptr_t>(as_word(given->filter)))};
  if (filter.filter != nullptr && is_readable(filter.filter) && is_readable(&filter.filter[filter.len - 1]))
    enter_sandbox(filter);
}

template <typename Layout>
void watch_prctl(const uintptr_t* arguments) {
  const auto option = static_cast<int>(arguments[0]);
  if (option == PR_SET_TSC && arguments[1] == PR_TSC_SIGSEGV) give_up_counter();
  if (option == PR_SET_SECCOMP && arguments[1] == SECCOMP_MODE_STRICT) enter_strict_mode();
  if (option == PR_SET_SECCOMP && arguments[1] == SECCOMP_MODE_FILTER)
    enter_filter_mode<Layout>(arguments[2]);
}

template <typename Layout>
void watch_seccomp(const uintptr_t* arguments) {
  const auto operation = static_cast<uint32_t>(arguments[0]);
  const auto flags = static_cast<uint32_t>(arguments[1]);
  if (operation == SECCOMP_SET_MODE_STRICT && flags == 0) enter_strict_mode();
  if (operation != SECCOMP_SET_MODE_FILTER || arguments[2] == 0) return;
  enter_filter_mode<Layout>(arguments[2]);
  if ((flags & SECCOMP_FILTER_FLAG_TSYNC) != 0) await_calls_in_progress();
}

}  // namespace

void before_prctl(const uintptr_t* arguments) { watch_prctl<sock_fprog>(arguments); }

void before_seccomp(const uintptr_t* arguments) { watch_seccomp<sock_fprog>(arguments); }

void before_32_bit_system_call(const Registers& registers) {
  const uint32_t number = registers.system_call_number();
  const uintptr_t arguments[] = {registers.argument_of_32_bit_call(0), registers.argument_of_32_bit_call(1),
                                 registers.argument_of_32_bit_call(2)};
  if (number == port::k32BitPrctl) watch_prctl<NarrowFilter>(arguments);
  if (number == port::k32BitSeccomp) watch_seccomp<NarrowFilter>(arguments);
}

}  // namespace sonde::agent
