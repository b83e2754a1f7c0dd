// The options of `sonde run`, which are stap's.
#pragma once

#include "cli/options/scope_options.h"
#include "script/compile/compiler.h"

namespace sonde {

struct ScriptOptions {
  std::optional<std::string> text, command, output, metrics, verbosities, listed, listed_with_variables;
  std::optional<uint64_t> pid, last_pass, megabytes;
  std::optional<double> duration;
  std::vector<std::string> globals, limits, folders, modules;
  UserOption user;
  EngineOption engine;
  size_t verbosity = 0;
  bool only_target = false, descendants = false, hides_warnings = false, all_symbols = false;

  void add_to(Options& options);

  Result<script::Settings> settings() const;
  // Indexed by the pass's number, which begins at 1.
  Result<std::array<size_t, 6>> verbosity_by_pass() const;
  // Splits the command of -c into words. A command that has shell operators is given to `sh -c`.
  Result<std::vector<std::string>> command_words() const;
};

}  // namespace sonde
