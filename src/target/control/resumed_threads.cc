#include "target/control/resumed_threads.h"

#include <chrono>
#include <map>
#include <thread>

#include "base/text.h"
#include "target/process.h"

namespace sonde {
namespace {

constexpr uint64_t kMomentNs = 500'000;

// Returns nothing unless the thread is running or waiting for a CPU.
std::optional<uint64_t> running_ns_of(const std::string& folder) {
  const std::optional<TaskStat> stat = read_task_stat(folder);
  if (!stat || stat->state != 'R') return std::nullopt;
  const std::string times = read_setting(folder + "/schedstat").value_or("");
  return parse_number(times.substr(0, times.find(' '))).value_or(0);
}

}  // namespace

void await_resumed_threads(std::span<const pid_t> processes) {
  using namespace std::chrono_literals;
  std::map<std::string, uint64_t> runnable;
  for (const pid_t pid : processes) {
    const std::string tasks = proc_folder(pid) + "/task/";
    for (const std::string& name : names_in_folder(tasks)) {
      if (const std::optional<uint64_t> so_far = running_ns_of(tasks + name))
        runnable[tasks + name] = *so_far;
    }
  }
  const auto enough = std::chrono::steady_clock::now() + 1s;
  while (!runnable.empty() && std::chrono::steady_clock::now() < enough) {
    std::this_thread::sleep_for(1ms);
    std::erase_if(runnable, [](const auto& thread) {
      const std::optional<uint64_t> so_far = running_ns_of(thread.first);
      return !so_far || *so_far > thread.second + kMomentNs;
    });
  }
}

}  // namespace sonde
