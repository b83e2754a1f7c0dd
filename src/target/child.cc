#include "target/child.h"

#include <absl/strings/str_split.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/text.h"

namespace sonde {
namespace {

int why_not_executable(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return errno;
  if (S_ISDIR(status.st_mode)) return EISDIR;
  return S_ISREG(status.st_mode) && ::access(path.c_str(), X_OK) == 0 ? 0 : EACCES;
}

std::vector<char*> pointers_to(const std::vector<std::string>& words, std::vector<char*> pointers = {}) {
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// sonde holds a descriptor for each process and object that it follows.
void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// Whoever is at the other end of a pipe must see it close when the command closes it.
void let_go_of(int stream) {
  struct stat status {};
  if (::fstat(stream, &status) != 0 || (::fcntl(stream, F_GETFD) & FD_CLOEXEC) != 0 ||
      (!S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode))) {
    return;
  }
  if (const Result<Fd> null = open_file("/dev/null", O_RDWR)) ::dup2(null->get(), stream);
}

}  // namespace

Result<std::string> find_command(const std::string& word) {
  if (word.find('/') != std::string::npos) {
    if (const int code = why_not_executable(word)) return os_error(code, "cannot run {}", printable(word));
    return word;
  }
  const char* search = std::getenv("PATH");
  bool denied = false;
  for (const absl::string_view folder : absl::StrSplit(search != nullptr ? search : "/usr/bin:/bin", ':')) {
    std::string path = (folder.empty() ? "." : std::string{folder}) + "/" + word;
    const int code = why_not_executable(path);
    if (code == 0) return path;
    denied |= code == EACCES && ::access(path.c_str(), F_OK) == 0;
  }
  if (denied) return os_error(EACCES, "cannot run {}", printable(word));
  const std::string hint =
      why_not_executable(word) == 0 ? fmt::format("; did you mean ./{}?", printable(word)) : "";
  return Error{fmt::format("cannot run {}: no such command in PATH{}", printable(word), hint), ENOENT};
}

Result<StopSignals> StopSignals::catch_them() {
  sigset_t caught;
  sigemptyset(&caught);
  for (const int number : {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXFSZ})
    sigaddset(&caught, number);
  struct sigaction hangup {};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&caught, SIGHUP);  // Not under nohup.
  StopSignals signals;
  signals.signals_ = Fd{::signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK)};
  if (!signals.signals_) return os_error(errno, "cannot watch for Ctrl-C");
  ::pthread_sigmask(SIG_BLOCK, &caught, &signals.original_);
  return signals;
}

StopSignals::~StopSignals() {
  if (!signals_) return;
  arrived();
  ::pthread_sigmask(SIG_SETMASK, &original_, nullptr);
}

bool StopSignals::arrived() {
  signalfd_siginfo details{};
  bool stop = false;
  while (::read(signals_.get(), &details, sizeof details) > 0) {
    stop |= details.ssi_signo == SIGINT || details.ssi_signo == SIGTERM || details.ssi_signo == SIGHUP;
  }
  return stop;
}

Fd watch_process(pid_t pid) { return Fd{static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))}; }

Result<Child> Child::start(const Launch& launch, const StopSignals& signals) {
  const std::vector<char*> arguments = pointers_to(launch.arguments);
  char** end = environ;
  while (*end != nullptr) ++end;
  const std::vector<char*> environment = pointers_to(launch.extra_environment, {environ, end});

  termios terminal{};
  const bool has_terminal = ::tcgetattr(STDIN_FILENO, &terminal) == 0;
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return os_error(errno, "cannot start {}", launch.path);
  const Fd failure_in{ends[0]};
  Fd failure_out{ends[1]};
  // With SIGCHLD ignored, the kernel would throw the exit status away.
  const sighandler_t on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t pid = ::fork();
  if (pid < 0) return os_error(errno, "cannot start {}", launch.path);
  if (pid == 0) {
    std::signal(SIGCHLD, on_child);
    ::pthread_sigmask(SIG_SETMASK, &signals.original_mask(), nullptr);
    if (launch.inherited_file >= 0) ::fcntl(launch.inherited_file, F_SETFD, 0);
    ::execvpe(launch.path.c_str(), arguments.data(), environment.data());
    const int code = errno;
    ::_exit(::write(failure_out.get(), &code, sizeof code) < 0 ? 126 : 127);
  }
  failure_out.reset();
  raise_descriptor_limit();
  let_go_of(STDIN_FILENO);
  if (!launch.keep_output) let_go_of(STDOUT_FILENO);
  // From here a closed pipe or a file size limit is an error to report, with a command to look after.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  Child child{pid, watch_process(pid), has_terminal ? std::optional{terminal} : std::nullopt};
  int code = child.watch_ ? 0 : errno;
  if (code != 0) ::kill(pid, SIGKILL);
  if (code == 0 && ::read(failure_in.get(), &code, sizeof code) <= 0) return child;
  child.wait();
  return os_error(code, "cannot run {}{}", printable(launch.path), code == ENOENT ? "'s interpreter" : "");
}

Child::Ending Child::wait() {
  int status = 0;
  while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status)) restore_terminal();
  return WIFSIGNALED(status) ? Ending{128 + WTERMSIG(status), WTERMSIG(status)}
                             : Ending{WEXITSTATUS(status), 0};
}

void Child::terminate() {
  constexpr int kGraceMs = 1000;
  ::kill(pid_, SIGTERM);
  pollfd ended{watch_.get(), POLLIN, 0};
  if (::poll(&ended, 1, kGraceMs) > 0) wait();
  restore_terminal();
}

void Child::restore_terminal() const {
  if (terminal_ && ::tcgetpgrp(STDIN_FILENO) == ::getpgrp()) ::tcsetattr(STDIN_FILENO, TCSANOW, &*terminal_);
}

}  // namespace sonde
