#include "ir/native/process_facts.h"

#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "target/code/mapped_code.h"
#include "target/process.h"

namespace sonde::ir {

std::optional<ProcessFacts> read_process_facts(pid_t pid) {
  using enum ProcessFact;
  const std::string folder = live_folder(pid);
  const std::string status = read_setting(folder + "/status").value_or("");
  const std::optional<TaskStat> stat = read_task_stat(folder);
  const std::vector<std::string> users = values_in(status, "Uid:");
  const std::vector<std::string> groups = values_in(status, "Gid:");
  if (!stat || users.size() < 2 || groups.size() < 2) return std::nullopt;
  const auto number = [](const std::string& text) {
    return static_cast<int64_t>(parse_number(text).value_or(0));
  };
  // The parent's number there is that of the namespace which /proc was mounted for.
  const std::optional<Thread> its_parent = thread_in(fmt::format("/proc/{}", number_in(status, "PPid:")));
  ProcessFacts facts{};
  facts[parent] = its_parent ? its_parent->id : 0;
  facts[process_group] = std::max(::getpgid(pid), 0);
  facts[session] = std::max(::getsid(pid), 0);
  facts[user] = number(users[0]);
  facts[effective_user] = number(users[1]);
  facts[group] = number(groups[0]);
  facts[effective_group] = number(groups[1]);
  facts[arguments_start] = static_cast<int64_t>(stat->arguments.start);
  facts[arguments_end] = static_cast<int64_t>(stat->arguments.end);
  facts[environment_start] = static_cast<int64_t>(stat->environment.start);
  facts[environment_end] = static_cast<int64_t>(stat->environment.end);
  return facts;
}

}  // namespace sonde::ir
