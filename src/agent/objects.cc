#include "agent/objects.h"

#include <fcntl.h>

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "agent/handlers/program_memory.h"
#include "agent/handlers/stacks.h"
#include "agent/install.h"
#include "ir/core/record.h"

#pragma weak _r_debug  // The loader defines it, and the agent links no library.

extern "C" const char __ehdr_start[];  // NOLINT: the linker's name for the agent's load address.
extern "C" const char _end[];          // NOLINT: and for its end.
extern "C" __attribute__((visibility("hidden")))
const char __GNU_EH_FRAME_HDR[];  // NOLINT: and for its index.

namespace sonde::agent {
namespace {

constexpr size_t kMaxObjects = 8192;

// glibc's struct r_debug_extended: one for each dlmopen namespace.
struct Namespace {
  r_debug debug;
  const Namespace* next;
};

// Other threads search these without a lock. They follow `plan` only for an address inside the object or its
// stubs, which cannot be unloaded while it is in use.
constinit Table<HookedObject> objects;
const Namespace* first_namespace;
const char* executable_path;

std::atomic_ref<uint64_t> object_count() { return std::atomic_ref{sonde_control.hooked_object_count}; }

std::span<HookedObject> known_objects() { return {&objects[0], object_count().load()}; }

const PlanHeader* plan_of(HookedObject& object) {
  return pointer_to<const PlanHeader>(std::atomic_ref{object.plan}.load());
}

const Namespace* next_namespace(const Namespace* space) {
  return space->debug.r_version >= 2 ? space->next : nullptr;
}

template <typename Visit>
void for_each_loaded(Visit visit) {
  for (const Namespace* space = first_namespace; space != nullptr; space = next_namespace(space)) {
    for (link_map* map = space->debug.r_map; map != nullptr; map = map->l_next) visit(*map);
  }
}

// The loader appears in each namespace, so objects are told apart by their dynamic section.
HookedObject* find_object(const link_map& map) {
  for (HookedObject& object : known_objects()) {
    if (object.in_use && object.dynamic == address_of(map.l_ld)) return &object;
  }
  return nullptr;
}

HookedObject* add_object(const ObjectPlace& place) {
  size_t index = 0;
  while (index < object_count().load() && objects[index].in_use) ++index;
  if (index == kMaxObjects || objects.find(index) == nullptr) return nullptr;
  objects[index].in_use = true;
  objects[index].dynamic = place.dynamic;
  objects[index].base = place.base;
  objects[index].link_map = 0;
  objects[index].has_raised_semaphores = false;
  if (index == object_count().load()) object_count().store(index + 1);
  return &objects[index];
}

void forget_unloaded() {
  // The loader leaves itself out of its list if no object needs it.
  for (HookedObject& object : known_objects()) object.seen = object.base == first_namespace->debug.r_ldbase;
  for_each_loaded([](const link_map& map) {
    if (HookedObject* object = find_object(map)) object->seen = true;
  });
  for (HookedObject& object : known_objects()) {
    if (!object.in_use || object.seen) continue;
    object.in_use = false;
    if (process.takes_stacks) forget_unwind_rules();
    // Another namespace's copy of the object may be using this one's handlers.
    const auto* plan = pointer_to<const PlanHeader>(std::atomic_ref{object.plan}.exchange(0));
    if (plan != nullptr && plan->handlers.count == 0) sys(SYS_munmap, plan, object.plan_size);
  }
}

void publish_loaded_object(uintptr_t base, const PlanHeader* plan, const Reply& reply) {
  const uint32_t index = std::atomic_ref{process.header().objects_loaded}.fetch_add(1);
  LoadedObject* entry = process.annex.objects.find(index % ArenaAnnex::kObjects);
  if (entry == nullptr) return;
  *entry = {base, address_of(plan), reply.pid, 0};
  std::atomic_ref{entry->plan}.store(reply.plan);
}

// The object may be half unloaded, if the keeper has stopped the process.
void set_semaphores(HookedObject& object, bool are_raised) {
  const PlanHeader* plan = plan_of(object);
  if (plan == nullptr || std::exchange(object.has_raised_semaphores, are_raised) == are_raised) return;
  for (const uint64_t address : entries<uint64_t>(*plan, plan->semaphores)) {
    auto* semaphore = pointer_to<uint16_t>(object.base + address);
    if (is_readable(pointer_to<void>(address_of(semaphore) & -kPageSize)))
      std::atomic_ref{*semaphore}.fetch_add(are_raised ? 1 : UINT16_MAX);
  }
}

// Call it once an object has its plan, or is known to get none, and before its code runs.
void check_memory_calls(HookedObject* object) {
  const PlanHeader* plan = object != nullptr ? plan_of(*object) : nullptr;
  if (plan == nullptr || plan->hides_memory_calls != 0) distrust_readable_pages();
}

// Returns why it failed, if it did.
std::optional<InstallFault> complete(HookedObject& object, const Installation& mapped, const Reply& reply,
                                     Patching patching) {
  const Installation installed = complete_plan(mapped, object.base, reply, patching);
  if (installed.plan == nullptr) return installed.fault;
  object.image = {object.base + installed.plan->image.start, object.base + installed.plan->image.end};
  object.plan_size = installed.size;
  std::atomic_ref{object.plan}.store(address_of(installed.plan));
  publish_loaded_object(object.base, installed.plan, reply);
  if (patching == Patching::now) set_semaphores(object, true);
  sonde_control.has_semaphores |= installed.plan->semaphores.count;
  return std::nullopt;
}

// A preloaded agent opens the object's file for sonde, which may not be allowed to look at the process.
void hook_object(Connection& sonde, const link_map& map) {
  const bool is_executable = &map == first_namespace->debug.r_map;
  const ObjectPlace place{map.l_addr, address_of(map.l_ld), is_executable ? 0 : address_of(map.l_ld)};
  if (process.is_injected) return hook_object_at(sonde, place, map.l_name);
  HookedObject* object = add_object(place);
  if (object == nullptr) return count_loss(AgentLoss::unreachable);
  object->link_map = address_of(&map);
  const char* name = is_executable ? executable_path : map.l_name;
  const File file{
      sys(SYS_openat, AT_FDCWD, is_executable ? "/proc/self/exe" : name, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  if (file.get() == kForbidden) return count_loss(AgentLoss::sandboxed);
  Reply reply{};
  File plan_file;
  if (!sonde.ask_for_plan(place, name, file, reply, plan_file)) return count_loss(sonde.failure());
  if (!plan_file) return;
  if (const auto fault = complete(*object, map_plan(place, plan_file, reply), reply, Patching::now))
    sonde.tell_failure(*fault, name);
}

// An injected agent's object, between the two steps of installing its plan. It has no plan if it needs none.
struct MappedObject {
  HookedObject* object;
  Reply reply;
  Installation plan;
};

constinit MappedObject object_for_keeper{};

std::optional<InstallFault> map_object_at(Connection& sonde, const ObjectPlace& place, MappedObject& mapped) {
  mapped = {add_object(place), {}, {}};
  if (mapped.object == nullptr) return InstallFault::no_memory;
  File plan_file;
  if (!sonde.ask_for_plan(place, "", File{}, mapped.reply, plan_file)) return sonde.fault();
  if (!plan_file) return std::nullopt;
  mapped.plan = map_plan(place, plan_file, mapped.reply);
  return mapped.plan.plan == nullptr ? std::optional{mapped.plan.fault} : std::nullopt;
}

std::optional<InstallFault> complete(MappedObject& mapped, Patching patching) {
  if (mapped.plan.plan == nullptr) return std::nullopt;
  return complete(*mapped.object, std::exchange(mapped.plan, {}), mapped.reply, patching);
}

void hook_new_objects(Connection& sonde) {
  for_each_loaded([&](link_map& map) {
    if (map.l_addr == address_of(__ehdr_start)) {
      // A debugger would resolve the agent's /proc/self/... path against its own descriptors.
      map.l_name = process.agent_path;
    } else if (const uintptr_t vdso = process.header().vdso;
               (vdso == 0 || map.l_addr != vdso) && find_object(map) == nullptr) {
      hook_object(sonde, map);
      check_memory_calls(find_object(map));
    }
  });
}

// The executable may hold a copy of the _r_debug symbol, which is empty or stale. DT_DEBUG leads to the live
// one.
const Namespace* find_first_namespace(const Elf64_auxv_t* auxiliary) {
  const auto* segments = pointer_to<const Elf64_Phdr>(auxiliary_value(auxiliary, AT_PHDR));
  uintptr_t base = 0;
  for (const Elf64_Phdr& segment :
       Entries<Elf64_Phdr>{segments, segments + auxiliary_value(auxiliary, AT_PHNUM)}) {
    if (segment.p_type == PT_PHDR) base = address_of(segments) - segment.p_vaddr;
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* entry = pointer_to<const Elf64_Dyn>(base + segment.p_vaddr); entry->d_tag != DT_NULL;
         ++entry) {
      if (entry->d_tag == DT_DEBUG && entry->d_un.d_ptr != 0)
        return pointer_to<const Namespace>(entry->d_un.d_ptr);
    }
  }
  return reinterpret_cast<const Namespace*>(&_r_debug);
}

// An injected agent may have started before the loader made its list.
bool has_loaders_list() {
  if (process.is_injected && sonde_control.debug_slot != 0)
    first_namespace = *pointer_to<const Namespace*>(sonde_control.debug_slot);
  return first_namespace != nullptr;
}

bool is_in_agent(uintptr_t address) {
  return address >= address_of(__ehdr_start) && address < address_of(_end);
}

// The range is read before the plan, because the entry may pass to another object between the two reads.
const PlanHeader* plan_if_inside(HookedObject& object, uintptr_t address) {
  const bool inside = address >= object.image.start && address < object.image.end;
  std::atomic_thread_fence(std::memory_order_acquire);
  return inside ? plan_of(object) : nullptr;
}

}  // namespace

uintptr_t auxiliary_value(const Elf64_auxv_t* auxiliary, uint64_t type) {
  while (auxiliary->a_type != AT_NULL && auxiliary->a_type != type) ++auxiliary;
  return auxiliary->a_type != AT_NULL ? auxiliary->a_un.a_val : 0;
}

bool open_objects() {
  if (!objects.open(kMaxObjects)) return false;
  sonde_control.hooked_objects = address_of(objects.start());
  return true;
}

void close_plans() {
  if (const Installation& mapped = object_for_keeper.plan; mapped.plan != nullptr)
    sys(SYS_munmap, mapped.plan, mapped.size);
  for (HookedObject& object : known_objects()) {
    if (object.plan != 0) sys(SYS_munmap, object.plan, object.plan_size);
  }
}

void hook_object_at(Connection& sonde, const ObjectPlace& place, const char* name) {
  MappedObject mapped{};
  std::optional<InstallFault> fault = map_object_at(sonde, place, mapped);
  if (!fault) fault = complete(mapped, Patching::now);
  check_memory_calls(mapped.object);
  if (fault >= InstallFault::unanswered) return count_loss(sonde.failure());
  if (fault) sonde.tell_failure(*fault, name);
}

std::optional<InstallFault> map_object_for_keeper(const ObjectPlace& place) {
  Connection sonde;
  const std::optional<InstallFault> fault = map_object_at(sonde, place, object_for_keeper);
  const Installation& mapped = object_for_keeper.plan;
  const uintptr_t start = address_of(mapped.plan);
  sonde_control.mapped_stubs = {start, mapped.plan != nullptr ? start + mapped.plan->resident_size : 0};
  return fault;
}

std::optional<InstallFault> complete_object_for_keeper() {
  const std::optional<InstallFault> fault = complete(object_for_keeper, Patching::by_keeper);
  check_memory_calls(object_for_keeper.object);
  return fault;
}

void raise_semaphores() {
  for (HookedObject& object : known_objects()) set_semaphores(object, true);
}

void lower_semaphores() {
  for (HookedObject& object : known_objects()) set_semaphores(object, false);
}

void forget_objects_for_keeper() {
  if (has_loaders_list()) forget_unloaded();
}

void hook_loader(Connection& sonde, const Elf64_auxv_t* auxiliary) {
  executable_path = pointer_to<const char>(auxiliary_value(auxiliary, AT_EXECFN));
  first_namespace = find_first_namespace(auxiliary);
  for_each_loaded([&](const link_map& map) {
    if (map.l_addr != first_namespace->debug.r_ldbase) return;
    hook_object(sonde, map);
    check_memory_calls(find_object(map));
  });
}

void hook_changed_objects() {
  const DelicateStep step;
  if (is_leaving() || !has_loaders_list()) return;
  for (const Namespace* space = first_namespace; space != nullptr; space = next_namespace(space)) {
    if (space->debug.r_state != r_debug::RT_CONSISTENT) return;
  }
  forget_unloaded();
  if (process.header().stopped) return;
  Connection sonde;
  hook_new_objects(sonde);
}

bool is_in_loaded_object(uintptr_t address) {
  return std::ranges::any_of(
      known_objects(), [&](HookedObject& object) { return plan_if_inside(object, address) != nullptr; });
}

bool may_be_in_unwinder(uintptr_t address) {
  for (HookedObject& object : known_objects()) {
    if (const PlanHeader* plan = plan_if_inside(object, address)) return plan->may_hold_unwinder != 0;
  }
  return true;
}

bool is_native_code(uintptr_t address) {
  if (is_in_agent(address)) return true;
  for (HookedObject& object : known_objects()) {
    const PlanHeader* plan = plan_if_inside(object, address);
    if (plan == nullptr) continue;
    const uintptr_t offset = address - object.base;
    auto [low, high] = entries<AddressRange>(*plan, plan->native_code);
    while (low < high) {
      const AddressRange* middle = low + (high - low) / 2;
      if (offset >= middle->start && offset <= middle->end) return true;
      if (offset < middle->start) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
  }
  return false;
}

uintptr_t find_moved_copy(uintptr_t address) {
  for (HookedObject& object : known_objects()) {
    const PlanHeader* plan = plan_if_inside(object, address);
    if (plan == nullptr) continue;
    const Entries<MovedInstruction> moved = entries<MovedInstruction>(*plan, plan->moved);
    const auto* found =
        std::ranges::lower_bound(moved, address - object.base, {}, &MovedInstruction::address);
    if (found != moved.end() && found->address == address - object.base && found->begins_window == 0)
      return address_of(plan) + found->copy;
  }
  return address;
}

CodeFacts find_code(uintptr_t address) {
  for (HookedObject& object : known_objects()) {
    const PlanHeader* plan = plan_if_inside(object, address);
    if (plan == nullptr) continue;
    const uintptr_t offset = address - object.base;
    const auto [first, past] = entries<unwind::Row>(*plan, plan->unwind_rules);
    const unwind::Row* low = first;
    for (const unwind::Row* high = past; low < high;) {
      const unwind::Row* middle = low + (high - low) / 2;
      if (middle->address <= offset) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return {low != first ? low[-1].rule : unwind::Rule{},
            uint64_t{plan->binary} << ir::record::kBinaryShift | offset};
  }
  return {};
}

bool find_stubs(uintptr_t address, FoundObject& found) {
  if (process.is_injected && is_in_agent(address)) {
    found = {0, address_of(__ehdr_start), address_of(_end), 0, address_of(__GNU_EH_FRAME_HDR)};
    return true;
  }
  for (HookedObject& object : known_objects()) {
    const PlanHeader* plan = plan_of(object);
    const uintptr_t start = address_of(plan);
    if (plan == nullptr || address - start >= object.plan_size) continue;
    found = {0, start, start + object.plan_size, object.link_map, start + plan->unwind_index};
    return true;
  }
  return false;
}

}  // namespace sonde::agent
