#include "agent/calls/goroutines.h"

#include "agent/calls/call_tree.h"
#include "agent/calls/hooks.h"
#include "agent/calls/throttling.h"
#include "agent/objects.h"

namespace sonde::agent {

// The hooks take a stack by clearing its bit.
extern "C" {
uint64_t sonde_free_go_stacks;
char* sonde_go_stacks;
}

bool open_go_stacks() {
  constexpr size_t kSize = size_t{64} << GO_STACK_SHIFT;
  static constinit GrowingMap stacks;
  if (sonde_go_stacks != nullptr) return true;
  if (!stacks.open({kSize, kSize})) return false;
  sonde_go_stacks = stacks.start();
  sonde_free_go_stacks = ~uint64_t{0};
  return true;
}

// The thread is new, so whatever state it has inherited the address of is not its own.
void adopt_go_thread() {
  if (thread_control_block() != 0 || is_leaving() || is_outside_scope()) return;
  set_spare_base(address_of(sonde_stateless));
  point_control_block_at_itself();
}

void resume_goroutine(uintptr_t& pc) {
  if (!is_leaving()) pc = find_moved_copy(pc);
}

void sonde_on_go_count(Registers& registers) {
  adopt_go_thread();
  if (process.mode == Mode::count) return sonde_on_first_count(registers);
  if (Thread* thread = recording_thread()) count_without_timing(*thread, registers.operand);
}

}  // namespace sonde::agent
