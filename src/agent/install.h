// Puts a plan into effect.
#pragma once

#include "agent/shared/plan.h"
#include "agent/system/connection.h"

namespace sonde::agent {

struct Installation {
  PlanHeader* plan = nullptr;  // Null if it failed, and then the object is unchanged.
  size_t size = 0;             // How much of the plan is mapped.
  InstallFault fault{};
};

enum class Patching {
  now,        // No thread may be running the object's code.
  by_keeper,  // The object is not touched, and need not even be there any more.
};

// The first step maps the plan near its object. The second completes the stubs, and patches the object.
Installation map_plan(const ObjectPlace& object, const File& file, const Reply& reply);
Installation complete_plan(const Installation& mapped, uintptr_t base, const Reply& reply, Patching patching);

template <typename Entry>
struct Entries {
  const Entry* first;
  const Entry* last;
  const Entry* begin() const { return first; }
  const Entry* end() const { return last; }
};

template <typename Entry>
Entries<Entry> entries(const PlanHeader& plan, PlanTable table) {
  const auto* first = pointer_to<const Entry>(address_of(&plan) + table.offset);
  return {first, first + table.count};
}

}  // namespace sonde::agent
