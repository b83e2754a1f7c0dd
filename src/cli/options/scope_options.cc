#include "cli/options/scope_options.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "base/text.h"
#include "cli/commands.h"
#include "ir/filter/filter_syntax.h"
#include "kernel/cpus.h"

namespace sonde {
namespace {

Result<std::vector<pid_t>> parse_ids(std::string_view option, const std::vector<std::string>& lists) {
  std::vector<pid_t> ids;
  for (std::string list : lists) {
    // pgrep and pidof put white space between them.
    std::ranges::replace(list, ',', ' ');
    const std::vector<std::string_view> words = words_of(list);
    if (words.empty()) return error("{} needs a number, and got nothing", option);
    for (const std::string_view word : words) {
      const uint64_t id = parse_number(word).value_or(0);
      if (id == 0 || id > INT32_MAX) return error("{} needs numbers between commas, not '{}'", option, word);
      if (std::ranges::count(ids, id) == 0) ids.push_back(static_cast<pid_t>(id));
    }
  }
  return ids;
}

}  // namespace

void UserOption::add_to(Options& options, const char* names) {
  options.text(names, "USER", name_, "Run the command as this user: a name or a number, perhaps with :GROUP");
}

Result<void> UserOption::set_command(Launch& launch, const std::vector<std::string>& command) const {
  launch.arguments = command;
  if (!name_) return {};
  if (command.empty()) return error("--user needs a command to run");
  launch.identity = TRY(find_identity(*name_));
  return {};
}

void ScopeOptions::add_options(Options& options, Letters letters) {
  options.flag("-a,--all-cpus", all_cpus_, "The whole system");
  options.texts(letters == Letters::perf ? "-C,--cpu" : "--cpu", "CPUS", cpus_,
                "All that runs on these CPUs, as in 0,2-3");
  options.texts("-p,--pid", "PIDS", processes_, "These running processes");
  options.texts(letters == Letters::perf ? "-t,--tid" : "--tid", "TIDS", threads_, "These running threads");
  add_descendants_option(options, descendants_);
  options.text("--comm", "NAME", name_, "The processes of this name, now and to come");
  user_.add_to(options, letters == Letters::strace ? "-u,--user" : "--user");
  engine_.add_to(options);
}

void EngineOption::add_to(Options& options) {
  options.choice("--engine", "ENGINE", {"auto", "hooks", "uprobes"}, name_,
                 "How to see a program's functions");
}

EngineChoice EngineOption::choice() const {
  if (name_ == "hooks") return EngineChoice::hooks;
  return name_ == "uprobes" ? EngineChoice::uprobes : EngineChoice::automatic;
}

Result<Scope> ScopeOptions::scope(bool has_command, bool needs_cpus) const {
  Scope scope;
  scope.processes = TRY(parse_ids("--pid", processes_));
  scope.threads = TRY(parse_ids("--tid", threads_));
  if (name_ == "") return error("--comm needs a name");
  // The kernel keeps only so much of a name.
  scope.name = name_.value_or("").substr(0, 15);
  const bool by_cpu = name_ || all_cpus_ || !cpus_.empty() || needs_cpus;
  if (by_cpu && !scope.is_command())
    return error("-p and -t follow tasks, and cannot be given with -a, -C, --cgroup or --comm");
  scope.takes_descendants = descendants_;
  if (descendants_ && scope.processes.empty() && (by_cpu || !has_command || !scope.threads.empty()))
    return error("--descendants needs -p, or a command that is itself the target");
  tell_of_present_children(scope);
  if (!by_cpu && (has_command || !scope.is_command())) return scope;
  const std::vector<int> online = TRY(online_cpus());
  scope.cpus = cpus_.empty() ? online : TRY(parse_cpu_list(absl::StrJoin(cpus_, ",")));
  for (const int cpu : scope.cpus) {
    if (std::ranges::count(online, cpu) == 0)
      return error("CPU {} is not online; there are {}", cpu, absl::StrJoin(online, ","));
  }
  return scope;
}

std::string ScopeOptions::description(const Scope& scope) const {
  if (!scope.processes.empty()) return fmt::format("process id '{}'", absl::StrJoin(scope.processes, ","));
  if (!scope.threads.empty()) return fmt::format("thread id '{}'", absl::StrJoin(scope.threads, ","));
  if (name_) return fmt::format("processes called '{}'", *name_);
  if (!cpus_.empty()) return fmt::format("'CPU(s) {}'", absl::StrJoin(cpus_, ","));
  return scope.cpus.empty() ? "" : "'system wide'";
}

void add_descendants_option(Options& options, bool& is_given) {
  options.flag("--descendants", is_given,
               "Take in the children that a process already has, and wait for those that outlive the target");
}

void tell_of_present_children(const Scope& scope) {
  constexpr size_t kMostListed = 3;
  if (scope.takes_descendants || scope.processes.empty()) return;
  std::vector<std::string> children;
  for (const pid_t pid : present_descendants(scope)) children.push_back(std::to_string(pid));
  if (children.empty()) return;
  tell_user(fmt::format("Note: the target already has {} ({}), which {} left out; --descendants takes {} in",
                        counted(children.size(), "child process", "child processes"),
                        listed(children, kMostListed), children.size() == 1 ? "is" : "are",
                        children.size() == 1 ? "it" : "them"));
}

Result<void> add_filter(std::string& filters, const std::string& another) {
  if (trimmed(another).empty()) return usage_error("--filter needs an expression");
  filters = filters.empty() ? another : fmt::format("({}) && ({})", filters, another);
  if (const Result<ir::Filter> parsed = ir::parse_filter(another); !parsed)
    return as_usage_error(parsed.error());
  return {};
}

Result<FilteredEvents> bind_filters(std::span<const Options::Given> given) {
  FilteredEvents bound;
  for (const auto& [option, value] : given) {
    if (option == "--event") bound.events.push_back({value});
    if (option == "--filter")
      TRY(add_filter(bound.events.empty() ? bound.leading_filter : bound.events.back().filter, value));
  }
  return bound;
}

}  // namespace sonde
