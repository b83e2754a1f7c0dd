// The description of a command and its options. --help, the man pages and the shells' completion come from
// it.
#pragma once

#include <string>
#include <vector>

namespace sonde {

struct OptionHelp {
  std::vector<std::string> names;  // Each spelling, with its dashes.
  std::string kind;                // The value's placeholder: empty for a flag, in brackets if optional.
  std::vector<std::string> choices;
  std::string text;
  std::string group;
};

struct CommandHelp {
  std::string command;
  std::string usage;
  std::string summary;
  std::string examples;
  std::vector<OptionHelp> options;
};

// packaging/make-manual reads this layout.
std::string help_text(const CommandHelp& help);

}  // namespace sonde
