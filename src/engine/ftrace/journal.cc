#include "engine/ftrace/journal.h"

#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <functional>
#include <thread>

#include "base/random.h"
#include "base/text.h"
#include "kernel/rights.h"

namespace sonde::ftrace {
namespace {

constexpr const char* kFolder = "/run/sonde";

std::string path_of_journal(std::string_view name) { return fmt::format("{}/{}", kFolder, name); }

// Keeps other runs from reading, adding and removing journals.
class FolderLock {
 public:
  explicit FolderLock(const Fd& folder) : folder_(folder) { ::flock(folder.get(), LOCK_EX); }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { ::flock(folder_.get(), LOCK_UN); }

 private:
  const Fd& folder_;
};

// The kernel may close a dead run's journal a moment before its buffers.
Result<void> once_idle(const std::function<Result<void>()>& step) {
  constexpr int kMostTries = 500;
  for (int tries = 1;; ++tries) {
    Result<void> done = step();
    if (done || done.error().os_code != EBUSY || tries == kMostTries) return done;
    std::this_thread::sleep_for(std::chrono::milliseconds{10});
  }
}

// An ordinary user's run may have written the journal, and root must not do more on its word than any run
// does.
bool is_a_runs_setting(std::string_view file) {
  const bool is_of_event =
      file.starts_with("events/") && (file.ends_with("/enable") || file.ends_with("/filter"));
  const bool is_listed =
      std::ranges::count(
          words_of("buffer_percent buffer_size_kb current_tracer max_graph_depth trace_clock "
                   "tracing_cpumask tracing_on set_event_pid set_event_notrace_pid set_ftrace_pid "
                   "set_ftrace_notrace_pid"),
          file) > 0;
  return file.find("..") == std::string_view::npos &&
         (is_of_event || is_listed || file.starts_with("options/"));
}

bool may_restore(std::string_view file, std::string_view value) {
  // A list of functions also takes commands, and was empty before the run.
  const bool is_list =
      std::ranges::count(
          words_of("set_ftrace_filter set_ftrace_notrace set_graph_function set_graph_notrace"), file) > 0;
  return is_list ? value.empty() : is_a_runs_setting(file);
}

// Each line is "restore", a file and its value, or a claim and its subject, with tabs between them.
Result<void> replay(const Tracefs& tracefs, const std::string& name) {
  const Result<std::string> text = read_file(path_of_journal(name));
  if (!text) return {};
  const std::string instance = "instances/" + name;
  Result<void> outcome = once_idle([&]() -> Result<void> {
    if (::rmdir(fmt::format("{}/{}", tracefs.root(), instance).c_str()) == 0 || errno == ENOENT) return {};
    return os_error(errno, "cannot remove {} from tracefs", instance);
  });
  // Someone else holds the instance open. Its tracer must stop before the filters that hold it back are
  // lifted.
  if (!outcome) TRY(write_setting(tracefs, instance + "/current_tracer", "nop"));
  std::vector<std::string_view> lines = split(*text, '\n');
  std::ranges::reverse(lines);
  for (const std::string_view line : lines) {
    const std::vector<std::string_view> words = split(line, '\t');
    if (words.size() != 3 || words[0] != "restore" || !may_restore(words[1], words[2])) continue;
    Result<void> restored = once_idle([&] { return write_setting(tracefs, words[1], words[2]); });
    if (!restored && restored.error().os_code == EBUSY) return restored;
    if (outcome && !restored && restored.error().os_code != ENOENT) outcome = restored;
  }
  // With only the instance left to do, an empty journal has the next run try again.
  if (tracefs.has(instance)) {
    [[maybe_unused]] const int emptied = ::truncate(path_of_journal(name).c_str(), 0);
  } else {
    ::unlink(path_of_journal(name).c_str());
  }
  return outcome;
}

void sweep(const Tracefs& tracefs) {
  for (const std::string& name : names_in_folder(kFolder)) {
    const Result<Fd> file = name.starts_with("sonde-") ? open_file(path_of_journal(name)) : Error{};
    if (file && ::flock(file->get(), LOCK_EX | LOCK_NB) == 0) [[maybe_unused]]
      const Result<void> undone = replay(tracefs, name);
  }
}

// Whoever can put a journal there has its settings written to tracefs. Only a run with CAP_DAC_OVERRIDE can
// have made the folder an ordinary user's, and root takes it back rather than be locked out.
Result<Fd> open_folder() {
  Fd folder = TRY(open_file(kFolder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  struct stat status {};
  if (::fstat(folder.get(), &status) != 0) return os_error(errno, "cannot open {}", kFolder);
  const bool is_anothers = status.st_uid != 0 && status.st_uid != ::geteuid();
  if ((status.st_mode & S_IWOTH) != 0 ||
      (is_anothers &&
       (::geteuid() != 0 || ::fchown(folder.get(), 0, 0) != 0 || ::fchmod(folder.get(), 0700) != 0)))
    return error("another user can write {}, where sonde keeps what it has to undo; remove it", kFolder);
  for (const std::string& name : is_anothers ? names_in_folder(kFolder) : std::vector<std::string>{}) {
    if (::fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        (!S_ISREG(status.st_mode) || status.st_nlink > 1))
      ::unlinkat(folder.get(), name.c_str(), 0);
  }
  return folder;
}

[[noreturn]] void watch(const std::string& name) {
  ::setsid();
  ::prctl(PR_SET_NAME, "sonde-watcher");
  ::close_range(0, ~0U, 0);
  const Result<Fd> file = ::chdir("/") == 0 ? open_file(path_of_journal(name)) : Error{};
  while (file && ::flock(file->get(), LOCK_EX) != 0 && errno == EINTR) {
  }
  const Result<Tracefs> tracefs = may_access(path_of_journal(name), F_OK) ? Tracefs::open() : Error{};
  ::_exit(tracefs && !replay(*tracefs, name) ? 1 : 0);
}

}  // namespace

Result<void> write_setting(const Tracefs& tracefs, std::string_view file, std::string_view value) {
  const Fd opened = TRY(tracefs.open_file(file, O_WRONLY | O_TRUNC));
  return write_all(opened.get(), value,
                   fmt::format("'{}' to {} in tracefs", printable(value), base_name(file)));
}

void sweep_journals() {
  if (names_in_folder(kFolder).empty()) return;
  const Result<Fd> folder = open_folder();
  // Whoever holds the lock sweeps, or has just done so.
  if (!folder || ::flock(folder->get(), LOCK_EX | LOCK_NB) != 0) return;
  if (const Result<Tracefs> tracefs = Tracefs::open();
      tracefs && may_access(tracefs->root() + "/instances", W_OK))
    sweep(*tracefs);
}

Result<std::unique_ptr<Journal>> Journal::open(const Tracefs& tracefs) {
  if (!may_access(tracefs.root() + "/instances", W_OK)) {
    const int code = errno;
    return Error{"cannot make an instance in tracefs: " + why_denied("run as root, or with CAP_DAC_OVERRIDE"),
                 code};
  }
  if (::mkdir(kFolder, 0700) != 0 && errno != EEXIST)
    return os_error(errno, "cannot make {}, where sonde keeps what it has to undo", kFolder);
  Fd folder = TRY(open_folder());
  std::unique_ptr<Journal> journal{
      new Journal{tracefs, std::move(folder), fmt::format("sonde-{}-{}", ::getpid(), random_hex(4))}};
  {
    const FolderLock lock{journal->folder_};
    sweep(tracefs);
    journal->file_ =
        TRY(open_file(path_of_journal(journal->name_), O_WRONLY | O_CREAT | O_EXCL | O_APPEND, 0600));
    ::flock(journal->file_.get(), LOCK_EX);
  }
  TRY(journal->start_watcher());
  return journal;
}

// The watcher is a grandchild, so that nobody waits for it.
Result<void> Journal::start_watcher() const {
  const pid_t child = ::fork();
  if (child == 0) {
    ::setsid();
    const pid_t watcher = ::fork();
    if (watcher != 0) ::_exit(watcher < 0 ? errno : 0);
    watch(name_);
  }
  int status = 0;
  if (child > 0) ::waitpid(child, &status, 0);
  if (child > 0 && status == 0) return {};
  return os_error(child < 0 ? errno : WEXITSTATUS(status),
                  "cannot start the process that clears up after sonde");
}

Result<void> Journal::claim(std::string_view what, Claim how) {
  const FolderLock lock{folder_};
  for (const std::string& name : names_in_folder(kFolder)) {
    const std::string text = "\n" + read_setting(path_of_journal(name)).value_or("") + "\n";
    const auto has = [&](const char* kind) {
      return text.find(fmt::format("\n{}\t{}\n", kind, what)) != std::string::npos;
    };
    if (name != name_ && (has("sole") || (how == Claim::sole && has("shared"))))
      return error("the kernel has {} only once, and another run is using it ({}); wait for that to end",
                   what, name);
  }
  return write_all(file_.get(), fmt::format("{}\t{}\n", how == Claim::sole ? "sole" : "shared", what),
                   path_of_journal(name_));
}

Result<void> Journal::remember(std::string_view file, std::string_view old_value) {
  size_before_latest_ = ::lseek(file_.get(), 0, SEEK_END);
  return write_all(file_.get(), fmt::format("restore\t{}\t{}\n", file, old_value), path_of_journal(name_));
}

void Journal::forget() { INVARIANT(::ftruncate(file_.get(), size_before_latest_) == 0); }

Result<void> Journal::undo() {
  const Fd held = std::exchange(file_, {});
  if (!held) return {};
  TRY(replay(tracefs_, name_));
  // No other user would trust a folder that an ordinary user's run had left.
  if (struct stat status{}; ::fstat(folder_.get(), &status) == 0 && status.st_uid != 0) ::rmdir(kFolder);
  return {};
}

}  // namespace sonde::ftrace
