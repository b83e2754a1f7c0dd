// Puts a plan into effect. No thread may be running the object's code.
#pragma once

#include <link.h>

#include "agent/shared/plan.h"
#include "agent/system/connection.h"

namespace sonde::agent {

struct Installation {
  const PlanHeader* plan;  // Null if it failed, and then the object is unchanged.
  InstallFault fault;
};

Installation install_plan(const link_map& object, const File& file, const Reply& reply);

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
