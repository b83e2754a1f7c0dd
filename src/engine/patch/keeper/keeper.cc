#include "engine/patch/keeper/keeper.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "target/process.h"

namespace sonde::patch {

Result<std::unique_ptr<Keeper>> Keeper::start(const Fd& agent_file, const KeeperSettings& settings,
                                              Done on_miss) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return os_error(errno, "cannot start {}", kKeeperName);
  Fd ours{ends[0]};
  const Fd theirs{ends[1]};
  // Other children of sonde's may hold its end of the socket open, so the keeper watches sonde itself too.
  const Fd sonde = watch_process(::getpid());
  const pid_t pid = ::fork();
  if (pid < 0) return os_error(errno, "cannot start {}", kKeeperName);
  if (pid == 0) run_keeper(theirs.get(), sonde.get(), agent_file, settings);
  return std::unique_ptr<Keeper>{new Keeper{pid, std::move(ours), std::move(on_miss)}};
}

// A keeper that is still waiting to unhook some process goes on by itself.
Keeper::~Keeper() {
  constexpr int kPatienceMs = 100;
  const Fd watch = watch_process(pid_);
  if (socket_) ::shutdown(socket_.get(), SHUT_RDWR);
  if (pollfd ended{watch.get(), POLLIN, 0}; ::poll(&ended, 1, kPatienceMs) > 0) ::waitpid(pid_, nullptr, 0);
}

void Keeper::ask(const KeeperTask& task, Done done) {
  if (!socket_) return done(error("{} has been killed", kKeeperName));
  waiting_.push_back(std::move(done));
  ::send(socket_.get(), &task, sizeof task, MSG_NOSIGNAL);
}

Result<void> Keeper::await(const KeeperTask& task) {
  std::optional<Result<void>> outcome;
  ask(task, [&](const Result<void>& given) { outcome = given; });
  while (!outcome) serve();
  return *outcome;
}

void Keeper::serve() {
  KeeperOutcome outcome{};
  const ssize_t size = ::recv(socket_.get(), &outcome, sizeof outcome, 0);
  if (size < 0 && errno == EINTR) return;
  if (size != sizeof outcome) {
    socket_.reset();
    for (const Done& done : std::exchange(waiting_, {})) done(error("{} has been killed", kKeeperName));
    return;
  }
  const std::string failure{outcome.failure, ::strnlen(outcome.failure, sizeof outcome.failure)};
  const Result<void> result = failure.empty() ? Result<void>{} : Error{failure, outcome.os_code};
  if (!outcome.is_answer) return on_miss_(result);
  const Done done = std::move(waiting_.front());
  waiting_.pop_front();
  done(result);
}

}  // namespace sonde::patch
