// A command's options. CLI11 does the parsing, and is compiled once, behind this.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "cli/help.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace sonde {

using Arguments = std::span<const std::string>;

// Parses a number followed by one of ns, us, ms, s, m and h, and yields nanoseconds.
std::optional<double> parse_time(std::string_view text);

// `names` are as in "-e,--event", and `kind` stands for the value in help, as in "PROBE".
class Options {
 public:
  enum class Words {
    anywhere,  // Options may follow the other words, as they may follow files.
    command,   // The first word that is no option begins a command, and ends the options.
  };

  Options(std::string command, std::string usage, std::string summary, std::string examples, Words words);
  Options(const Options&) = delete;
  Options& operator=(const Options&) = delete;
  ~Options();

  // Help lists the options that follow under this title.
  void begin_group(const char* title);

  void flag(const char* names, bool& set, const char* help);
  void text(const char* names, const char* kind, std::optional<std::string>& value, const char* help);
  void texts(const char* names, const char* kind, std::vector<std::string>& values, const char* help);
  // The value may be left out, and is then empty.
  void optional_text(const char* names, const char* kind, std::optional<std::string>& value,
                     const char* help);
  // Counts how often a flag is given.
  void times(const char* names, size_t& count, const char* help);
  // Options whose order among each other matters share one list. `option` is the last of the names.
  struct Given {
    std::string option;
    std::string value;
  };
  void in_order(const char* names, const char* kind, std::vector<Given>& all, const char* help);
  void flag_in_order(const char* names, std::vector<Given>& all, const char* help);
  void choice(const char* names, const char* kind, const std::vector<std::string>& choices,
              std::optional<std::string>& value, const std::string& help);
  void count(const char* names, std::optional<uint64_t>& value, uint64_t least, uint64_t most,
             const char* help);
  void seconds(const char* names, std::optional<double>& value, const char* help);

  // Refuses, with a reason, an option that users may expect and that the command lacks.
  void refuse(const char* names, const char* why);

  // Yields the words that are not options. If help was asked for, it prints that and yields nothing.
  Result<std::optional<std::vector<std::string>>> parse(Arguments arguments);

  // Runs a command only as far as its call of parse(), and prints nothing.
  static CommandHelp help_of(int (*command)(Arguments));

 private:
  CommandHelp help() const;
  Error unknown_option(const std::string& word) const;

  std::unique_ptr<CLI::App> app_;
  std::string usage_;
  std::string examples_;
  std::map<const CLI::Option*, std::vector<std::string>> choices_;
  std::vector<std::pair<std::string, const char*>> refused_;
};

}  // namespace sonde
