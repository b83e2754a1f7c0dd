// What the kernel and the loader will map when sonde launches a program, worked out without running it.
#pragma once

#include <string>
#include <vector>

#include "base/fd.h"

namespace sonde {

// A script's interpreter may be a script, to this depth.
constexpr int kMostInterpreters = 5;
// Returns the word after "#!", or nothing if the file is not a script.
std::string script_interpreter(const Fd& file);

// Returns the path of the program, or of a script's interpreter, and then those of its libraries in the
// loader's order. A library that cannot be found is left out.
std::vector<std::string> startup_objects(const std::string& program);

// The libraries in the folders that the program names in its RPATH or RUNPATH, where dlopen looks too.
std::vector<std::string> private_libraries(const std::string& program);

}  // namespace sonde
