// What the names in a `user:` probe stand for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "symbols/code/object_code.h"

namespace sonde {

// A loaded object, by the names that a probe may give it.
struct ObjectNames {
  std::string label;              // What results call it.
  std::vector<std::string> also;  // Its soname, and the base names of its link and of its file.
  FileId id;
  std::string path;  // With links resolved.
};

// `spelled` is the path that it was loaded or executed by.
ObjectNames name_object(const ElfFile& elf, std::string_view spelled, bool is_executable);

// The C and C++ runtimes and their kin, which a profile leaves out unless they are asked for.
bool is_runtime_library(std::string_view file_name);

// What results call a unit: its demangled name without parameters, or OBJECT+0xADDRESS.
std::string unit_name(const ObjectNames& object, const CodeUnit& unit);

// A symbol demangled, without its parameters or a clone's suffix.
std::string function_name(std::string_view symbol);

// "libc" for libc.so.6, "libpython3.11" for libpython3.11.so.1.0.
std::string_view short_name(std::string_view file_name);

// Whether a probe's object, such as "libc", means the file of this name.
bool names_object(const std::string& pattern, std::string_view file_name);
bool answers_to(const ObjectNames& object, const std::string& pattern);
bool names_symbol(const std::string& pattern, std::string_view symbol);

// False if the name is that of an IFUNC which the unit implements.
bool is_own_name(const ObjectCode& code, const CodeUnit& unit, std::string_view symbol);

// A unit that can be called, with every name that it answers to.
struct NamedUnit {
  const CodeUnit* unit;
  std::vector<std::string_view> names;
};

std::vector<NamedUnit> named_units(const ObjectCode& code);

// The first of a unit's names that the pattern matches; an unnamed unit yields an empty one.
std::optional<std::string_view> matching_name(const std::string& pattern, const ObjectNames& object,
                                              const NamedUnit& unit);

// What a pattern that matched nothing may have meant, among the object's functions and `candidates`.
std::vector<std::string> near_functions(std::string pattern, const ObjectCode& code,
                                        std::vector<std::string> candidates = {});

}  // namespace sonde
