#include "agent/handlers/world.h"

#include <linux/prctl.h>

#include "agent/forks.h"
#include "agent/handlers/program_memory.h"
#include "agent/handlers/stacks.h"

namespace sonde::agent {

constinit const ir::Routines kHookRoutines = ir::kRoutinesOf<World>;

// The handler's own code reads the other registers.
int64_t World::special_register(int64_t number) const {
  const auto& saved = *static_cast<const Registers*>(registers);
  uintptr_t value = 0;
  if (number == port::kStackPointer)
    value = handler_->is_within_function ? saved.stack_pointer_within() : saved.slot();
  if (number == port::kProgramCounter) value = handler_->address;
  if (number == port::kFlagsRegister) value = saved.arithmetic_flags();
  return static_cast<int64_t>(value);
}

int64_t World::fact(ir::ProcessFact which) {
  const long value = process_fact(which);
  was_denied_ |= value < 0;
  return value >= 0 ? value : process.script.known_facts[which];
}

inline int64_t World::now_ns() {
  const int64_t now = thread() != nullptr ? thread_->event_clock.now_ns() : monotonic_ns();
  const int64_t start = process.script.start_ns;
  return transaction != nullptr ? start + transaction->order_time(now - start) : now;
}

int64_t World::input(ir::Input input, int64_t which) {
  using enum ir::Input;
  if (input == ids) return thread() != nullptr ? present_ids(*thread_) : 0;
  if (input == machine_register || input == program_register) return special_register(which);
  if (input == user) return fact(ir::ProcessFact::user);
  if (input == process_fact) return fact(static_cast<ir::ProcessFact>(which));
  uint32_t number = 0;
  was_denied_ |= sys(SYS_getcpu, &number, 0, 0) == kForbidden;
  return number;
}

bool World::read(uint64_t address, void* to, size_t bytes) {
  const BytesRead read = read_program(thread(), address, static_cast<char*>(to), bytes, ReadEnd::at_size);
  was_denied_ |= read.is_denied;
  return read.size == bytes;
}

int64_t World::read_string(uint64_t address, char* to, size_t most) {
  const BytesRead read = read_program(thread(), address, to, most, ReadEnd::at_terminator);
  was_denied_ |= read.is_denied;
  const auto length = static_cast<size_t>(std::find(to, to + read.size, '\0') - to);
  return length < read.size || read.size == most ? static_cast<int64_t>(length) : -1;
}

size_t World::read_stack(int64_t* to, size_t most) {
  return list_frames(*thread(), *handler_, *static_cast<const Registers*>(registers), {to, most});
}

void World::read_name(char* to) {
  const char* name = name_;
  if (name == nullptr && sys(SYS_prctl, PR_GET_NAME, to) != kForbidden) return;
  if (name == nullptr && thread() != nullptr) name = thread_->record->name;
  if (name != nullptr) __builtin_memcpy(to, name, ir::kNameCapacity);
}

}  // namespace sonde::agent
