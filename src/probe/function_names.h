// What the names in a `user:` probe stand for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "symbols/code/object_code.h"

namespace sonde {

// A loaded object, by the names that a probe may give it.
struct ObjectNames {
  std::string label;                 // The name that results show.
  std::vector<std::string> aliases;  // The soname, and the base names of the link and of the file.
  FileId id;
  std::string path;  // The path with links resolved.
};

// `spelled` is the path by which the object was loaded or executed.
ObjectNames name_object(const ElfFile& elf, std::string_view spelled, bool is_executable);

// The C and C++ runtimes and their kin, which a profile leaves out unless they are asked for.
bool is_runtime_library(std::string_view file_name);

// Returns the name that results give to a unit: demangled and without parameters, or OBJECT+0xADDRESS.
std::string unit_name(const ObjectNames& object, const CodeUnit& unit);

// Demangles a symbol, and leaves out its parameters and a clone's suffix.
std::string function_name(std::string_view symbol);

// Returns "libc" for libc.so.6, and "libpython3.11" for libpython3.11.so.1.0.
std::string_view short_name(std::string_view file_name);

// Whether a probe's object, such as "libc", means the file of this name.
bool names_object(const std::string& pattern, std::string_view file_name);
bool matches_object(const ObjectNames& object, const std::string& pattern);
bool names_symbol(const std::string& pattern, std::string_view symbol);

// Whether the symbol is the unit's own or its family's, and not that of an IFUNC which the unit implements.
bool is_own_name(const ObjectCode& code, const CodeUnit& unit, std::string_view symbol);

// A unit that can be called, with every name that it answers to.
struct NamedUnit {
  const CodeUnit* unit;
  std::vector<std::string_view> names;
};

std::vector<NamedUnit> named_units(const ObjectCode& code);

// Returns the first of a unit's names that the pattern matches. An unnamed unit matches with an empty name.
std::optional<std::string_view> matching_name(const std::string& pattern, const ObjectNames& object,
                                              const NamedUnit& unit);

// Suggests what a pattern that matched nothing may have meant, from the object's functions and `candidates`.
std::vector<std::string> near_functions(std::string pattern, const ObjectCode& code,
                                        std::vector<std::string> candidates = {});

}  // namespace sonde
