#include "capture/dropped_events.h"

#include <linux/capability.h>

#include <array>

#include "base/text.h"
#include "kernel/rights.h"
#include "target/process.h"

namespace sonde {

std::optional<DroppedEvents::Drop> DroppedEvents::take(PerfRecord record) {
  if (record.type == PERF_RECORD_COMM && (record.misc & PERF_RECORD_MISC_COMM_EXEC) != 0) {
    const auto pid = record.body.take(8).read<int32_t>();
    in_exec_[pid] = record.body.c_string();
  } else if (record.type == PERF_RECORD_MMAP2) {
    in_exec_.erase(record.body.read<int32_t>());
  } else if (record.type == PERF_RECORD_LOST) {
    in_exec_.clear();
  } else if (record.type == PERF_RECORD_EXIT) {
    if (const auto found = in_exec_.extract(record.body.read<int32_t>()))
      return Drop{found.key(), found.mapped()};
  }
  return std::nullopt;
}

std::vector<pid_t> DroppedEvents::rejoin(const Drop& drop, bool with_children,
                                         const std::function<bool(pid_t)>& open_on) {
  constexpr size_t kMostThreads = 1000;  // Their events stay open until the run ends.
  // All are listed first, because a task that is born once its maker has events inherits them.
  std::vector<pid_t> family = with_children ? descendants_of(drop.pid) : std::vector<pid_t>{};
  // The children that it had before its exec have kept their events, and still have its old credentials.
  const auto credentials = [](pid_t pid) {
    const std::string status = read_setting(proc_folder(pid) + "/status").value_or("");
    return std::array{values_in(status, "Uid:"), values_in(status, "Gid:"), values_in(status, "CapPrm:")};
  };
  std::erase_if(family, [&, own = credentials(drop.pid)](pid_t pid) { return credentials(pid) != own; });
  family.insert(family.begin(), drop.pid);
  std::vector<std::pair<pid_t, pid_t>> threads;
  for (const pid_t pid : family) {
    for (const Thread& thread : threads_of(pid)) threads.emplace_back(pid, thread.id);
  }

  std::vector<pid_t> joined;
  for (const auto& [pid, thread] : threads) {
    if (joined_threads_ == kMostThreads || !open_on(thread)) continue;
    ++joined_threads_;
    if (joined.empty() || joined.back() != pid) joined.push_back(pid);
  }
  if (joined.empty()) {
    left_out_.insert(drop.program);
  } else if (drop.pid != waiting_) {
    joined_late_.insert(drop.program);
  }
  return joined;
}

void DroppedEvents::add_notes(std::string_view verb, std::vector<std::string>& notes) const {
  constexpr size_t kMostNamed = 5;
  const auto add = [&](const std::set<std::string>& programs, std::string_view how, std::string_view cure) {
    if (programs.empty()) return;
    notes.push_back(fmt::format("{} {} {}: {}; {}",
                                listed(std::vector(programs.begin(), programs.end()), kMostNamed),
                                programs.size() == 1 ? "was" : "were", how, kCause, cure));
  };
  const std::string_view cure =
      has_own_capability(CAP_SYS_PTRACE) ? "with -a or a cgroup nothing is missed" : "run sonde as root";
  add(joined_late_, fmt::format("{} only from some milliseconds after the exec", verb), cure);
  add(left_out_, fmt::format("not {}, nor any children", verb), cure);
}

}  // namespace sonde
