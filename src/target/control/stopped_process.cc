#include "target/control/stopped_process.h"

#include <algorithm>
#include <set>

#include "base/fd.h"
#include "target/code/mapped_code.h"
#include "target/process.h"

namespace sonde {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestPatience = 200ms;
constexpr auto kPatienceWithChildren = 5s;

Error process_has_ended() { return {"it has ended", ESRCH}; }

Error slow_to_stop() {
  return {"one of its threads does not stop, as in a frozen cgroup or a long wait for a disk", ETIMEDOUT};
}

}  // namespace

// Forgets the threads that have ended, and returns whether all the others stand.
bool StoppedProcess::await_all(Deadline deadline) {
  for (;; await_traced_threads(deadline)) {
    threads_.remove_if([](TracedThread& thread) { return thread.poll() == TracedThread::State::gone; });
    if (std::ranges::count(threads_, TracedThread::State::running, &TracedThread::state) == 0) return true;
    if (has_passed(deadline)) return false;
  }
}

void StoppedProcess::set_finisher(const TransferFinisher& finisher) {
  finisher_ = finisher;
  for (TracedThread& thread : threads_) thread.set_finisher(finisher);
}

// A signal can stray from a thread once it is seized, and above all once it is stopped. So none is asked to
// stop before all are seized. In both steps those that signals are addressed to come last: the first thread,
// and then those that have children.
Result<void> StoppedProcess::take(std::vector<pid_t> ids) {
  const std::vector<pid_t> parents = ids.size() > 1 ? threads_with_children(pid_) : std::vector<pid_t>{};
  has_children_ |= !parents.empty();
  std::ranges::stable_partition(ids, [&](pid_t tid) { return tid != pid_; });
  std::ranges::stable_partition(ids, [&](pid_t tid) { return std::ranges::count(parents, tid) == 0; });
  if (is_dumping_core(live_folder(pid_))) return process_has_ended();
  Result<void> outcome;
  for (auto tid = ids.begin(); tid != ids.end() && outcome; ++tid) {
    const Result<void> seized = seize(pid_, *tid);
    if (seized) threads_.emplace_back(pid_, *tid, finisher_);
    if (!seized && seized.error().os_code != ESRCH) outcome = seized;
  }
  for (TracedThread& thread : threads_) thread.interrupt();
  return outcome;
}

// A thread may make another until it stops, so the list is read until it has nothing new.
Result<bool> StoppedProcess::try_to_stop_all(std::chrono::nanoseconds patience) {
  std::set<pid_t> seen;
  for (const TracedThread& thread : threads_) seen.insert(thread.id());
  const auto only_unseen = [&](std::vector<pid_t> ids) {
    std::erase_if(ids, [&](pid_t tid) { return !seen.insert(tid).second; });
    return ids;
  };
  TRY(take(only_unseen(thread_ids_of(pid_))));
  for (const Deadline deadline = deadline_in(patience + seen.size() * 50us);;) {
    if (!await_all(deadline)) {
      // A process with children is held for longer, since it would run on slowly (see resume()).
      has_children_ |= !threads_with_children(pid_).empty();
      if (!has_children_ || !await_all(deadline + kLongestPatience)) return false;
    }
    // The list skips threads if one ends as it is read. The count, taken before it, shows that.
    const uint64_t count = number_in(read_setting(proc_folder(pid_) + "/status").value_or(""), "Threads:");
    const std::vector<pid_t> listed = thread_ids_of(pid_);
    const std::vector<pid_t> unseen = only_unseen(listed);
    if (unseen.empty() && listed.size() == count) return true;
    if (has_passed(deadline + kLongestPatience)) return false;
    TRY(take(unseen));
  }
}

Result<void> StoppedProcess::stop_all(Deadline deadline) {
  const Deadline deadline_with_children = std::max(deadline, deadline_in(kPatienceWithChildren));
  // A busy machine may need longer to give each thread the CPU that it needs to stop.
  for (std::chrono::nanoseconds patience = 10ms;;
       patience = std::min<std::chrono::nanoseconds>(2 * patience, kLongestPatience)) {
    const Result<bool> stopped = try_to_stop_all(patience);
    if (stopped && *stopped) return threads_.empty() ? process_has_ended() : Result<void>{};
    // A slow thread stays traced even if this gives up, and its signals could then stray to the others
    // unseen.
    if (has_children_ && threads_.size() > 1) deadline = deadline_with_children;
    if (!stopped || has_passed(deadline)) {
      release();
      return stopped ? slow_to_stop() : stopped.error();
    }
    run_until_a_slow_thread_stands(deadline);
  }
}

// A child's signal may end one thread's call and then be taken by another. The woken thread does not stop for
// a signal that has gone, so only the end of its call shows that it was interrupted.
void StoppedProcess::resume(TracedThread& thread) const { thread.resume(has_children_); }

// The threads that have stopped run on meanwhile. They stay traced, since a signal could stray to them from a
// slow one.
void StoppedProcess::run_until_a_slow_thread_stands(Deadline deadline) {
  std::vector<TracedThread*> prompt;
  std::vector<TracedThread*> slow;
  for (TracedThread& thread : threads_)
    (thread.state() == TracedThread::State::stopped ? prompt : slow).push_back(&thread);
  const auto is_running = [](TracedThread* thread) { return thread->poll() == TracedThread::State::running; };
  for (;; await_traced_threads(deadline)) {
    for (TracedThread* thread : prompt) {
      if (!is_running(thread)) resume(*thread);
    }
    if (!std::ranges::all_of(slow, is_running) || has_passed(deadline)) return;
  }
}

Result<TracedThread*> StoppedProcess::stop_one(bool takes_all, Deadline deadline) {
  // Letting go of threads would cut their transfers short. So once there are some, a refusal is left for
  // stop_all() to meet again.
  const Result<void> taken = take(takes_all ? thread_ids_of(pid_) : std::vector{live_thread(pid_)});
  if (!taken && threads_.empty()) return taken.error();
  while (!has_passed(deadline)) {
    await_all(deadline_in(10ms));
    if (threads_.empty()) return process_has_ended();
    const auto stopped = std::ranges::find(threads_, TracedThread::State::stopped, &TracedThread::state);
    if (stopped == threads_.end()) continue;
    threads_.splice(threads_.begin(), threads_, stopped);
    return &*stopped;
  }
  return slow_to_stop();
}

bool StoppedProcess::needs_finisher() {
  return std::ranges::any_of(threads_, [&](TracedThread& thread) {
    port::ThreadRegisters copy = thread.registers();
    return hide_interrupt(pid_, thread.id(), copy, finisher_) && copy.pc() == finisher_.entry;
  });
}

// A signal could stray from a thread that has children. Those go first, while no other is back in a system
// call.
void StoppedProcess::release() {
  const std::vector<pid_t> parents = threads_.size() > 1 ? threads_with_children(pid_) : std::vector<pid_t>{};
  for (TracedThread& thread : threads_) {
    if (std::ranges::count(parents, thread.id()) > 0) thread.release();
  }
  for (TracedThread& thread : threads_) thread.release();
  threads_.remove_if([](const TracedThread& thread) { return thread.state() == TracedThread::State::gone; });
  has_children_ = false;
}

}  // namespace sonde
