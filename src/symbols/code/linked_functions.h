// The functions that an object calls through its global offset table (GOT), directly or by way of the PLT.
#pragma once

#include <map>

#include "symbols/code/object_code.h"

namespace sonde {

struct LinkedFunction {
  std::string_view symbol;
  const CodeUnit*
      unit;  // Null for another object's function, and for an IFUNC, which selects its code later.
};

// Maps the address of each slot to the function that the loader puts there.
std::map<uint64_t, LinkedFunction> linked_functions(const ObjectCode& code);

}  // namespace sonde
