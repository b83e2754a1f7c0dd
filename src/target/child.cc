#include "target/child.h"

#include <absl/strings/str_split.h>
#include <linux/capability.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/own_limits.h"
#include "base/text.h"
#include "kernel/rights.h"

namespace sonde {
namespace {

// A shell's exit statuses for a command that cannot be run.
constexpr int kNotExecutable = 126;
constexpr int kNotFound = 127;

// Set if a Ctrl-C came from the terminal, which has then sent it to the command too.
bool terminal_has_interrupted = false;

int why_not_executable(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return errno;
  if (S_ISDIR(status.st_mode)) return EISDIR;
  return S_ISREG(status.st_mode) && ::access(path.c_str(), X_OK) == 0 ? 0 : EACCES;
}

Error cannot_run(int code, std::string_view what, int exit_status) {
  Error failure = os_error(code, "cannot run {}", printable(what));
  failure.exit_status = exit_status;
  return failure;
}

std::vector<char*> pointers_to(const std::vector<std::string>& words, std::vector<char*> pointers = {}) {
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<char*> environment_for(const Launch& launch) {
  char** end = environ;
  while (*end != nullptr) ++end;
  std::vector<char*> variables{environ, end};
  for (size_t i = 0; launch.identity && i < launch.identity->environment.size(); ++i) {
    const std::string& own = launch.identity->environment[i];
    const std::string name = own.substr(0, own.find('=') + 1);
    std::erase_if(variables, [&](std::string_view variable) { return variable.starts_with(name); });
    variables.push_back(const_cast<char*>(own.c_str()));
  }
  return pointers_to(launch.extra_environment, std::move(variables));
}

double seconds_of(const timeval& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

// Replaces sonde's copy of a pipe or socket with /dev/null, so that the other end sees the command close it.
void release_pipe(int stream) {
  struct stat status {};
  if (::fstat(stream, &status) != 0 || (::fcntl(stream, F_GETFD) & FD_CLOEXEC) != 0 ||
      (!S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode))) {
    return;
  }
  if (const Result<Fd> null = open_file("/dev/null", O_RDWR)) ::dup2(null->get(), stream);
}

bool confers_privilege(const std::string& path) {
  struct stat status {};
  return (::stat(path.c_str(), &status) == 0 && (status.st_mode & (S_ISUID | S_ISGID)) != 0) ||
         ::getxattr(path.c_str(), "security.capability", nullptr, 0) > 0;
}

// Lets a seized child run until its exec has succeeded. Returns false if the child ends first.
bool run_to_exec(pid_t pid) {
  for (;;) {
    siginfo_t stop{};
    if (::waitid(P_PID, static_cast<id_t>(pid), &stop, WEXITED | WSTOPPED | WNOWAIT) != 0) {
      if (errno == EINTR) continue;
      return false;
    }
    if (stop.si_code != CLD_TRAPPED) return false;
    const int event = stop.si_status >> 8;
    if (event == PTRACE_EVENT_EXEC) return true;
    if (event == PTRACE_EVENT_STOP && (stop.si_status & 0xff) != SIGTRAP) {
      ::ptrace(PTRACE_LISTEN, pid, 0, 0);  // A group stop: the child stays stopped until SIGCONT.
    } else {
      ::ptrace(PTRACE_CONT, pid, 0, long{event == 0 ? stop.si_status : 0});
    }
  }
}

}  // namespace

Result<std::string> find_command(const std::string& word) {
  if (word.find('/') != std::string::npos) {
    if (const int code = why_not_executable(word))
      return cannot_run(code, word, code == ENOENT ? kNotFound : kNotExecutable);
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
  if (denied) return cannot_run(EACCES, word, kNotExecutable);
  const std::string hint =
      why_not_executable(word) == 0 ? fmt::format("; did you mean ./{}?", printable(word)) : "";
  return Error{fmt::format("cannot run {}: no such command in PATH{}", printable(word), hint), ENOENT,
               kNotFound};
}

Result<StopSignals> StopSignals::install() {
  sigset_t caught;
  sigemptyset(&caught);
  for (const int number : {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXFSZ})
    sigaddset(&caught, number);
  struct sigaction hangup {};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&caught, SIGHUP);  // nohup has it ignored.
  StopSignals signals;
  signals.signals_ = Fd{::signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK)};
  if (!signals.signals_) return os_error(errno, "cannot watch for Ctrl-C");
  // The sampler reads SIGCHLD from a descriptor of its own.
  sigaddset(&caught, SIGCHLD);
  ::pthread_sigmask(SIG_BLOCK, &caught, &signals.original_);
  // With SIGCHLD ignored, the kernel would throw the command's exit status away.
  for (const int number : {SIGCHLD, SIGPIPE, SIGXFSZ})
    signals.original_handlers_.emplace_back(number,
                                            std::signal(number, number == SIGCHLD ? SIG_DFL : SIG_IGN));
  ::getrlimit(RLIMIT_NOFILE, &signals.original_files_);
  const rlimit raised{signals.original_files_.rlim_max, signals.original_files_.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &raised);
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
    terminal_has_interrupted |= details.ssi_signo == SIGINT && details.ssi_code == SI_KERNEL;
  }
  return stop;
}

void StopSignals::restore_for_command() const {
  for (const auto& [number, handler] : original_handlers_) std::signal(number, handler);
  ::setrlimit(RLIMIT_NOFILE, &original_files_);
  ::pthread_sigmask(SIG_SETMASK, &original_, nullptr);
}

Result<Child> Child::start(const Launch& launch, const StopSignals& signals) {
  const std::vector<char*> arguments = pointers_to(launch.arguments);
  const std::vector<char*> environment = environment_for(launch);

  termios terminal{};
  const bool has_terminal = ::tcgetattr(STDIN_FILENO, &terminal) == 0;
  // The child waits on this socket to be started, and sends an errno on it if the command cannot be run.
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return os_error(errno, "cannot start {}", launch.path);
  Fd ours{ends[0]};
  Fd theirs{ends[1]};
  int code = 0;
  const pid_t pid = ::fork();
  if (pid < 0) return os_error(errno, "cannot start {}", launch.path);
  if (pid == 0) {
    ours.reset();
    signals.restore_for_command();
    if (launch.inherited_file >= 0) ::fcntl(launch.inherited_file, F_SETFD, 0);
    if (launch.lets_sonde_trace) ::prctl(PR_SET_PTRACER, ::getppid());
    if (launch.lets_sonde_trace && ::write(theirs.get(), &code, sizeof code) < 0) ::_exit(kNotExecutable);
    if (::read(theirs.get(), &code, sizeof code) <= 0) ::_exit(kNotExecutable);
    if (launch.identity) code = launch.identity->assume();
    if (launch.last_step && code == 0) code = launch.last_step();
    restore_inherited_limits();
    if (code == 0 && ::execvpe(launch.path.c_str(), arguments.data(), environment.data()) != 0) code = errno;
    ::_exit(::write(theirs.get(), &code, sizeof code) < 0 ? kNotExecutable : kNotFound);
  }
  theirs.reset();
  // The child says when it has called PR_SET_PTRACER, so that before_exec can trace it.
  if (launch.lets_sonde_trace && ::read(ours.get(), &code, sizeof code) < 0)
    return os_error(errno, "cannot start {}", launch.path);
  Child child{pid, watch_process(pid), has_terminal ? std::optional{terminal} : std::nullopt};
  Result<void> ready;
  if (!child.watch_)
    ready = os_error(errno, "cannot watch {}", launch.path);
  else if (launch.before_exec)
    ready = launch.before_exec(pid);
  if (!ready) {
    ours.reset();
    child.wait();
    return ready.error();
  }
  if (!launch.will_repeat) release_pipe(STDIN_FILENO);
  if (!launch.will_repeat && !launch.keep_output) release_pipe(STDOUT_FILENO);
  // Under a tracer that lacks the capability, the program would not get its privilege.
  const bool is_seized = launch.after_privileged_exec && confers_privilege(launch.path) &&
                         has_own_capability(CAP_SYS_PTRACE) &&
                         ::ptrace(PTRACE_SEIZE, pid, 0, long{PTRACE_O_TRACEEXEC}) == 0;
  if (::write(ours.get(), &code, sizeof code) < 0) return child;
  if (is_seized && run_to_exec(pid)) {
    launch.after_privileged_exec(pid);
    ::ptrace(PTRACE_DETACH, pid, 0, 0);
  }
  if (::read(ours.get(), &code, sizeof code) <= 0) return child;
  child.wait();
  return cannot_run(code,
                    launch.path + (code == ENOENT ? "'s interpreter" : "") +
                        (launch.identity ? " as user " + launch.identity->name : ""),
                    kNotExecutable);
}

Child::Ending Child::wait() {
  int status = 0;
  rusage usage{};
  while (::wait4(pid_, &status, 0, &usage) < 0 && errno == EINTR) {
  }
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (signal != 0) restore_terminal();
  return {signal != 0 ? 128 + signal : WEXITSTATUS(status), signal, seconds_of(usage.ru_utime),
          seconds_of(usage.ru_stime)};
}

void Child::terminate() {
  constexpr int kGraceMs = 1000;
  pollfd ended{watch_.get(), POLLIN, 0};
  if (terminal_has_interrupted) ::poll(&ended, 1, kGraceMs);
  ::kill(pid_, SIGTERM);
  if (::poll(&ended, 1, kGraceMs) > 0) wait();
  restore_terminal();
}

void Child::restore_terminal() const {
  if (terminal_ && ::tcgetpgrp(STDIN_FILENO) == ::getpgrp()) ::tcsetattr(STDIN_FILENO, TCSANOW, &*terminal_);
}

}  // namespace sonde
