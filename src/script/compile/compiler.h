// Compiles a script to a program that is ready to run.
#pragma once

#include "script/compile/tree.h"

namespace sonde::script {

struct Settings {
  Limits limits;
  std::vector<std::pair<std::string, std::string>> globals;  // Initial values, by name.
};

// Adds warnings to the environment's notes. The program must not outlive the environment.
Result<std::unique_ptr<Program>> compile(Environment& env, const Settings& settings);

// Returns a line for each point that the script's one probe matches, for -l. `with_variables` adds what a
// handler can read there, for -L.
Result<std::vector<std::string>> list_points(Environment& env, bool with_variables);

// Lists the program's globals, functions and probes, and where each is kept or runs, for -p2. `left_out` has
// the reason for each site that cannot be hooked.
std::string describe(const Program& program, const std::map<const Site*, std::string>& left_out = {});

}  // namespace sonde::script
