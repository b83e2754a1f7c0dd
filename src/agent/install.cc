#include "agent/install.h"

#include <sys/resource.h>

#include "agent/arena_map.h"
#include "agent/calls/goroutines.h"
#include "agent/calls/hooks.h"
#include "agent/calls/thread.h"
#include "agent/calls/thunk_area.h"

namespace sonde::agent {
namespace {

constexpr uintptr_t kReach = 0x7f000000;

template <typename Word>
void add_to(char* place, uintptr_t amount) {
  Word word = 0;
  __builtin_memcpy(&word, place, sizeof word);
  word += static_cast<Word>(amount);
  __builtin_memcpy(place, &word, sizeof word);
}

// Maps the plan where 32-bit distances reach all of the object, and out of the heap's way.
char* map_near(AddressRange image, const File& file, size_t size) {
  const auto map_at = [&](uintptr_t start, int flags) -> char* {
    if (start != 0 && overlaps_thunk_area(start, size)) return nullptr;
    char* plan = map_memory(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, file.get());
    const uintptr_t at = address_of(plan);
    if (plan == nullptr || (at + size <= image.start + kReach && at + kReach >= image.end)) return plan;
    sys(SYS_munmap, plan, size);
    return nullptr;
  };
  if (char* plan = map_at(0, 0)) return plan;
  constexpr uintptr_t kStep = 1 << 20;
  for (uintptr_t gap = size; gap + kStep < image.start && gap < kReach; gap += kStep) {
    if (char* plan = map_at((image.start - gap) & -kPageSize, MAP_FIXED_NOREPLACE)) return plan;
  }
  for (uintptr_t end = image.start + kReach; end > image.end + size; end -= kStep) {
    if (char* plan = map_at((end - size) & -kPageSize, MAP_FIXED_NOREPLACE)) return plan;
  }
  return nullptr;
}

// Jumps directly if the routine is within reach, because the processor predicts only so many indirect jumps.
void link_routine_jump(const PlanHeader& plan, char* place) {
  const auto routine = static_cast<uint8_t>(*place);
  const uintptr_t next = address_of(place + sizeof(uint32_t));
  const uintptr_t direct = plan.routines[routine] - next;
  const uintptr_t far = address_of(&plan + 1) + routine * size_t{kFarJumpSize} - next;
  add_to<uint32_t>(place, (direct + kReach < 2 * kReach ? direct : far) - routine);
}

void apply_fixups(char* start, uintptr_t base, uint32_t first_function) {
  auto& plan = *reinterpret_cast<PlanHeader*>(start);
  const auto route = [&](Routine routine, void (*code)()) {
    plan.routines[static_cast<size_t>(routine)] = address_of(code);
  };
  route(Routine::enter, process.is_injected ? sonde_enter_injected : sonde_enter);
  if (!reads_clock(process.mode) || process.watches_entries) route(Routine::enter, sonde_enter_without_clock);
  route(Routine::note, sonde_note);
  route(Routine::first_count, sonde_first_count);
  route(Routine::script, sonde_script);
  route(Routine::service, sonde_service);
  route(Routine::go_count, sonde_go_count);
  route(Routine::go_service, sonde_go_service);
  const auto place_of = [](const void* variable) { return address_of(variable) - thread_control_block(); };
  for (const Fixup& fixup : entries<Fixup>(plan, plan.fixups)) {
    char* place = start + fixup.offset;
    switch (fixup.kind) {
      case FixupKind::to_object: add_to<uint32_t>(place, base - address_of(start)); break;
      case FixupKind::object_address: add_to<uint64_t>(place, base); break;
      case FixupKind::function: add_to<uint32_t>(place, first_function); break;
      case FixupKind::counter: add_to<uint32_t>(place, first_function * sizeof(uint64_t*)); break;
      case FixupKind::routine: link_routine_jump(plan, place); break;
      case FixupKind::thread_pointer: add_to<uint32_t>(place, place_of(&sonde_thread)); break;
      case FixupKind::has_counted: add_to<uint32_t>(place, place_of(&sonde_has_counted)); break;
      case FixupKind::left_stack: add_to<uint32_t>(place, place_of(&sonde_left_stack)); break;
    }
  }
}

// The stubs index these tables by function, and check no bounds.
bool make_room_for_functions(const PlanHeader& plan, uint32_t end) {
  return make_room_for_counters(end) && map_buckets_for(end) &&
         (plan.go_resumption.end == 0 || open_go_stacks()) &&
         (plan.handlers.count == 0 || process.handlers.find(end - 1) != nullptr);
}

void add_handlers(const PlanHeader& plan, uint32_t first_function) {
  for (const FunctionHandler& entry : entries<FunctionHandler>(plan, plan.handlers))
    process.handlers[first_function + entry.function] =
        pointer_to<const Handler>(address_of(&plan) + entry.offset);
}

// A debugger's breakpoint or another tracer's probe may be where a patch is to go.
bool code_is_as_planned(const PlanHeader& plan, uintptr_t base) {
  for (const Patch& patch : entries<Patch>(plan, plan.patches)) {
    const auto* code = pointer_to<const uint8_t>(base + patch.address);
    for (size_t i = 0; i < patch.size; ++i) {
      if (code[i] != patch.original[i]) return false;
    }
  }
  return true;
}

// A policy such as systemd's MemoryDenyWriteExecute forbids making memory executable, but not mapping a file
// so.
bool make_executable(char* start, size_t size) {
  if (sys(SYS_mprotect, start, size, PROT_READ | PROT_EXEC) == 0) return true;
  const File copy{sys(SYS_memfd_create, "sonde-plan", MFD_CLOEXEC)};
  rlimit file_size{};
  return copy && sys(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &file_size) == 0 &&
         file_size.rlim_cur >= size && sys(SYS_write, copy.get(), start, size) == static_cast<long>(size) &&
         map_memory(address_of(start), size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, copy.get());
}

bool protect_code(const PlanHeader& plan, uintptr_t base, int protection) {
  bool done = true;
  for (const AddressRange& segment : entries<AddressRange>(plan, plan.segments)) {
    const uintptr_t start = (base + segment.start) & -kPageSize;
    done &= sys(SYS_mprotect, start, base + segment.end - start, protection) == 0;
  }
  return done;
}

// The code stays executable throughout: a policy that forbids changed code then refuses the first
// step, when nothing is lost, and not the last.
bool apply_patches(const PlanHeader& plan, uintptr_t base) {
  const bool writable = protect_code(plan, base, PROT_READ | PROT_WRITE | PROT_EXEC);
  for (const Patch& patch : entries<Patch>(plan, writable ? plan.patches : PlanTable{})) {
    char* code = pointer_to<char>(base + patch.address);
    for (size_t i = 0; i < patch.size; ++i) code[i] = static_cast<char>(patch.code[i]);
    if (patch.stub == 0) continue;
    add_to<uint32_t>(code + patch.size - sizeof(uint32_t),
                     address_of(&plan) + patch.stub - address_of(code + patch.size));
  }
  protect_code(plan, base, PROT_READ | PROT_EXEC);
  return writable;
}

}  // namespace

Installation map_plan(const ObjectPlace& object, const File& file, const Reply& reply) {
  PlanHeader header{};
  const uintptr_t base = object.base;
  // The hardware would take the return address that a moved call pushes for an attack.
  if (has_shadow_stack()) return {nullptr, 0, InstallFault::shadow_stack};
  if (sys(SYS_pread64, file.get(), &header, sizeof header, 0) != sizeof header ||
      (header.dynamic != 0 ? base + header.dynamic : 0) != object.dynamic) {
    return {nullptr, 0, InstallFault::changed};
  }
  if (header.locks_memory != 0) foresee_locking();
  if (!make_room_for_functions(header, reply.value + header.function_count))
    return {nullptr, 0, InstallFault::no_memory};
  char* start = map_near({base + header.image.start, base + header.image.end}, file, reply.size);
  if (start == nullptr) return {nullptr, 0, InstallFault::no_room};
  return {reinterpret_cast<PlanHeader*>(start), reply.size};
}

Installation complete_plan(const Installation& mapped, uintptr_t base, const Reply& reply,
                           Patching patching) {
  if (mapped.plan == nullptr) return mapped;
  PlanHeader& plan = *mapped.plan;
  char* start = reinterpret_cast<char*>(&plan);
  apply_fixups(start, base, reply.value);
  const bool as_planned = patching == Patching::by_keeper || code_is_as_planned(plan, base);
  // Another copy of the object may use these handlers from now on, so the plan stays even if patching fails.
  const bool in_use = as_planned && make_executable(start, plan.resident_size);
  if (in_use) add_handlers(plan, reply.value);
  const bool patched = in_use && (patching == Patching::by_keeper || apply_patches(plan, base));
  // The keeper reads the patches of an injected agent's plan, to undo them.
  size_t kept = process.is_injected ? reply.size : plan.resident_size;
  if (!patched && (!in_use || plan.handlers.count == 0)) kept = 0;
  if (kept < reply.size) sys(SYS_munmap, start + kept, reply.size - kept);
  if (patched) return {&plan, kept, {}};
  return {nullptr, 0, as_planned ? InstallFault::protected_code : InstallFault::changed};
}

}  // namespace sonde::agent
