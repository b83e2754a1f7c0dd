// Where a variable is at some instruction, and the way from it to a field: file->f_path.dentry.
#pragma once

#include "base/result.h"
#include "base/text.h"
#include "symbols/types/type.h"

namespace sonde {

struct Portion;

// The value is the base, and then for each of `loads`, what memory holds at the value plus that offset.
struct Place {
  enum class Base {
    in_register,  // `number` is DWARF's for it.
    constant,
    in_object,     // `number` is an address in the object, before it is loaded.
    result,        // Of the function that is returning.
    record,        // The address of a tracepoint's record,
    record_extra,  // or of the data in it that the field at `number` locates.
  };

  Base base = Base::constant;
  uint64_t number = 0;
  std::vector<int64_t> loads;
  uint32_t bit_offset = 0;  // With `bit_size`: the part of the value that is meant.
  uint32_t bit_size = 0;
  std::vector<Portion> pieces;  // Of a structure that is not in one place, in order.
};

struct Portion {
  uint64_t size;
  std::optional<Place> place;
};

struct Variable {
  std::string name;
  Type type;
  Result<Place> place;  // Or why it has none here.
  bool is_parameter = false;
  // Of a pointer to bytes that no NUL ends: the variable that counts them.
  std::string counted_by;
  bool is_unfilled = false;  // What it points at is yet to be written.
  bool is_global = false;
  bool is_result = false;  // Go describes a function's results among its parameters.
};

// What can be named at a site.
struct Signature {
  std::vector<Variable> variables;
  Type result = integer_type();
  std::string why_no_names;  // If only arg1 to arg6 are known.
  bool shows_result = true;  // Otherwise it may have none, and is there only for those who ask for it.
};

struct Value {
  Type type;
  Place place;
};

// What follows "there is no NAME": the near matches among the variables or fields, or else a list of them.
template <typename Named>
std::string other_names(std::string_view wanted, const std::vector<Named>& all, const char* prefix = "") {
  constexpr size_t kMost = 40;
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const Named& one : all) names.push_back(prefix + std::string{one.name});
  const std::vector<std::string> near = near_matches(wanted, names);
  return !near.empty() ? did_you_mean(near) : names.empty() ? "" : "; there are " + listed(names, kMost);
}

// Reads a variable's name and any `->field`, `.field` and `[index]` after it. An error has a caret under
// the fault, and the names that do exist.
Result<Value> find_value(std::string_view path, const std::vector<Variable>& variables);
// The same for a path that begins at `offset` of a longer text, which errors show.
Result<Value> find_value(std::string_view path, const std::vector<Variable>& variables,
                         std::string_view whole, size_t offset);

}  // namespace sonde
