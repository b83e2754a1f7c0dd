#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/fd.h"
#include "base/own_limits.h"
#include "base/text.h"
#include "cli/completion.h"
#include "engine/ftrace/journal.h"

namespace sonde {
namespace {

constexpr std::array kCommands = {
    Command{"list", list_command, "What can I probe?"},
    Command{"stat", stat_command, "How often does it happen?"},
    Command{"profile", profile_command, "How many calls, and how long, per function?"},
    Command{"trace", trace_command, "What happened, with which arguments?"},
    Command{"callers", callers_command, "Who calls it?"},
    Command{"graph", graph_command, "What runs beneath it?"},
    Command{"record", record_command, "Where does CPU time go?"},
    Command{"ftrace", ftrace_command, "Keep a kernel trace"},
    Command{"report", report_command, "Show or convert a recording"},
    Command{"run", run_command, "Run a SystemTap script"},
    Command{"probe", probe_command, "Name a probe for other tools"},
    Command{"doctor", doctor_command, "What works on this machine, and why not?"},
};

std::string overview() {
  std::string text = "Usage: sonde COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Command& command : kCommands)
    text += fmt::format("  {:<10}{}\n", command.name, command.question);
  return text +
         "\n`sonde COMMAND --help` gives a command's options and examples; `sonde --version`, the version.\n";
}

int print(int stream, std::string_view text, int status) {
  return write_all(stream, text, "help") ? status : kFailure;
}

int run(const Command& command, Arguments arguments) {
  ftrace::sweep_journals();
  const int status = command.run(arguments);
  if (!ran_out_of_descriptors()) return status;
  tell_user(
      "Too many open files: for lack of a descriptor, something may be missing from the result; raise "
      "`ulimit -Hn`");
  return status != 0 ? status : kFailure;
}

int run(std::vector<std::string> words) {
  if (words.empty()) return print(STDERR_FILENO, overview(), kUsageError);
  if (words[0] == "--version" || words[0] == "version")
    return print(STDOUT_FILENO, "sonde " SONDE_VERSION "\n", 0);
  if (words[0] == "--complete" && words.size() == 3)
    return print(STDOUT_FILENO, complete_line(kCommands, words[1], words[2]), 0);
  if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    if (words.size() == 1) return print(STDOUT_FILENO, overview(), 0);
    words = {words[1], "--help"};
  }
  std::vector<std::string> names;
  for (const Command& command : kCommands) {
    if (command.name == words[0]) return run(command, Arguments{words}.subspan(1));
    names.emplace_back(command.name);
  }
  const std::vector<std::string> near = near_matches(words[0], names);
  return fail(
      error("unknown command '{}'; {}", printable(words[0]),
            near.empty() ? "`sonde --help` lists them" : fmt::format("did you mean {}?", near.front())),
      kUsageError);
}

}  // namespace

void tell_user(std::string_view message) {
  // A path or a name in the message may hold control characters, which must not reach a terminal.
  std::string text = "sonde: ";
  for (size_t start = 0; start <= message.size();) {
    const size_t end = std::min(message.find('\n', start), message.size());
    text += printable(message.substr(start, end - start)) + "\n";
    start = end + 1;
  }
  print(STDERR_FILENO, text, 0);
}

}  // namespace sonde

int main(int count, char** words) {
  // glibc sets up its heap at the first use, without a lock. Where a sanitizer has replaced malloc, that
  // would be a call of malloc_trim by two threads at once.
  ::malloc_trim(0);
  std::set_new_handler([] {
    ::_exit(sonde::print(STDERR_FILENO, "sonde: out of memory; `ulimit -v` or `ulimit -d` may be the limit\n",
                         sonde::kFailure));
  });
  const int status = sonde::run_beyond_limits([&] {
    return sonde::run({words + std::min(count, 1), words + count});
  });
  // A thread may still be planning hooks that nobody waits for, so static objects are not destroyed.
  std::fflush(nullptr);
  std::quick_exit(status);
}
