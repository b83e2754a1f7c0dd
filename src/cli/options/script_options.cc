#include "cli/options/script_options.h"

#include <wordexp.h>

#include <algorithm>

#include "base/text.h"

namespace sonde {
namespace {

using script::Limits;

struct Limit {
  std::string_view name;
  int64_t Limits::*value;
  int64_t least, most;
};

constexpr Limit kLimits[] = {
    {"MAXMAPENTRIES", &Limits::array_size, 1, 100'000'000},
    {"MAXSTRINGLEN", &Limits::text_size, 16, 4096},
    {"MAXACTION", &Limits::kernel_rounds, 1, 1'000'000},
    {"MAXACTION_INTERRUPTIBLE", &Limits::sonde_rounds, 1, INT64_MAX},
    {"MAXNESTING", &Limits::nesting, 1, 1000},
    {"MAXBACKTRACE", &Limits::frames, 1, 1000},
};

// These settings keep SystemTap from ending a script for contention or load. sonde never does, so it ignores
// them.
constexpr std::string_view kNeedless[] = {"MAXSKIPPED",
                                          "MAXTRYLOCK",
                                          "TRYLOCKDELAY",
                                          "STP_NO_OVERLOAD",
                                          "STP_OVERLOAD_INTERVAL",
                                          "STP_OVERLOAD_THRESHOLD"};

Result<std::pair<std::string, std::string>> split_setting(const char* option, const std::string& setting) {
  const size_t equals = setting.find('=');
  if (equals == std::string::npos) return error("{} takes NAME=VALUE, not '{}'", option, setting);
  return std::pair{setting.substr(0, equals), setting.substr(equals + 1)};
}

Result<void> set_limit(Limits& limits, const std::string& name, const std::string& value) {
  const auto* limit = std::ranges::find(kLimits, name, &Limit::name);
  if (limit == std::end(kLimits)) {
    std::vector<std::string> names;
    for (const Limit& one : kLimits) names.emplace_back(one.name);
    return error("-D{}: sonde has no such limit; it has {}", name, listed(names));
  }
  const auto number = static_cast<int64_t>(parse_number(value, 0).value_or(0));
  if (number < limit->least || number > limit->most)
    return error("-D{} takes a number from {} to {}", name, limit->least,
                 grouped(static_cast<uint64_t>(limit->most)));
  limits.*limit->value = number;
  return {};
}

}  // namespace

void ScriptOptions::add_to(Options& options) {
  options.text("-e", "SCRIPT", text, "The script itself, in place of a file");
  options.text("-c", "COMMAND", command, "Run this as target(), and end with it");
  user.add_to(options);
  options.count("-x,--target", pid, 1, INT32_MAX, "Take this process as target(), and end with it");
  options.flag("--target-only", only_target, "Fire every probe only for the target and its descendants");
  add_descendants_option(options, descendants);
  engine.add_to(options);
  options.seconds("-T,--duration", duration, "End after this long");
  options.text("-o,--output", "FILE", output, "Print to FILE");
  options.text("--metrics", "FILE", metrics, "Write what prometheus probes give to FILE, each second");
  options.texts("-G", "NAME=VALUE", globals, "Set a global");
  options.texts("-D", "LIMIT=N", limits, "Set a limit, such as MAXMAPENTRIES, MAXSTRINGLEN or MAXACTION");
  options.texts("-I", "FOLDER", folders, "Look for functions, aliases and macros here too");
  options.count("-s", megabytes, 1, 2048, "Megabytes for events that await sonde; 16 by default");
  options.text("-l", "POINT", listed, "List the probe points that match");
  options.text("-L", "POINT", listed_with_variables, "The same, with their variables");
  options.count("-p", last_pass, 1, 5, "Stop after pass N: 1 parses, 2 says what runs where, 4 compiles");
  options.times("-v", verbosity, "Tell of each pass");
  options.text("--vp", "DIGITS", verbosities, "The same for some passes: 01 is pass 2");
  options.flag("-w", hides_warnings, "No warnings about the script itself");
  options.texts("-d", "OBJECT", modules, "Needless, like the next: every object's symbols are at hand");
  options.flag("--ldd,--all-modules", all_symbols, "");
  options.refuse("-g", "sonde has no guru mode: it runs no embedded C and never changes its target");
  options.refuse("-m,-k,-r,-R,-B,--bpf,--dyninst,--runtime,--remote,--use-server",
                 "sonde builds no module, and runs the script here and now");
  options.refuse("-b,-F,-S", "output goes to one file with -o, and switch_file() begins another");
  options.refuse("--suppress-time-limits", "-DMAXACTION=N and -DMAXACTION_INTERRUPTIBLE=N raise them");
  options.refuse("-u,-t,-W,-E,--compatible", "sonde has no such mode of SystemTap's; leave it out");
  options.refuse("--dump-functions,--dump-probe-types",
                 "docs/scripts.md lists them, and -l '**' the aliases");
  options.refuse("--pid", "-x PID --target-only does that");
  options.refuse("--suppress-handler-errors,--skip-badvars",
                 "put try and catch around what may fail, or test it with @defined");
}

Result<script::Settings> ScriptOptions::settings() const {
  script::Settings made;
  for (const std::string& setting : globals) made.globals.push_back(TRY(split_setting("-G", setting)));
  for (const std::string& setting : limits) {
    if (std::ranges::count(kNeedless, setting.substr(0, setting.find('='))) > 0) continue;
    const auto [name, value] = TRY(split_setting("-D", setting));
    TRY(set_limit(made.limits, name, value));
  }
  made.limits.text_size = (made.limits.text_size + 7) / 8 * 8;
  return made;
}

Result<std::array<size_t, 6>> ScriptOptions::verbosity_by_pass() const {
  std::array<size_t, 6> levels{};
  levels.fill(verbosity);
  const std::string digits = verbosities.value_or("");
  if (digits.size() > 5 || digits.find_first_not_of("0123456789") != std::string::npos)
    return error("--vp takes a digit for each of up to five passes, as in 01");
  for (size_t i = 0; i < digits.size(); ++i) levels[i + 1] += static_cast<size_t>(digits[i] - '0');
  return levels;
}

Result<std::vector<std::string>> ScriptOptions::command_words() const {
  if (!command) return std::vector<std::string>{};
  wordexp_t expanded{};
  const int failure = ::wordexp(command->c_str(), &expanded, WRDE_NOCMD);
  if (failure == WRDE_SYNTAX) return error("-c: a quote or bracket is not closed");
  std::vector<std::string> words{expanded.we_wordv,
                                 expanded.we_wordv + (failure == 0 ? expanded.we_wordc : 0)};
  if (failure == 0) ::wordfree(&expanded);
  if (failure == 0 && words.empty()) return error("-c needs a command");
  if (failure != 0 || words.front().find('=') != std::string::npos)
    return std::vector<std::string>{"sh", "-c", *command};
  return words;
}

}  // namespace sonde
