// The keeper: a process of sonde's that does all of the ptrace work for injected agents.
//
// A target must not be left stopped, borrowed or half patched, and sonde may be killed at any moment. So
// sonde only gives tasks to the keeper, which takes no signals and is in a session of its own. When sonde
// ends, in whatever way, the keeper finishes the task at hand and unhooks the processes that were joined.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <set>

#include "engine/patch/keeper/injected_agent.h"
#include "engine/patch/keeper/messages.h"

namespace sonde::patch {

struct KeeperSettings {
  RunIdentity run;
  bool unhooks = false;  // Otherwise the processes are a launched command's, and keep their hooks.
  // In these processes, only the threads below and their heirs are recorded.
  std::set<pid_t> partial_processes;
  std::set<pid_t> threads;
};

class Keeper {
 public:
  using Done = std::function<void(const Result<void>&)>;

  // `on_miss` is told of each new program that could not be hooked.
  static Result<std::unique_ptr<Keeper>> start(const Fd& agent_file, const KeeperSettings& settings,
                                               Done on_miss);
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper();

  pid_t pid() const { return pid_; }

  // Call serve() when this is readable. It is closed once the keeper has gone.
  const Fd& descriptor() const { return socket_; }
  void serve();

  // Tasks are done in order, and `done` is called by serve().
  void ask(const KeeperTask& task, Done done);
  // Waits for the outcome. The task must be one for which no agent needs sonde.
  Result<void> await(const KeeperTask& task);

 private:
  Keeper(pid_t pid, Fd socket, Done on_miss)
      : pid_(pid), socket_(std::move(socket)), on_miss_(std::move(on_miss)) {}

  pid_t pid_;
  Fd socket_;
  Done on_miss_;
  std::deque<Done> waiting_;
};

// The keeper's own side. It never returns.
[[noreturn]] void run_keeper(int socket, int sonde, const Fd& agent_file, const KeeperSettings& settings);

}  // namespace sonde::patch
