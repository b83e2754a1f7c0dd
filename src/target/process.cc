#include "target/process.h"

#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "base/text.h"

namespace sonde {
namespace {

// How many PID namespaces lie between that of /proc and ours.
size_t namespace_depth() {
  static const size_t depth = std::max<size_t>(values_of("/proc/self/status", "NSpid:").size(), 1) - 1;
  return depth;
}

void add_threads(const std::string& process_folder, std::vector<Thread>& threads) {
  for (const std::string& task : names_in_folder(process_folder + "/task")) {
    if (std::optional<Thread> thread = thread_in(fmt::format("{}/task/{}", process_folder, task)))
      threads.push_back(*std::move(thread));
  }
}

std::vector<Thread> by_id(std::vector<Thread> threads) {
  std::ranges::sort(threads, {}, &Thread::id);
  return threads;
}

bool exists(pid_t id) { return ::kill(id, 0) == 0 || errno != ESRCH; }

}  // namespace

std::optional<Thread> thread_in(const std::string& folder) {
  const std::vector<std::string> ids = namespace_depth() == 0 ? std::vector{std::string{base_name(folder)}}
                                                              : values_of(folder + "/status", "NSpid:");
  const std::optional<uint64_t> id =
      namespace_depth() < ids.size() ? parse_number(ids[namespace_depth()]) : std::nullopt;
  const Result<std::string> name = read_file(folder + "/comm");
  if (!id || !name) return std::nullopt;
  return Thread{static_cast<pid_t>(*id), name->substr(0, name->size() - 1)};
}

std::vector<std::string> values_of(const std::string& path, std::string_view label) {
  return values_in(read_setting(path).value_or(""), label);
}

std::vector<std::string> values_in(std::string_view text, std::string_view label) {
  for (const std::string_view line : split(text, '\n')) {
    if (!line.starts_with(label)) continue;
    const std::vector<std::string_view> words = words_of(line.substr(label.size()));
    return {words.begin(), words.end()};
  }
  return {};
}

uint64_t number_in(std::string_view text, std::string_view label, int base, uint64_t otherwise) {
  const std::vector<std::string> values = values_in(text, label);
  return values.empty() ? otherwise : parse_number(values.front(), base).value_or(otherwise);
}

Fd watch_process(pid_t pid) { return Fd{static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))}; }

bool has_ended(const Fd& watch) {
  pollfd ended{watch.get(), POLLIN, 0};
  return !watch || ::poll(&ended, 1, 0) > 0;
}

bool is_dumping_core(const std::string& folder) {
  return number_in(read_setting(folder + "/status").value_or(""), "CoreDumping:") != 0;
}

bool in_initial_pid_namespace() {
  constexpr ino_t kFirstNamespace = 0xeffffffc;
  struct stat status {};
  return ::stat("/proc/self/ns/pid", &status) != 0 || status.st_ino == kFirstNamespace;
}

std::string proc_folder(pid_t pid) {
  if (namespace_depth() == 0) return fmt::format("/proc/{}", pid);
  const Fd process = watch_process(pid);
  const std::vector<std::string> outer =
      values_of(fmt::format("/proc/self/fdinfo/{}", process.get()), "Pid:");
  return "/proc/" + (outer.empty() ? "0" : outer.front());
}

std::string root_of(pid_t pid) {
  std::string root = proc_folder(pid) + "/root";
  return may_access(root, X_OK) ? root : "";
}

Task task_of(pid_t pid, pid_t tid) {
  if (namespace_depth() == 0) return {tid, tid};
  const std::string tasks = proc_folder(pid) + "/task/";
  for (const std::string& name : names_in_folder(tasks)) {
    const std::optional<Thread> thread = thread_in(tasks + name);
    if (thread && thread->id == tid) return {tid, static_cast<pid_t>(parse_number(name).value_or(0))};
  }
  return {tid, 0};
}

Result<Fd> join_process(pid_t pid) {
  Fd process = watch_process(pid);
  const int code = errno;
  if (process) return process;
  if (!exists(pid)) return error("there is no process {}", pid);
  if (code == EINVAL || code == ENOENT)
    return error("{} is a thread, not a process; give its process, or use --tid", pid);
  return os_error(code, "cannot watch process {}", pid);
}

std::vector<Thread> threads_of(pid_t pid) {
  std::vector<Thread> threads;
  add_threads(proc_folder(pid), threads);
  return by_id(std::move(threads));
}

std::vector<pid_t> thread_ids_of(pid_t pid) {
  std::vector<pid_t> ids;
  if (namespace_depth() != 0) {
    for (const Thread& thread : threads_of(pid)) ids.push_back(thread.id);
    return ids;
  }
  for (const std::string& name : names_in_folder(proc_folder(pid) + "/task"))
    ids.push_back(static_cast<pid_t>(parse_number(name).value_or(0)));
  return ids;
}

std::vector<Thread> all_threads() {
  std::vector<Thread> threads;
  for (const std::string& name : names_in_folder("/proc")) {
    const std::string folder = "/proc/" + name;
    if (!parse_number(name)) continue;
    // A process of a neighbouring namespace has numbers at our depth too, which mean something else.
    const std::optional<Thread> leader = namespace_depth() == 0 ? std::nullopt : thread_in(folder);
    if (namespace_depth() == 0 || (leader && proc_folder(leader->id) == folder)) add_threads(folder, threads);
  }
  return by_id(std::move(threads));
}

Result<Thread> find_thread(pid_t id) {
  if (!exists(id)) return error("there is no thread {}", id);
  if (std::optional<Thread> thread = thread_in(proc_folder(id))) return *thread;
  const std::vector<Thread> all = all_threads();
  const auto found = std::ranges::find(all, id, &Thread::id);
  return found != all.end() ? *found : Thread{id, "?"};
}

std::vector<pid_t> ancestors_of(pid_t pid) {
  constexpr size_t kMostAncestors = 64;
  std::vector<pid_t> ancestors;
  for (std::string folder = proc_folder(pid); ancestors.size() < kMostAncestors;) {
    // This is the number in the namespace of /proc.
    const std::vector<std::string> number = values_of(folder + "/status", "PPid:");
    if (number.empty()) break;
    folder = "/proc/" + number.front();
    const std::optional<Thread> parent = thread_in(folder);
    if (!parent || parent->id <= 1 || parent->id == ::getpid()) break;
    ancestors.push_back(parent->id);
  }
  return ancestors;
}

std::vector<pid_t> threads_with_children(pid_t pid) {
  const std::string tasks = proc_folder(pid) + "/task/";
  std::vector<pid_t> found;
  for (const std::string& task : names_in_folder(tasks)) {
    if (values_of(tasks + task + "/children", "").empty()) continue;
    if (const std::optional<Thread> thread = thread_in(tasks + task)) found.push_back(thread->id);
  }
  return found;
}

std::vector<pid_t> descendants_of(pid_t pid) {
  std::vector<pid_t> found;
  // The lists of children have the numbers of /proc's namespace.
  for (std::vector<std::string> unvisited{proc_folder(pid)}; !unvisited.empty();) {
    const std::string tasks = unvisited.back() + "/task/";
    unvisited.pop_back();
    for (const std::string& task : names_in_folder(tasks)) {
      for (const std::string& number : values_of(tasks + task + "/children", "")) {
        const std::optional<Thread> child = thread_in("/proc/" + number);
        if (!child) continue;
        found.push_back(child->id);
        unvisited.push_back("/proc/" + number);
      }
    }
  }
  return found;
}

std::vector<pid_t> processes_since(pid_t pid) {
  const auto start_of = [](const std::string& folder) {
    return read_task_stat(folder).value_or(TaskStat{}).start_seconds;
  };
  const double since = start_of(proc_folder(pid));
  std::vector<pid_t> found;
  for (const std::string& name : names_in_folder("/proc")) {
    const std::string folder = "/proc/" + name;
    if (!parse_number(name) || start_of(folder) < since) continue;
    const std::optional<Thread> leader = thread_in(folder);
    if (leader && proc_folder(leader->id) == folder) found.push_back(leader->id);
  }
  return found;
}

// A parent is read before its children, so one that is waited for meanwhile is never counted twice.
CpuTime cpu_time_of_family(pid_t pid) {
  std::vector<pid_t> family = descendants_of(pid);
  family.insert(family.begin(), pid);
  CpuTime sum;
  for (const pid_t member : family) {
    const TaskStat stat = read_task_stat(proc_folder(member)).value_or(TaskStat{});
    sum.user_seconds += stat.own_time.user_seconds + stat.time_of_reaped_children.user_seconds;
    sum.system_seconds += stat.own_time.system_seconds + stat.time_of_reaped_children.system_seconds;
  }
  return sum;
}

Result<pid_t> process_of_thread(pid_t id) {
  TRY(find_thread(id));
  const std::vector<std::string> ids = values_of(proc_folder(id) + "/status", "NStgid:");
  if (namespace_depth() >= ids.size()) return error("/proc does not show which process thread {} is in", id);
  return static_cast<pid_t>(parse_number(ids[namespace_depth()]).value_or(0));
}

std::vector<pid_t> processes_called(std::string_view name) {
  std::vector<pid_t> found;
  for (const Thread& thread : all_threads()) {
    if (thread.name == name && watch_process(thread.id)) found.push_back(thread.id);
  }
  return found;
}

}  // namespace sonde
