#include "script/compile/natives.h"

#include <absl/strings/str_replace.h>
#include <arpa/inet.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <ctime>

#include "base/regex_size.h"
#include "script/lower/log.h"
#include "script/run/floating_natives.h"
#include "script/run/services.h"
#include "syscall/decoder.h"

namespace sonde::script {
namespace {

Value text_value(std::string text) { return {0, std::move(text)}; }

Result<std::shared_ptr<regex_t>> compile_pattern(const std::string& pattern) {
  TRY(check_regex_size(pattern));
  auto compiled = std::make_unique<regex_t>();
  if (const int code = ::regcomp(compiled.get(), pattern.c_str(), REG_EXTENDED); code != 0) {
    std::array<char, 100> why{};
    ::regerror(code, compiled.get(), why.data(), why.size());
    return error("this is no regular expression: {}", why.data());
  }
  return std::shared_ptr<regex_t>{compiled.release(), [](regex_t* made) {
                                    ::regfree(made);
                                    delete made;
                                  }};
}

Result<Value> matches(Services& services, Arguments given) {
  constexpr size_t kMostKept = 1000;
  if (services.patterns.size() > kMostKept) services.patterns.clear();
  if (!services.patterns.contains(given[1].text))
    services.patterns.emplace(given[1].text, TRY(compile_pattern(given[1].text)));
  const regex_t& pattern = *services.patterns[given[1].text];
  std::vector<regmatch_t> found(pattern.re_nsub + 1);
  services.groups.clear();
  if (::regexec(&pattern, given[0].text.c_str(), found.size(), found.data(), 0) != 0) return Value{0};
  for (const auto& [start, end] : found)
    services.groups.push_back(
        start < 0 ? "" : given[0].text.substr(static_cast<size_t>(start), static_cast<size_t>(end - start)));
  return Value{1};
}

Result<Value> matched(Services& services, Arguments given) {
  if (services.groups.empty())
    return error("Attempted to get subexpression {} from failed match", given[0].number);
  if (static_cast<size_t>(given[0].number) >= services.groups.size())
    return error("Attempted to get nonexistent subexpression {}", given[0].number);
  return text_value(services.groups[static_cast<size_t>(given[0].number)]);
}

// Given an empty text, this continues with the rest of the previous one.
Result<Value> tokenize(Services& services, Arguments given) {
  std::string& rest = services.untokenized;
  if (!given[0].text.empty()) rest = given[0].text;
  rest.erase(0, rest.find_first_not_of(given[1].text));
  Value token = text_value(rest.substr(0, rest.find_first_of(given[1].text)));
  rest.erase(0, token.text.size() + 1);
  return token;
}

Result<Value> parse_integer(Services& /*services*/, Arguments given) {
  const char* text = given[0].text.c_str();
  const auto base = static_cast<int>(given[1].number);
  return Value{base < 0 || base == 1 || base > 36 ? 0
                                                  : static_cast<int64_t>(std::strtoull(text, nullptr, base))};
}

// The arguments are the text, the most characters to show, and whether to add quotes and mark a truncation.
Result<Value> escaped(Services& /*services*/, Arguments given) {
  const size_t most = given[1].number > 0 ? static_cast<size_t>(given[1].number) : SIZE_MAX;
  const std::string literal = literal_of(std::string_view{given[0].text}.substr(0, most));
  if (given[2].number == 0) return text_value(literal.substr(1, literal.size() - 2));
  return text_value(given[0].text.size() > most ? literal + "..." : literal);
}

// The arguments are the format, the seconds, and whether to use local time.
Result<Value> time_text(Services& /*services*/, Arguments given) {
  const time_t seconds = given[1].number;
  tm parts{};
  if ((given[2].number != 0 ? ::localtime_r(&seconds, &parts) : ::gmtime_r(&seconds, &parts)) == nullptr)
    return text_value(seconds < 0 ? "a long, long time ago..." : "far far in the future...");
  std::array<char, 256> text{};
  return text_value({text.data(), std::strftime(text.data(), text.size(), given[0].text.c_str(), &parts)});
}

Result<Value> address_text(Services& /*services*/, Arguments given) {
  const std::array<int64_t, 2> words{given[0].number, given[1].number};
  std::array<char, INET6_ADDRSTRLEN> text{};
  return text_value(::inet_ntop(AF_INET6, words.data(), text.data(), text.size()));
}

// Prints one argument of a system call, or all for -1. A buffer that the call has yet to fill is shown by its
// address.
Result<Value> argument_text(Services& services, Arguments given) {
  decode::Call call{Chunk{0, services.now.chunks.find(log::kArgumentsChunk)}.as<std::array<uint64_t, 6>>(),
                    services.now.chunks,
                    {},
                    true};
  Event event;
  event.arguments.reset(given[0].number >= 0);
  decode::Progress progress;
  const decode::Prototype& prototype = decode::prototype_of(static_cast<uint64_t>(services.now.site->number));
  print_arguments(prototype, call, {log::kBufferLimit}, progress, event);
  if (given[0].number < 0) return text_value(std::string{event.arguments.text()});
  const std::vector<Values::Typed>& typed = event.arguments.typed();
  const auto one = std::ranges::find(typed, prototype.parameters[static_cast<size_t>(given[0].number)].name,
                                     &Values::Typed::name);
  return text_value(one != typed.end() ? std::string{event.arguments.text_of(*one)} : "");
}

Result<Value> syscall_number(Services& /*services*/, Arguments given) {
  const auto call = std::ranges::find(syscalls(), given[0].text, &Syscall::name);
  return Value{call != syscalls().end() ? int64_t{call->number} : -1};
}

// The command is not waited for, unless very many are running.
Result<Value> run_shell(Services& services, Arguments given) {
  constexpr size_t kMostRunning = 64;
  std::vector<pid_t>& children = services.children;
  std::erase_if(children, [&](pid_t child) {
    return ::waitpid(child, nullptr,
                     child == children.front() && children.size() >= kMostRunning ? 0 : WNOHANG) != 0;
  });
  services.output.flush();
  const pid_t child = ::fork();
  if (child < 0) return os_error(errno, "cannot run a command");
  if (child == 0) {
    services.prepare_child();
    ::execl("/bin/sh", "sh", "-c", given[0].text.c_str(), nullptr);
    ::_exit(127);
  }
  children.push_back(child);
  return Value{};
}

Result<Value> warn(Services& services, Arguments given) {
  constexpr size_t kMostRemembered = 10'000;
  if (services.warnings.size() > kMostRemembered) services.warnings.clear();
  services.output.flush();
  if (services.warnings.insert(given[0].text).second) services.tell("WARNING: " + given[0].text);
  return Value{};
}

Result<Value> random_below(Services& services, Arguments given) {
  if (given[0].number < 1) return error("randint() needs a positive bound");
  return Value{std::uniform_int_distribution<int64_t>{0, given[0].number - 1}(services.random)};
}

Result<Value> add_metrics(Services& services, Arguments given) {
  if (given[1].number != 0) services.metrics.clear();
  services.metrics += given[0].text;
  return Value{};
}

Result<Value> switch_file(Services& services, Arguments /*given*/) {
  TRY(services.output.switch_file());
  return Value{};
}

// The arguments are a list of addresses and a style. The result has a line for each address.
Result<Value> stack_text(Services& services, Arguments given, bool of_program) {
  enum Style { kFull, kPlain, kBrief };
  Value lines;
  const std::vector<std::string_view> words = words_of(given[0].text);
  for (const std::string_view word :
       std::span{words}.first(std::min(words.size(), static_cast<size_t>(services.limits.frames)))) {
    const std::array<Value, 2> asked{{{static_cast<int64_t>(parse_number(word, 0).value_or(0))},
                                      {static_cast<int64_t>(SymbolStyle::data)}}};
    const std::string text =
        TRY((of_program ? describe_program_address : describe_kernel_address)(services, asked)).text;
    switch (given[1].number) {
      case kFull: lines.text += fmt::format(" {} : {}\n", word, text); break;
      case kBrief: lines.text += fmt::format(" {}\n", text.substr(0, text.find(" ["))); break;
      default: lines.text += text + '\n';
    }
  }
  return lines;
}

constexpr Native kNatives[] = {
    {"__matches", "nss", matches},
    {"matched", "sn", matched},
    {"ngroups", "n",
     [](Services& services, Arguments) -> Result<Value> { return Value{std::ssize(services.groups)}; }},
    {"tokenize", "sss", tokenize},
    {"strtol", "nsn", parse_integer},
    {"str_replace", "ssss",
     [](Services&, Arguments given) -> Result<Value> {
       return text_value(absl::StrReplaceAll(given[0].text, {{given[1].text, given[2].text}}));
     }},
    {"__escaped", "ssnn", escaped},
    {"__time_text", "ssnn", time_text},
    {"__ipv6_text", "snn", address_text},
    {"__argument_text", "sn", argument_text, false, kArguments},
    {"syscall_num", "ns", syscall_number},
    {"system", "ns", run_shell, true},
    {"warn", "ns", warn, true},
    {"randint", "nn", random_below},
    {"switch_file", "n", switch_file, true},
    {"__add_metrics", "nsn", add_metrics, true},
    {"__input", "s",
     [](Services& services, Arguments) -> Result<Value> { return text_value(services.input); }},
    {"__kernel_symbol", "snn", describe_kernel_address},
    {"__program_symbol", "snn", describe_program_address, false, kMappings},
    {"backtrace", "s", kernel_stack, false, kKernelStack},
    {"ubacktrace", "s", program_stack, false, kProgramStack},
    {"__kernel_lines", "ssn",
     [](Services& services, Arguments given) { return stack_text(services, given, false); }},
    {"__program_lines", "ssn",
     [](Services& services, Arguments given) { return stack_text(services, given, true); }, false, kMappings},
};

}  // namespace

std::span<const Native> natives() {
  static const std::vector<Native> all = [] {
    std::vector<Native> joined{std::begin(kNatives), std::end(kNatives)};
    joined.insert(joined.end(), floating_natives().begin(), floating_natives().end());
    return joined;
  }();
  return all;
}

Result<void> check_pattern(const std::string& pattern) {
  TRY(compile_pattern(pattern));
  return {};
}

}  // namespace sonde::script
