#include "cli/commands.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "base/text.h"
#include "capture/live_run.h"
#include "view/text/remarks.h"

namespace sonde {

void tell_caveats(const Losses& losses, const std::vector<std::string>& notes) {
  for (const Remark& caveat : caveats(losses, notes)) tell_user(caveat.text);
}

void tell_shortfalls(const RunFacts& facts, const std::vector<std::string>& errors) {
  constexpr size_t kMostNamed = 10;
  const std::vector<SkippedFunction>& skipped = facts.skipped;
  tell_caveats(facts.losses, facts.notes);
  for (size_t i = 0; i < skipped.size() && i < kMostNamed; ++i)
    tell_user(fmt::format("Note: {} ({}) is not traced: {}", skipped[i].name, skipped[i].object,
                          skipped[i].reason));
  if (skipped.size() > kMostNamed)
    tell_user(fmt::format("Note: nor are {} more", grouped(skipped.size() - kMostNamed)));
  for (const std::string& miss : errors) tell_user(miss);
}

// Options may come before the probe and after it, so the words are parsed in two passes.
int with_probe_first(const ProbeFirst& command, const std::function<void(Options&)>& add_options,
                     Arguments arguments,
                     const std::function<int(const std::string&, const std::vector<std::string>&)>& body) {
  const auto parse = [&](Arguments words, auto next) {
    Options options{command.name, fmt::format("{} [OPTIONS] [[--] COMMAND [ARGUMENTS]]", command.word),
                    command.summary, command.examples, Options::Words::command};
    add_options(options);
    return with_words(options, words, next);
  };
  return parse(arguments, [&](const std::vector<std::string>& rest) {
    if (rest.empty() ||
        (rest.size() < arguments.size() && arguments[arguments.size() - rest.size() - 1] == "--"))
      return fail(error("no {}; try: sonde {} {} -- ls -l", absl::AsciiStrToLower(command.word), command.name,
                        command.sample),
                  kUsageError);
    return parse(arguments.last(rest.size() - 1),
                 [&](const std::vector<std::string>& words) { return body(rest.front(), words); });
  });
}

int status_after(RunEnding& ending, StopSignals& signals, int own_status, bool tells_of_signal) {
  std::vector<std::string> notes;
  ending.await_command(signals, notes);
  if (tells_of_signal) std::ranges::for_each(notes, tell_user);
  return ending.status != 0 ? ending.status : own_status;
}

int status_after_summary(RunEnding& ending, const std::vector<std::string>& errors,
                         const Result<void>& written) {
  ending.terminate_command();
  for (const std::string& miss : errors) tell_user(miss);
  if (!written) return fail(written.error());
  return ending.status == 0 && !errors.empty() ? kFailure : ending.status;
}

}  // namespace sonde
