#include "agent/objects.h"

#include <fcntl.h>

#include "agent/calls/hooks.h"
#include "agent/calls/return_sites.h"
#include "agent/handlers/stacks.h"
#include "agent/install.h"
#include "ir/core/record.h"

#pragma weak _r_debug  // The loader defines it, and the agent links no library.

extern "C" const char __ehdr_start[];  // NOLINT: the linker's name for the agent's load address.
extern "C" const char _end[];          // NOLINT: and for its end.

namespace sonde::agent {
namespace {

constexpr size_t kMaxObjects = 8192;

// A loaded object. Other threads search these without a lock. They follow `plan` only for an address inside
// the object or its stubs, which cannot be unloaded while it is in use.
struct Object {
  const link_map* map;  // Null in a free entry.
  const void* dynamic;
  uintptr_t base;
  std::atomic<const PlanHeader*> plan;
  AddressRange image;
  size_t plan_size;
  bool seen;
};

// glibc's struct r_debug_extended: one for each dlmopen namespace.
struct Namespace {
  r_debug debug;
  const Namespace* next;
};

constinit Table<Object> objects;
std::atomic<size_t> objects_used;
const Namespace* first_namespace;
const char* executable_path;
uintptr_t vdso_base;

Entries<Object> known_objects() { return {&objects[0], &objects[objects_used.load()]}; }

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
Object* find_object(const link_map& map) {
  for (size_t i = 0; i < objects_used.load(); ++i) {
    if (objects[i].map != nullptr && objects[i].dynamic == map.l_ld) return &objects[i];
  }
  return nullptr;
}

Object* add_object(const link_map& map) {
  size_t index = 0;
  while (index < objects_used.load() && objects[index].map != nullptr) ++index;
  if (index == kMaxObjects || objects.find(index) == nullptr) return nullptr;
  objects[index].map = &map;
  objects[index].dynamic = map.l_ld;
  objects[index].base = map.l_addr;
  if (index == objects_used.load()) objects_used.store(index + 1);
  return &objects[index];
}

void forget_unloaded() {
  for (size_t i = 0; i < objects_used.load(); ++i) objects[i].seen = false;
  for_each_loaded([](const link_map& map) {
    if (Object* object = find_object(map)) object->seen = true;
  });
  for (size_t i = 0; i < objects_used.load(); ++i) {
    Object& object = objects[i];
    if (object.map == nullptr || object.seen) continue;
    object.map = nullptr;
    if (process.takes_stacks) forget_unwind_rules();
    // Another namespace's copy of the object may be using this one's handlers.
    const PlanHeader* plan = object.plan.exchange(nullptr);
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

void hook_object(Connection& sonde, const link_map& map) {
  Object* object = add_object(map);
  if (object == nullptr) return count_loss(AgentLoss::unreachable);
  const bool is_executable = &map == first_namespace->debug.r_map;
  const char* name = is_executable ? executable_path : map.l_name;
  const File file{
      sys(SYS_openat, AT_FDCWD, is_executable ? "/proc/self/exe" : name, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  if (file.get() == kForbidden) return count_loss(AgentLoss::sandboxed);
  Reply reply{};
  File plan_file;
  if (!sonde.ask(Ask::plan, is_executable, name, file, reply, plan_file)) return count_loss(sonde.failure());
  if (!plan_file) return;
  const Installation installed = install_plan(map, plan_file, reply);
  if (installed.plan == nullptr) return sonde.tell_failure(installed.fault, name);
  object->image = {map.l_addr + installed.plan->image.start, map.l_addr + installed.plan->image.end};
  object->plan_size = installed.plan->resident_size;
  object->plan.store(installed.plan);
  publish_loaded_object(map.l_addr, installed.plan, reply);
}

void hook_new_objects(Connection& sonde) {
  for_each_loaded([&](link_map& map) {
    if (map.l_addr == address_of(__ehdr_start)) {
      // A debugger would resolve the agent's /proc/self/... path against its own descriptors.
      map.l_name = process.agent_path;
    } else if ((vdso_base == 0 || map.l_addr != vdso_base) && find_object(map) == nullptr) {
      hook_object(sonde, map);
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

// The range is read before the plan, because the entry may pass to another object between the two reads.
const PlanHeader* plan_if_inside(const Object& object, uintptr_t address) {
  const bool inside = address >= object.image.start && address < object.image.end;
  std::atomic_thread_fence(std::memory_order_acquire);
  return inside ? object.plan.load() : nullptr;
}

}  // namespace

uintptr_t auxiliary_value(const Elf64_auxv_t* auxiliary, uint64_t type) {
  while (auxiliary->a_type != AT_NULL && auxiliary->a_type != type) ++auxiliary;
  return auxiliary->a_type != AT_NULL ? auxiliary->a_un.a_val : 0;
}

bool open_objects() { return objects.open(kMaxObjects); }

void hook_loader(Connection& sonde, const Elf64_auxv_t* auxiliary) {
  executable_path = pointer_to<const char>(auxiliary_value(auxiliary, AT_EXECFN));
  vdso_base = auxiliary_value(auxiliary, AT_SYSINFO_EHDR);
  ArenaHeader& header = process.header();
  header.agent = address_of(__ehdr_start);
  header.agent_end = address_of(_end);
  header.thunks = address_of(sonde_thunks);
  header.finish_transfer = address_of(sonde_finish_transfer);
  header.vdso = vdso_base;
  first_namespace = find_first_namespace(auxiliary);
  for_each_loaded([&](const link_map& map) {
    if (map.l_addr == first_namespace->debug.r_ldbase) hook_object(sonde, map);
  });
}

void hook_changed_objects() {
  for (const Namespace* space = first_namespace; space != nullptr; space = next_namespace(space)) {
    if (space->debug.r_state != r_debug::RT_CONSISTENT) return;
  }
  forget_unloaded();
  if (process.header().stopped) return;
  Connection sonde;
  hook_new_objects(sonde);
}

bool is_native_code(uintptr_t address) {
  if (address >= address_of(__ehdr_start) && address < address_of(_end)) return true;
  for (const Object& object : known_objects()) {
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

CodeFacts find_code(uintptr_t address) {
  for (const Object& object : known_objects()) {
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
  for (const Object& object : known_objects()) {
    const PlanHeader* plan = object.plan.load();
    const uintptr_t start = address_of(plan);
    if (plan == nullptr || address - start >= object.plan_size) continue;
    found = {0, start, start + object.plan_size, object.map, start + plan->unwind_index};
    return true;
  }
  return false;
}

}  // namespace sonde::agent
