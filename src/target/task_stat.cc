#include "target/task_stat.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

namespace sonde {

std::optional<TaskStat> read_task_stat(const std::string& folder) {
  // These are the numbers that proc(5) gives the fields. The second is the name, which may hold anything.
  enum Field : size_t {
    kState = 3,
    kFlags = 9,
    kOwnTime = 14,
    kChildrenTime = 16,
    kStart = 22,
    kCpu = 39,
    kArguments = 48,
    kEnvironment = 50
  };
  const std::string line = read_setting(folder + "/stat").value_or("");
  const std::vector<std::string_view> fields = words_of(std::string_view{line}.substr(line.rfind(')') + 1));
  if (fields.size() <= kEnvironment + 1 - kState) return std::nullopt;
  const auto number = [&](size_t field) { return parse_number(fields[field - kState]).value_or(0); };
  const auto seconds = [&](size_t field) {
    return static_cast<double>(number(field)) / static_cast<double>(::sysconf(_SC_CLK_TCK));
  };
  return TaskStat{.state = fields.front().front(),
                  .flags = number(kFlags),
                  .own_time = {seconds(kOwnTime), seconds(kOwnTime + 1)},
                  .time_of_reaped_children = {seconds(kChildrenTime), seconds(kChildrenTime + 1)},
                  .start_seconds = seconds(kStart),
                  .last_cpu = static_cast<int>(number(kCpu)),
                  .arguments = {number(kArguments), number(kArguments + 1)},
                  .environment = {number(kEnvironment), number(kEnvironment + 1)}};
}

}  // namespace sonde
