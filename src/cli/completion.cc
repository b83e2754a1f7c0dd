#include "cli/completion.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "cli/probe_completion.h"
#include "syscall/codes.h"
#include "syscall/table.h"

namespace sonde {
namespace {

using Words = std::vector<std::string>;

// Splits a line into words as a shell would, without their quotes. The last is unfinished, and may be empty.
Words typed_words(std::string_view line) {
  Words words(1);
  char quote = 0;
  bool has_begun = false;
  for (size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    if (quote == 0 && (letter == ' ' || letter == '\t' || letter == '\n')) {
      if (std::exchange(has_begun, false)) words.emplace_back();
      continue;
    }
    has_begun = true;
    if (letter == '\\' && quote != '\'') {
      words.back() += line.substr(++i, 1);
    } else if (quote == 0 && (letter == '\'' || letter == '"')) {
      quote = letter;
    } else if (letter == quote) {
      quote = 0;
    } else {
      words.back() += letter;
    }
  }
  return words;
}

Words signal_names() {
  Words names{"all", "none"};
  for (int number = 1; number <= kMostSignals; ++number) names.emplace_back(signal_name(number));
  return names;
}

// The members of a set in strace's spelling.
Words syscall_sets() {
  Words names = syscall_class_names();
  for (const Syscall& call : syscalls()) names.emplace_back(call.name);
  names.insert(names.end(), {"all", "none"});
  return names;
}

class Answer {
 public:
  explicit Answer(std::string typed, std::string what = "words")
      : what_(std::move(what)), typed_(std::move(typed)) {}

  // A name may come from someone else's file, and the shell may put it between quotes that the user has
  // opened. So a word is not offered if it has control characters, or any that a shell would interpret there.
  void offer(const std::string& word, std::string_view description = "") {
    if (word.starts_with(typed_) && printable(word) == word &&
        word.find_first_of("'\"\\`$!", typed_.size()) == std::string::npos)
      candidates_.emplace(word, description);
  }

  Answer& offer_all(const Words& words) {
    for (const std::string& word : words) offer(word);
    return *this;
  }

  std::string text() const {
    std::string lines = fmt::format("{}\n{}\n", what_, printable(typed_));
    for (const auto& [word, description] : candidates_)
      lines += fmt::format("{}{}{}\n", word, description.empty() ? "" : "\t", description);
    return lines;
  }

 private:
  std::string what_;
  std::string typed_;
  std::map<std::string, std::string> candidates_;
};

// Follows a command's words as its parser would, to learn what the last one is.
class Line {
 public:
  Line(CommandHelp help, Words later) : help_(std::move(help)), later_(std::move(later)) {}

  Answer complete(std::span<const std::string> words) {
    const OptionHelp* awaiting = nullptr;
    for (size_t i = 0;; ++i) {
      const std::string& word = words[i];
      const bool is_last = i + 1 == words.size();
      const OptionHelp* option = std::exchange(awaiting, nullptr);
      const bool is_option = !has_ended_options_ && word.starts_with('-');
      if (option != nullptr && !(option->kind.starts_with('[') && is_option)) {
        if (is_last) return value_of(*option, word);
        note(*option, word);
      } else if (is_option) {
        const auto [named, value] = take_apart(word);
        if (is_last) return named != nullptr && value ? value_of(*named, *value) : options_like(word);
        has_ended_options_ = word == "--";
        if (named != nullptr && value) note(*named, *value);
        if (named != nullptr && !value) awaiting = named;
      } else if (const std::string_view kind = next_word_kind(); kind == "COMMAND") {
        return Answer{words.back(), fmt::format("command {}", words.size() - 1 - i)};
      } else if (is_last) {
        return value_of({.kind = std::string{kind}}, word);
      }
    }
  }

 private:
  const OptionHelp* option_called(const std::string& name) const {
    const auto found = std::ranges::find_if(
        help_.options, [&](const OptionHelp& option) { return std::ranges::count(option.names, name) > 0; });
    return found != help_.options.end() ? &*found : nullptr;
  }

  // The option in this word that takes a value, if there is one, and the value if it is in the word too.
  std::pair<const OptionHelp*, std::optional<std::string>> take_apart(const std::string& word) const {
    if (word.starts_with("--")) {
      const size_t equals = word.find('=');
      const OptionHelp* option = option_called(word.substr(0, equals));
      if (option == nullptr || option->kind.empty()) return {};
      return {option, equals != std::string::npos ? std::optional{word.substr(equals + 1)} : std::nullopt};
    }
    for (size_t i = 1; i < word.size(); ++i) {
      if (const OptionHelp* option = option_called({'-', word[i]});
          option != nullptr && !option->kind.empty())
        return {option, i + 1 < word.size() ? std::optional{word.substr(i + 1)} : std::nullopt};
    }
    return {};
  }

  void note(const OptionHelp& option, const std::string& value) {
    if (option.names.back() == "--pid" || option.names.back() == "--target-ns") process_ = value;
    if (option.names.back() == "--exec") object_ = value;
  }

  std::string_view next_word_kind() {
    const bool is_first = !std::exchange(has_seen_word_, true);
    for (const std::string_view kind : {"PROBE", "FUNCTION"}) {
      if (is_first && !has_ended_options_ && help_.usage.starts_with(kind)) return kind;
    }
    for (const std::string_view kind : {"COMMAND", "PATTERN", "DEFINITION", "FILE"}) {
      if (help_.usage.find(kind) != std::string::npos) return kind;
    }
    return "";
  }

  Answer options_like(const std::string& typed) const {
    Answer answer{typed};
    for (const OptionHelp& option : help_.options) {
      for (const std::string& name : option.names) answer.offer(name, option.text);
    }
    return answer;
  }

  ProbeCompleter completer() const {
    Result<FileView> view = Error{};
    if (const std::optional<uint64_t> pid = parse_number(split(process_, ',').front()))
      view = FileView::of_process(static_cast<pid_t>(*pid));
    const auto dashes = std::ranges::find(later_, "--");
    Result<std::string> program = later_.end() - dashes > 1 ? find_command(dashes[1]) : Error{};
    const std::string& command = help_.command;
    const bool takes_calls = command == "profile" || command == "graph";
    const ProbeCompleter::Kinds kinds{
        .counters = !takes_calls && command != "trace" && command != "callers" && command != "ftrace",
        .points = !takes_calls,
        .functions = command != "ftrace"};
    return {kinds, view ? view.take() : FileView{}, program ? program.take() : ""};
  }

  Answer value_of(const OptionHelp& option, const std::string& word) const {
    const std::string& kind = option.kind;
    const std::string name = option.names.empty() ? "" : option.names.back();
    if (!option.choices.empty()) return Answer{word}.offer_all(option.choices);
    if (kind == "FILE" || kind == "PATH") return Answer{word, "files"};
    if (kind == "FOLDER") return Answer{word, "folders"};
    if (kind == "USER") return Answer{word, "users"};
    if (kind == "COMMAND") return Answer{word, "command 0"};
    if (kind == "CLOCK" || kind == "OPTION")
      return Answer{word}.offer_all(completer().listed(kind == "CLOCK" ? "clocks" : "options"));
    if (kind == "OBJECT") return Answer{word}.offer_all(completer().objects(word));
    if (name == "--del") {
      Answer answer{word};
      for (const char* groups : {"probe:*", "probe_*:*"}) answer.offer_all(completer().listed(groups));
      return answer;
    }
    // Any other value is a list, or has a prefix such as strace's "trace=", so only its last item counts.
    const std::string item = word.substr(word.find_last_of(",={!") + 1);
    Answer answer{item};
    if (name == "--pid" || name == "--target" || name == "--target-ns") return Answer{item, "pids"};
    if (kind == "KEYS")
      answer.offer_all({"comm", "pid", "cpu", "dso", "symbol", "srcline", "trace", "calls", "total", "self",
                        "mean", "max"});
    if (kind == "MODE") answer.offer_all({"fp", "dwarf"});
    if (kind == "[MODE]")
      answer.offer_all({"graph", "fractal", "flat", "folded", "none", "caller", "callee", "function",
                        "srcline", "percent", "period", "count"});
    if (help_.command == "trace" && name == "--event") {
      if (word.starts_with("status=")) return answer.offer_all({"all", "failed", "successful"});
      if (word.starts_with("signal=")) return answer.offer_all(signal_names());
      if (item == word) answer.offer_all({"signal=", "status=", "trace="});
    }
    if (kind == "SET" || word.starts_with("trace=") || word.starts_with('!'))
      return answer.offer_all(syscall_sets());
    if (kind == "PATTERN")
      answer.offer_all({"tracepoint", "hw", "sw", "cache", "pmu", "tracers", "options", "clocks"});
    if (kind == "PROBE" || kind == "PATTERN") answer.offer_all(completer().probes(item));
    if (kind.starts_with("FUNCTION")) answer.offer_all(completer().functions(item));
    if (kind == "DEFINITION" && (!item.empty() || !object_.empty()))
      answer.offer_all(completer().functions_of(object_, item));
    return answer;
  }

  CommandHelp help_;
  Words later_;
  std::string process_;
  std::string object_;
  bool has_ended_options_ = false;
  bool has_seen_word_ = false;
};

}  // namespace

std::string complete_line(std::span<const Command> commands, std::string_view before,
                          std::string_view after) {
  const Words words = typed_words(before);
  Answer answer{words.back()};
  if (words.size() == 2 || (words.size() == 3 && words[1] == "help")) {
    for (const Command& command : commands) answer.offer(std::string{command.name}, command.question);
    if (words.size() == 2)
      answer.offer_all(words[1].empty() ? Words{} : Words{"--help", "--version", "help"});
  } else if (words.size() > 2) {
    // A key press must not wait for the network.
    ::unsetenv("DEBUGINFOD_URLS");
    if (const auto command = std::ranges::find(commands, words[1], &Command::name); command != commands.end())
      answer = Line{Options::help_of(command->run), typed_words(after)}.complete(std::span{words}.subspan(2));
  }
  return answer.text();
}

}  // namespace sonde
