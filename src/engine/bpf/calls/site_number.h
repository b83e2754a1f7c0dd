// Many sites of calls share a handler. These are the fields of the number that tells them apart.
#pragma once

#include "engine/bpf/codegen/cookie.h"
#include "ir/builder.h"

namespace sonde::bpf::site_field {

constexpr BitField kCounter{0, 20};  // The function's first counter.
// The next five are those of a ProbePoint.
constexpr BitField kEnters{kCounter.end(), 1};
constexpr BitField kLeaves{kEnters.end(), 1};
constexpr BitField kHasResult{kLeaves.end(), 1};
constexpr BitField kLoopsToEntry{kHasResult.end(), 1};
constexpr BitField kCondition{kLoopsToEntry.end(), 5};
// The next two are for the UprobeMeter.
constexpr BitField kIsStepped{kCondition.end(), 1};
constexpr BitField kGeneration{kIsStepped.end(), 1};
constexpr BitField kSchema{kGeneration.end(), 20};
static_assert(kSchema.end() == cookie::kNumber.end());

// Emits the code that takes a field out of a site's number.
inline ir::Int read(ir::Int number, BitField field) {
  const ir::Int shifted = field.first == 0 ? number : number >> field.first;
  return shifted & static_cast<int64_t>(field.largest());
}

}  // namespace sonde::bpf::site_field
