// Where a variable is at some instruction, and the way from it to a field: file->f_path.dentry.
#pragma once

#include "base/result.h"
#include "base/text.h"
#include "symbols/types/type.h"

namespace sonde {

struct Portion;

// How to compute a value: start with the base, and for each offset in `loads`, replace the value with what
// memory holds at the value plus that offset. So a local at sp + 8 is {in_register, sp, {8}}.
struct Place {
  enum class Base {
    in_register,  // `number` is the register's DWARF number.
    constant,
    in_object,     // `number` is an address in the object, before it is loaded.
    result,        // The result of the function that is returning.
    record,        // The address of a tracepoint's record.
    record_extra,  // The address of the data that the record's __data_loc field at offset `number` locates.
  };

  Base base = Base::constant;
  uint64_t number = 0;
  std::vector<int64_t> loads;
  uint32_t bit_offset = 0;  // Unless `bit_size` is zero, only these bits of the value are meant.
  uint32_t bit_size = 0;
  std::vector<Portion> pieces;  // The parts of a structure that is not in one place, in order.
};

struct Portion {
  uint64_t size;
  std::optional<Place> place;
};

struct Variable {
  std::string name;
  Type type;
  Result<Place> place;  // The error says why the variable cannot be read here.
  bool is_parameter = false;
  // For a pointer to a buffer that no NUL ends, this names the variable that holds its length.
  std::string counted_by;
  bool is_unfilled = false;  // The variable points at a buffer that the call has yet to fill.
  bool is_global = false;
  bool is_result = false;  // Go describes a function's results among its parameters.
  // DWARF gives one place for the whole function, even for the instructions that have yet to fill it.
  bool has_fixed_place = false;
  bool has_no_place = false;  // The compiler has kept the variable nowhere in the function.

  // Whether this is one of the static locals in which the compiler puts the function's name.
  bool is_function_name() const {
    return name == "__func__" || name == "__FUNCTION__" || name == "__PRETTY_FUNCTION__";
  }
};

// What can be named at a site.
struct Signature {
  std::vector<Variable> variables;
  Type result = integer_type();
  std::string why_no_names;  // Set if only arg1 to arg6 are known.
  bool shows_result = true;  // False if there may be no result, so that it is shown only on request.
  Place result_place{Place::Base::result};
  std::optional<Result<Place>> returned_structure;  // Where the result's fields are, if it is a structure.

  Result<Place> place_of_return() const { return returned_structure.value_or(result_place); }
};

struct Value {
  Type type;
  Place place;
};

// Returns what follows "there is no NAME": the near matches among the variables or fields, or else a list.
template <typename Named>
std::string other_names(std::string_view wanted, const std::vector<Named>& all, const char* prefix = "") {
  constexpr size_t kMost = 40;
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const Named& one : all) names.push_back(prefix + std::string{one.name});
  const std::vector<std::string> near = near_matches(wanted, names);
  if (!near.empty()) return did_you_mean(near);
  return names.empty() ? "" : "; there are " + listed(names, kMost);
}

// Reads a variable's name and any `->field`, `.field` and `[index]` after it. An error has a caret under
// the fault, and the names that do exist.
Result<Value> find_value(std::string_view path, const std::vector<Variable>& variables);
// Does the same for a path that begins at `offset` of a longer text, which errors show in full.
Result<Value> find_value(std::string_view path, const std::vector<Variable>& variables,
                         std::string_view whole, size_t offset);

}  // namespace sonde
