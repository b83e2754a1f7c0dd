// The objects that the loader has mapped, and their plans.
#pragma once

#include <link.h>

#include <optional>

#include "agent/system/connection.h"
#include "port/unwind.h"

namespace sonde::agent {

// Zero if the vector has no such entry.
uintptr_t auxiliary_value(const Elf64_auxv_t* auxiliary, uint64_t type);

bool open_objects();
void close_plans();

// These three are for an injected agent. The first needs the object's code to be idle. The others are two
// steps that leave the patching to the keeper, and return why they failed, if they did.
void hook_object_at(Connection& sonde, const ObjectPlace& place, const char* name);
std::optional<InstallFault> map_object_for_keeper(const ObjectPlace& place);
std::optional<InstallFault> complete_object_for_keeper();
// The agent does not hear of what is unloaded before the keeper has patched the loader.
void forget_objects_for_keeper();

// A marker's semaphore counts its tracers, and the program may skip the marker while there are none. An
// object that the agent patches by itself has its semaphores raised at once.
void raise_semaphores();
void lower_semaphores();

// Hooks the loader, which will then call hook_changed_objects() before it runs any constructor.
void hook_loader(Connection& sonde, const Elf64_auxv_t* auxiliary);

// Hooks new objects and forgets unloaded ones. The loader holds its lock, and has run none of their code.
void hook_changed_objects();

bool is_in_loaded_object(uintptr_t address);

// False only if the address is in an object that surely has no unwinder.
bool may_be_in_unwinder(uintptr_t address);

// Whether the address is in compiled code of a loaded object.
bool is_native_code(uintptr_t address);

// Where a thread that is about to run the instruction at `address` must go on, now that patches are in place.
uintptr_t find_moved_copy(uintptr_t address);

struct CodeFacts {
  unwind::Rule rule;
  uint64_t place = 0;  // The object's number and the offset, as in a record. Zero outside the objects.
};
CodeFacts find_code(uintptr_t address);

// glibc's struct dl_find_object.
struct FoundObject {
  uint64_t flags;
  uintptr_t start;
  uintptr_t end;
  uintptr_t link_map;
  uintptr_t unwind_index;
};

// Answers _dl_find_object for an address among the stubs or in an injected agent, which the loader does not
// know of.
bool find_stubs(uintptr_t address, FoundObject& found);

}  // namespace sonde::agent
