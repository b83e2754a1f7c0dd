// An injected agent's first steps, and the orders that it takes from the keeper. See shared/injection.h.
#include "agent/calls/hooks.h"
#include "agent/calls/thunk_area.h"
#include "agent/calls/unwinding.h"
#include "agent/objects.h"
#include "agent/run.h"
#include "agent/system/sandbox.h"

extern "C" const char __ehdr_start[];  // NOLINT: the linker's name for the agent's load address.
extern "C" const uint32_t sonde_heartbeat;

namespace sonde::agent {
namespace {

// The keeper has copied the agent into anonymous memory. Two of its pages are now replaced by the same pages
// of sonde's file. One has the heartbeat. The first shows in /proc/PID/maps where the agent is, and by being
// executable, that it is in use.
bool map_own_pages(const File& agent) {
  const uintptr_t start = address_of(__ehdr_start);
  const uintptr_t heartbeat = address_of(&sonde_heartbeat) & -kPageSize;
  return map_memory(start, kPageSize, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, agent.get()) &&
         map_memory(heartbeat, kPageSize, PROT_READ, MAP_PRIVATE | MAP_FIXED, agent.get(), heartbeat - start);
}

std::optional<InstallFault> start_injected(Connection& sonde) {
  process.is_injected = true;
  process.credentials = sonde_control.credentials;
  read_filters(pointer_to<const char>(sonde_control.filters));
  // The hardware would take the return address that a moved call pushes for an attack.
  if (has_shadow_stack()) return InstallFault::shadow_stack;
  Reply reply{};
  File agent;
  File thunks;
  if (!sonde.ask(Ask::agent, 0, "", File{}, reply, agent) ||
      !sonde.ask(Ask::thunks, 0, "", File{}, reply, thunks))
    return sonde.fault();
  if (!map_own_pages(agent)) return InstallFault::protected_code;
  return join_run(sonde, thunks, 0, sonde_control.vdso);
}

void release_calls() {
  if (process.arena == nullptr) return;
  lower_semaphores();
  disown_threads();
  route_returns();
  remove_all_thunks();
}

void retire() {
  sonde_control.residence = Residence::retired;
  route_returns();
  leave_run();
  sys(SYS_mprotect, __ehdr_start, kPageSize, PROT_READ);
}

std::optional<InstallFault> carry_out(Order order) {
  switch (order) {
    case Order::start: {
      Connection sonde;
      return start_injected(sonde);
    }
    case Order::map_plan: return map_object_for_keeper(sonde_control.objects[0]);
    case Order::complete_plan: return complete_object_for_keeper();
    case Order::forget_unloaded: forget_objects_for_keeper(); break;
    case Order::raise_semaphores: raise_semaphores(); break;
    case Order::release_calls: release_calls(); break;
    case Order::retire: retire(); break;
  }
  return std::nullopt;
}

}  // namespace

void sonde_on_order() {
  const std::optional<InstallFault> fault = carry_out(sonde_control.order);
  sonde_control.has_failed = fault.has_value();
  sonde_control.fault = fault.value_or(InstallFault{});
  std::atomic_ref{sonde_control.is_done}.store(1);
}

// The keeper has counted this as a delicate step already, since it could come back before the first
// instruction has run.
uintptr_t sonde_on_program_start() {
  static constinit uintptr_t first_control_block = 0;
  first_control_block = address_of(&first_control_block);
  set_thread_control_block(&first_control_block);
  set_spare_base(address_of(sonde_stateless));
  Connection sonde;
  if (const std::optional<InstallFault> fault = start_injected(sonde)) {
    sonde.tell_failure(*fault, "a program");
    set_spare_base(0);
    retire();
  } else {
    for (uint32_t i = 0; i < sonde_control.object_count; ++i)
      hook_object_at(sonde, sonde_control.objects[i], i == 0 ? "a program" : "a program's loader");
  }
  --std::atomic_ref{sonde_control.delicate_steps};
  return sonde_control.program_entry;
}

}  // namespace sonde::agent
