// The keeper's own side: it takes sonde's tasks, follows threads through exec, and leaves every process.
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <thread>

#include "base/close_all.h"
#include "base/text.h"
#include "engine/patch/keeper/followed_exec.h"
#include "engine/patch/keeper/joining.h"
#include "engine/patch/keeper/keeper.h"
#include "engine/patch/keeper/leaving.h"
#include "target/process.h"

namespace sonde::patch {
namespace {

using namespace std::chrono_literals;
using agent::Residence;

bool is_live_keeper(pid_t pid) {
  return read_setting(proc_folder(pid) + "/comm") == kKeeperName && !has_ended(watch_process(pid));
}

class KeeperLoop {
 public:
  KeeperLoop(int socket, int sonde, AgentImage image, const KeeperSettings& settings)
      : socket_(socket), sonde_(sonde), image_(std::move(image)), settings_(settings) {}

  void run() {
    serve_until_told_to_leave();
    for (FollowedExec& exec : execs_) exec.cancel();
    for (const Deadline limit = deadline_in(200ms); advance_execs() && !has_passed(limit);)
      await_traced_threads(limit);
    if (settings_.unhooks) leave_all();
    // The kernel would let these go without hiding the interrupt from their system calls.
    for (const Deadline limit = deadline_in(200ms); !release_stragglers() && !has_passed(limit);)
      await_traced_threads(limit);
    answer_once({});
  }

 private:
  void send(bool is_answer, const Result<void>& result) const {
    KeeperOutcome outcome{is_answer, result ? 0 : result.error().os_code, {}};
    if (!result) result.error().message.copy(outcome.failure, sizeof outcome.failure - 1);
    ::send(socket_, &outcome, sizeof outcome, MSG_NOSIGNAL | (is_answer ? 0 : MSG_DONTWAIT));
  }

  // sonde waits only so long for the last task. The keeper may go on with it afterwards.
  void answer_once(const Result<void>& result) {
    if (!std::exchange(has_answered_, true)) send(true, result);
  }

  void serve_until_told_to_leave() {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    const Fd stops{::signalfd(-1, &child, SFD_NONBLOCK)};
    for (;;) {
      await_traced_threads({});
      release_stragglers();
      advance_execs();
      std::array<pollfd, 3> watched{{{socket_, POLLIN, 0}, {sonde_, POLLIN, 0}, {stops.get(), POLLIN, 0}}};
      ::poll(watched.data(), watched.size(), -1);
      if (watched[1].revents != 0) return;
      if (watched[0].revents == 0) continue;
      KeeperTask task{};
      if (::recv(socket_, &task, sizeof task, 0) != sizeof task || task.kind == KeeperTask::Kind::leave)
        return;
      send(true, carry_out(task));
    }
  }

  Result<void> carry_out(const KeeperTask& task) {
    if (task.kind == KeeperTask::Kind::follow_exec) {
      execs_.push_back(TRY(FollowedExec::begin(task.pid, task.tid)));
      return {};
    }
    TRY(retire_unwanted_agent(task.pid));
    Joining joining{image_, settings_.run, task.pid};
    TRY(joining.examine());
    if (task.kind == KeeperTask::Kind::examine) return {};
    const bool is_whole = !settings_.partial_processes.contains(task.pid);
    Result<void> hooked = joining.hook(is_whole ? std::set<pid_t>{} : settings_.threads);
    if (joining.agent_base() != 0) agents_[task.pid] = joining.agent_base();
    return hooked;
  }

  // Returns whether some are still awaited. Injecting takes the news of other threads, so this then looks
  // again.
  bool advance_execs() {
    for (auto exec = execs_.begin(); exec != execs_.end();) {
      const FollowedExec::State state = exec->advance();
      if (state == FollowedExec::State::waiting) {
        ++exec;
        continue;
      }
      const pid_t pid = exec->pid();
      execs_.erase(exec);
      if (state == FollowedExec::State::has_started) inject(pid);
      exec = execs_.begin();
    }
    return !execs_.empty();
  }

  void inject(pid_t pid) {
    TracedThread thread{pid, pid};
    if (thread.await(deadline_in(5s)) != TracedThread::State::stopped) return;
    const Result<uint64_t> base = inject_into_new_program(image_, settings_.run, pid, thread);
    if (base && settings_.unhooks) {
      std::erase_if(agents_, [](const auto& entry) { return ::kill(entry.first, 0) != 0 && errno == ESRCH; });
      agents_[pid] = *base;
    }
    if (base || base.error().os_code == ESRCH) return;
    const std::string name = read_setting(proc_folder(pid) + "/comm").value_or("a program");
    send(false, error("{} is not hooked: {}", printable(name), base.error().message));
  }

  // The keeper of an earlier run may have been killed too, or have given up on a thread. And a child has this
  // run's agent without any hooks if it was forked while its parent was being joined. If it has the hooks as
  // well, the error's code is EEXIST.
  Result<void> retire_unwanted_agent(pid_t pid) const {
    for (const CodeMapping& first_page : InjectedAgent::find_all(TRY(code_mappings(pid)))) {
      Result<InjectedAgent> agent = InjectedAgent::at(image_, pid, first_page.start);
      const Result<agent::Control> control = agent ? agent->control() : agent.error();
      if (!control) continue;
      const bool is_own = first_page.inode == image_.elf.id().inode;
      if (is_own && control->is_patched != 0) return Error{"it is hooked already", EEXIST};
      if (!is_own && is_live_keeper(control->keeper)) continue;
      Leaving leaving{agent.take()};
      for (const Deadline limit = deadline_in(1s); !has_passed(limit); std::this_thread::sleep_for(10ms)) {
        const Result<Residence> reached = leaving.advance();
        if (!reached || *reached == Residence::retired) break;
      }
    }
    return {};
  }

  void begin_to_leave(pid_t pid, uint64_t base) {
    if (Result<InjectedAgent> agent = InjectedAgent::at(image_, pid, base))
      leavings_.try_emplace(pid, agent.take());
  }

  // A forked child has its parent's agent, and so maps this run's file. A vfork child has its parent's
  // memory, and is left with the parent. Returns whether there was any that was not known.
  bool find_forks() {
    bool has_found = false;
    for (const pid_t pid : processes_since(::getpid())) {
      if (!seen_.insert(pid).second) continue;
      const Result<std::vector<CodeMapping>> mappings = code_mappings(pid);
      for (const CodeMapping& first_page :
           InjectedAgent::find_all(mappings ? *mappings : std::span<const CodeMapping>{})) {
        const std::vector<pid_t> ancestors = ancestors_of(pid);
        if (first_page.inode != image_.elf.id().inode ||
            (!ancestors.empty() && share_memory(pid, ancestors.front())))
          continue;
        begin_to_leave(pid, first_page.start);
        has_found = true;
      }
    }
    return has_found;
  }

  // Returns why some process is not done with, if one is not.
  Result<void> advance_leavings(bool gives_up_on_stubs) {
    Result<void> shortfall;
    for (auto entry = leavings_.begin(); entry != leavings_.end();) {
      const pid_t pid = entry->first;
      const Result<Residence> reached = entry->second.advance();
      const bool is_done =
          reached ? *reached == Residence::retired || (*reached == Residence::unhooked && gives_up_on_stubs)
                  : reached.error().os_code == ESRCH;
      if (is_done) {
        entry = leavings_.erase(entry);
        continue;
      }
      if (!reached) {
        shortfall = error("process {} still has its hooks, since {}; {} will remove them as soon as it can",
                          pid, reached.error().message, kKeeperName);
      } else if (*reached == Residence::in_use && shortfall) {
        shortfall =
            error("process {} is still loading a library; {} will then remove its hooks", pid, kKeeperName);
      }
      ++entry;
    }
    return shortfall;
  }

  // A process that is still hooked may fork, so the search goes on until it has come after all of them.
  void leave_all() {
    for (const auto& [pid, base] : agents_) {
      begin_to_leave(pid, base);
      // The id of a process that has ended may have passed to a forked child.
      if (leavings_.contains(pid)) seen_.insert(pid);
    }
    Deadline time_to_answer = deadline_in(1s);
    const Deadline time_to_give_up = deadline_in(10s);
    // At first a process is stopped often, to find a moment at which its threads are out of their hooks.
    const Deadline end_of_hurry = deadline_in(300ms);
    for (std::chrono::microseconds rest = 500us;;
         rest = std::min<std::chrono::microseconds>(rest * 3 / 2, has_passed(end_of_hurry) ? 1000ms : 3ms)) {
      const size_t before = leavings_.size();
      const Result<void> shortfall = advance_leavings(has_passed(time_to_give_up));
      if (leavings_.size() < before) time_to_answer = deadline_in(1s);
      release_stragglers();
      // A vfork child whose exec was slow would keep its parent from stopping.
      advance_execs();
      if (find_forks()) {
        rest = 500us;
        continue;
      }
      if (leavings_.empty()) return;
      if (has_passed(time_to_answer)) answer_once(shortfall);
      // A thread that was slow to stop must not be kept waiting once it has.
      await_traced_threads({});
      await_traced_threads(deadline_in(rest));
    }
  }

  int socket_;
  int sonde_;
  AgentImage image_;
  const KeeperSettings& settings_;
  std::vector<FollowedExec> execs_;
  std::map<pid_t, uint64_t> agents_;  // Where each process that the keeper has entered has its agent.
  std::map<pid_t, Leaving> leavings_;
  std::set<pid_t> seen_;
  bool has_answered_ = false;
};

// The keeper holds nobody's pipe open, and gets no signal that is meant for sonde or its process group.
void detach_from_sonde(std::array<int, 3> kept) {
  ::setsid();
  ::prctl(PR_SET_NAME, kKeeperName);
  sigset_t all;
  sigfillset(&all);
  ::sigprocmask(SIG_BLOCK, &all, nullptr);
  std::signal(SIGCHLD, SIG_DFL);
  std::ranges::sort(kept);
  close_all_but(kept);
  for (int stream = 0; stream < 3; ++stream) ::open("/dev/null", O_RDWR);
  // A target stands for as long as the keeper waits for a CPU. Only root may ask for this.
  const sched_param lowest_real_time{1};
  ::sched_setscheduler(0, SCHED_FIFO, &lowest_real_time);
  ::prctl(PR_SET_TIMERSLACK, 1000L);
}

}  // namespace

void run_keeper(int socket, int sonde, const Fd& agent_file, const KeeperSettings& settings) {
  detach_from_sonde({socket, sonde, agent_file.get()});
  Result<AgentImage> image = AgentImage::read(agent_file);
  if (!image) ::_exit(1);
  KeeperLoop{socket, sonde, image.take(), settings}.run();
  ::_exit(0);
}

}  // namespace sonde::patch
