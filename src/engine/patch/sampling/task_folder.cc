#include "engine/patch/sampling/task_folder.h"

#include <poll.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/process_memory.h"
#include "base/text.h"
#include "port/machine.h"

namespace sonde::patch {

std::optional<TaskFolder> TaskFolder::open(pid_t pid, Task task, const Fd& mapped) {
  const std::string path = proc_folder(pid);
  Result<Fd> folder = open_file(path + "/task", O_PATH | O_DIRECTORY);
  const Result<std::string> maps = read_file(fmt::format("{}/task/{}/maps", path, task.in_proc));
  struct stat status {};
  if (!folder || !maps || ::fstat(mapped.get(), &status) != 0) return std::nullopt;
  const std::string number = fmt::format(" {} ", status.st_ino);
  for (const std::string_view line : split(*maps, '\n')) {
    if (line.find(number) != std::string_view::npos && line.find("/memfd:") != std::string_view::npos)
      return TaskFolder{folder.take()};
  }
  return std::nullopt;
}

std::string TaskFolder::path_of(Task task) const {
  return fmt::format("{}/{}", proc_path(folder_), task.in_proc);
}

// Reads a file of the thread's into `room`. If that fails, there are no words and errno says why.
std::vector<std::string_view> TaskFolder::read_words(Task task, const char* name,
                                                     std::span<char> room) const {
  const Fd file{
      ::openat(folder_.get(), fmt::format("{}/{}", task.in_proc, name).c_str(), O_RDONLY | O_CLOEXEC)};
  const ssize_t size = file ? ::read(file.get(), room.data(), room.size()) : -1;
  return words_of({room.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))});
}

std::optional<TaskFolder::Schedule> TaskFolder::read_schedule(Task task) const {
  std::array<char, 128> room{};
  const std::vector<std::string_view> words = read_words(task, "schedstat", room);
  const auto number = [&](size_t word) { return parse_number(words[word]).value_or(0); };
  if (words.size() < 3 || number(2) == 0) return std::nullopt;
  return Schedule{static_cast<double>(number(0)), static_cast<double>(number(1)), number(2)};
}

std::optional<uint64_t> TaskFolder::count_sleeps(Task task) const {
  const std::vector<std::string> values = values_of(path_of(task) + "/status", "voluntary_ctxt_switches:");
  return values.empty() ? std::nullopt : parse_number(values.front());
}

// The file says "running", or gives the call's number, any arguments, the stack pointer and the program
// counter.
TaskFolder::State TaskFolder::read_state(Task task, BlockedCall& call) const {
  std::array<char, 256> room{};
  const std::vector<std::string_view> words = read_words(task, "syscall", room);
  if (words.empty()) return errno == EPERM || errno == EACCES ? State::refused : State::ended;
  if (words.size() < 3) return State::running;
  const auto number = [&](size_t word) { return parse_number(words[word], 0).value_or(UINT64_MAX); };
  call = {static_cast<int64_t>(number(0)), {}, number(words.size() - 2), number(words.size() - 1)};
  for (size_t i = 0; i < call.arguments.size() && i + 3 < words.size(); ++i)
    call.arguments[i] = number(i + 1);
  return call.pc != 0 ? State::blocked : State::ended;
}

double TaskFolder::kernel_ns(Task task) const {
  return read_task_stat(path_of(task)).value_or(TaskStat{}).own_time.system_seconds * 1e9;
}

std::optional<int> TaskFolder::cpu_of(Task task) const {
  const std::optional<TaskStat> stat = read_task_stat(path_of(task));
  return stat ? std::optional{stat->last_cpu} : std::nullopt;
}

bool TaskFolder::is_pipe(Task task, uint64_t descriptor) const {
  struct stat status {};
  return ::fstatat(folder_.get(), fmt::format("{}/fd/{}", task.in_proc, descriptor).c_str(), &status, 0) ==
             0 &&
         S_ISFIFO(status.st_mode);
}

bool TaskFolder::polls_only_pipes(Task task, const BlockedCall& call) const {
  std::array<pollfd, 8> room{};
  if (call.arguments[1] == 0 || call.arguments[1] > room.size()) return false;
  const std::span polled = std::span{room}.first(call.arguments[1]);
  return read_process(task.id, call.arguments[0], polled.data(), polled.size_bytes()) ==
             polled.size_bytes() &&
         std::ranges::all_of(polled, [&](const pollfd& one) { return one.fd < 0 || is_pipe(task, one.fd); });
}

// A select with a time-out does not count, since that is also a way to sleep.
bool TaskFolder::selects_only_pipes(Task task, const BlockedCall& call) const {
  const auto [count, readable, writable, exceptional, time_out, signals] = call.arguments;
  if (count > FD_SETSIZE || writable != 0 || time_out != 0) return false;
  fd_set set{};
  read_process(task.id, readable, &set, (count + 7) / 8);
  for (uint64_t descriptor = 0; descriptor < count; ++descriptor) {
    if (FD_ISSET(descriptor, &set) && !is_pipe(task, descriptor)) return false;
  }
  return true;
}

bool TaskFolder::awaits_child(Task task, const BlockedCall& call) const {
  switch (call.number) {
    case SYS_wait4:
    case SYS_waitid:
    case port::kVforkCall:
    case SYS_clone:
    case SYS_clone3:
    case SYS_rt_sigsuspend: return true;
    case SYS_read: return is_pipe(task, call.arguments[0]);
    case port::kPollCall:
    case SYS_ppoll: return polls_only_pipes(task, call);
    case port::kSelectCall:
    case SYS_pselect6: return selects_only_pipes(task, call);
    default: return false;
  }
}

}  // namespace sonde::patch
