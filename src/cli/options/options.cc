#include "cli/options/options.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"

namespace sonde {
namespace {

// While help_of() runs a command, parse() stores its help here and parses nothing.
CommandHelp* wanted_help = nullptr;

// CLI11 carries a callback's complaint out of parse() as an exception.
[[noreturn]] void reject(const char* names, const std::string& given, std::string_view wanted) {
  const std::string_view name = names;
  throw CLI::ValidationError{
      fmt::format("{} needs {}, not '{}'", name.substr(name.rfind(',') + 1), wanted, given)};
}

}  // namespace

std::optional<double> parse_time(std::string_view text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {{"ns", 1},  {"us", 1e3}, {"ms", 1e6},
                                                            {"s", 1e9}, {"m", 60e9}, {"h", 3600e9}};
  for (const auto& [unit, factor] : kUnits) {
    double number = 0;
    if (text.ends_with(unit) &&
        absl::SimpleAtod(std::string{text.substr(0, text.size() - unit.size())}, &number) && number >= 0 &&
        number * factor < 1e18)
      return number * factor;
  }
  return std::nullopt;
}

Options::Options(std::string command, std::string usage, std::string summary, std::string examples,
                 Words words)
    : app_(std::make_unique<CLI::App>(std::move(summary), std::move(command))),
      usage_(std::move(usage)),
      examples_(std::move(examples)) {
  begin_group("Options");
  app_->set_help_flag("-h,--help", "Show this help");
  app_->allow_extras();
  app_->prefix_command(words == Words::command);
}

Options::~Options() = default;

void Options::begin_group(const char* title) { app_->option_defaults()->group(title); }

void Options::flag(const char* names, bool& set, const char* help) { app_->add_flag(names, set, help); }

void Options::text(const char* names, const char* kind, std::optional<std::string>& value, const char* help) {
  app_->add_option_function<std::string>(
          names, [&value](const std::string& given) { value = given; }, help)
      ->type_name(kind);
}

void Options::texts(const char* names, const char* kind, std::vector<std::string>& values, const char* help) {
  app_->add_option(names, CLI::callback_t{}, help)
      ->type_name(kind)
      ->take_all()
      ->each([&values](const std::string& given) { values.push_back(given); });
}

void Options::optional_text(const char* names, const char* kind, std::optional<std::string>& value,
                            const char* help) {
  text(names, kind, value, help);
  app_->get_options().back()->expected(0, 1);
}

void Options::times(const char* names, size_t& count, const char* help) {
  app_->add_flag(names, count, help);
}

void Options::in_order(const char* names, const char* kind, std::vector<Given>& all, const char* help) {
  const std::string option{split(names, ',').back()};
  app_->add_option_function<std::string>(
          names,
          [&all, option](const std::string& given) {
            all.push_back({option, given});
          },
          help)
      ->type_name(kind)
      ->trigger_on_parse();
}

void Options::flag_in_order(const char* names, std::vector<Given>& all, const char* help) {
  const std::string option{split(names, ',').back()};
  app_->add_flag_callback(
          names,
          [&all, option] {
            all.push_back({option, ""});
          },
          help)
      ->trigger_on_parse();
}

void Options::choice(const char* names, const char* kind, const std::vector<std::string>& choices,
                     std::optional<std::string>& value, const std::string& help) {
  const auto store = [=, &value](const std::string& given) {
    if (std::ranges::find(choices, given) == choices.end())
      reject(names, given, "one of " + absl::StrJoin(choices, ", "));
    value = given;
  };
  const std::string text = help + ": " + absl::StrJoin(choices, ", ");
  choices_[app_->add_option_function<std::string>(names, store, text)->type_name(kind)] = choices;
}

void Options::count(const char* names, std::optional<uint64_t>& value, uint64_t least, uint64_t most,
                    const char* help) {
  const auto store = [=, &value](const std::string& given) {
    uint64_t number = 0;
    if (!absl::SimpleAtoi(given, &number) || number < least || number > most) {
      reject(names, given, fmt::format("a whole number from {} to {}", least, most));
    }
    value = number;
  };
  app_->add_option_function<std::string>(names, store, help)->type_name("N");
}

void Options::seconds(const char* names, std::optional<double>& value, const char* help) {
  const auto store = [=, &value](const std::string& given) {
    double number = 0;
    if (!absl::SimpleAtod(given, &number)) number = parse_time(given).value_or(0) / 1e9;
    if (!std::isfinite(number) || number <= 0)
      reject(names, given, "a positive number of seconds, or a time such as 500ms or 2m");
    value = number;
  };
  app_->add_option_function<std::string>(names, store, help)->type_name("SECONDS");
}

void Options::refuse(const char* names, const char* why) {
  for (const absl::string_view name : absl::StrSplit(names, ','))
    refused_.emplace_back(std::string{name}, why);
}

CommandHelp Options::help() const {
  CommandHelp made{app_->get_name(), usage_, app_->get_description(), examples_};
  for (const CLI::Option* option : std::as_const(*app_).get_options()) {
    OptionHelp& entry = made.options.emplace_back();
    for (const std::string& letter : option->get_snames()) entry.names.push_back("-" + letter);
    for (const std::string& word : option->get_lnames()) entry.names.push_back("--" + word);
    if (option->get_items_expected_max() != 0) entry.kind = option->get_type_name();
    if (const auto found = choices_.find(option); found != choices_.end()) entry.choices = found->second;
    entry.text = option->get_description();
    entry.group = option->get_group();
  }
  return made;
}

CommandHelp Options::help_of(int (*command)(Arguments)) {
  CommandHelp help;
  wanted_help = &help;
  command({});
  wanted_help = nullptr;
  return help;
}

Error Options::unknown_option(const std::string& word) const {
  const std::string name = word.starts_with("--") ? word.substr(0, word.find('=')) : word.substr(0, 2);
  for (const auto& [refused, why] : refused_) {
    if (refused == name) return error("{} is not supported: {}", name, why);
  }
  std::vector<std::string> known;
  for (const CLI::Option* option : std::as_const(*app_).get_options()) {
    for (const std::string& spelling : option->get_lnames()) known.push_back("--" + spelling);
  }
  const std::vector<std::string> near = near_matches(name, known);
  return error("unknown option {}{}", printable(name),
               near.empty() ? "" : fmt::format("; did you mean {}?", near.front()));
}

Result<std::optional<std::vector<std::string>>> Options::parse(Arguments arguments) {
  if (wanted_help != nullptr) {
    *wanted_help = help();
    return std::optional<std::vector<std::string>>{};
  }
  try {
    app_->parse(std::vector<std::string>{arguments.rbegin(), arguments.rend()});
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", help_text(help()));
    return std::optional<std::vector<std::string>>{};
  } catch (const CLI::Error& fault) {
    return Error{printable(fault.what())};
  }
  std::vector<std::string> words = app_->remaining();
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") {
      words.erase(word);
      break;
    }
    if (word->size() > 1 && word->front() == '-') return unknown_option(*word);
    if (app_->get_prefix_command()) break;
  }
  return std::optional{std::move(words)};
}

}  // namespace sonde
