#include "engine/bpf/uprobe_placement.h"

#include <sys/epoll.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "engine/bpf/kernel_probing.h"
#include "probe/function_names.h"
#include "target/process.h"

namespace sonde::bpf {
namespace {

using namespace std::chrono_literals;

constexpr const char* kExecByOtherThread =
    "a thread other than the first called exec, so the new program was probed a moment late";
constexpr const char* kThreadEnded =
    "a process's first thread ended, at which this kernel drops its probes; they were put back a moment "
    "later";

Error hooked_elsewhere(std::string_view who, const ElfFile& file) {
  return error("{} is hooked by another sonde, and a probe in {} could land in its hooks; wait for it to end",
               who, base_name(file.path()));
}

bool has_hooks_in(pid_t pid, const ElfFile& file) {
  const Result<std::vector<CodeMapping>> mappings = code_mappings(pid);
  return mappings && has_agent(*mappings) &&
         std::ranges::any_of(*mappings, [&](const CodeMapping& one) { return maps_file(one, file); });
}

}  // namespace

Result<std::unique_ptr<UprobePlacement>> UprobePlacement::create(Gate& gate, Maps& maps,
                                                                 Attachments& attachments,
                                                                 RunningKernel& kernel) {
  std::unique_ptr<UprobePlacement> made{new UprobePlacement{gate, attachments}};
  made->poller_ = Fd{::epoll_create1(EPOLL_CLOEXEC)};
  if (!made->poller_) return os_error(errno, "cannot make a timer");
  made->timer_ = TRY(periodic_timer(std::chrono::milliseconds{100}));
  made->writes_ = Fd{::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)};
  // A gate for the whole system has no events, and a user may have run out of inotify instances.
  for (const int source : {made->timer_.get(), made->writes_.get(), maps.events_descriptor()}) {
    epoll_event readable{EPOLLIN, {}};
    if (source >= 0) ::epoll_ctl(made->poller_.get(), EPOLL_CTL_ADD, source, &readable);
  }
  // Single uprobes stop as soon as their thread ends, and the process may be gone before the next tick of the
  // timer. So the gate must report such ends at once.
  if (attachments.hook_for_programs() != Hook::uprobe_multi)
    TRY(gate.watch_first_threads(kernel, attachments));
  return made;
}

UprobePlacement::FileNumber UprobePlacement::add_file(const ElfFile& file, std::vector<UprobeBatch> batches,
                                                      Reach reach) {
  File& added = files_.emplace_back(File{&file, std::move(batches), reach});
  added.watch = ::inotify_add_watch(writes_.get(), proc_path(file.descriptor()).c_str(), IN_MODIFY);
  return files_.size() - 1;
}

void UprobePlacement::add_process(pid_t pid) {
  if (!processes_.contains(pid)) processes_[pid].watch = watch_process(pid);
}

// A census of who maps which file is kept for a second, so that one serves all of a new program's files.
const CodeCensus& UprobePlacement::census() {
  if (!census_ || std::chrono::steady_clock::now() - census_time_ > 1s) {
    census_ = CodeCensus::take();
    census_time_ = std::chrono::steady_clock::now();
  }
  return *census_;
}

UprobePlacement::Spread UprobePlacement::choose_spread(const File& file) {
  if (file.reach == Reach::family_separately || file.reach == Reach::one_process ||
      is_runtime_library(base_name(file.elf->path())))
    return Spread::by_process;
  std::set<std::string> ours;
  for (const auto& [pid, process] : processes_) ours.insert(proc_folder(pid));
  for (const CodeCensus::Process* user : census().users_of(*file.elf)) {
    if (!ours.contains(user->folder) || (file.reach != Reach::family_with_hooks && has_agent(user->files)))
      return Spread::by_process;
  }
  return Spread::everywhere;
}

Result<void> UprobePlacement::attach(const File& file, UprobeScope scope) {
  if (is_stopped_) return {};
  size_t sites = attachments_.size();
  for (const UprobeBatch& batch : file.batches) sites += batch.sites.size();
  TRY(check_program_probes(sites, attachments_));
  for (const UprobeBatch& batch : file.batches) {
    for (const auto& [index, code] :
         TRY(attachments_.to_program(*batch.handler, file.elf->descriptor(), batch.sites, scope)))
      batch.on_refusal(batch.sites[index], code);
  }
  return {};
}

Result<void> UprobePlacement::attach_in(FileNumber number, pid_t pid, Process& process) {
  // The file is listed even for a process that has ended, since its children take their list from it.
  if (!process.files.insert(number).second || has_ended(process.watch)) return {};
  if (process.thread == 0) process.thread = live_thread(pid);
  const Result<void> attached = attach(files_[number], {pid, process.thread});
  return attached || has_ended(process.watch) ? Result<void>{} : attached;
}

Result<void> UprobePlacement::place_in(FileNumber number, pid_t pid) {
  File& file = files_[number];
  if (covers(number, pid) || is_withdrawn(number)) return {};
  if (file.reach != Reach::family_with_hooks && has_hooks_in(pid, *file.elf))
    return hooked_elsewhere(fmt::format("process {}", pid), *file.elf);
  add_process(pid);
  if (file.spread == Spread::undecided) file.spread = choose_spread(file);
  if (file.spread == Spread::everywhere) return attach(file, {});
  gate_.want_events();
  return attach_in(number, pid, processes_.at(pid));
}

Result<void> UprobePlacement::place_everywhere(FileNumber number) {
  File& file = files_[number];
  if (file.spread != Spread::undecided) return {};
  for (const CodeCensus::Process* user : census().users_of(*file.elf)) {
    if (has_agent(user->files))
      return hooked_elsewhere(fmt::format("process {}", base_name(user->folder)), *file.elf);
  }
  file.spread = Spread::everywhere;
  return attach(file, {});
}

Result<void> UprobePlacement::remove_sites(FileNumber number, const std::function<bool(uint64_t)>& is_removed,
                                           const std::function<uint64_t(uint64_t)>& renumbered) {
  File& file = files_[number];
  for (UprobeBatch& batch : file.batches)
    std::erase_if(batch.sites, [&](const ProgramSite& site) { return is_removed(site.number); });
  const size_t old_links = attachments_.size();
  if (attachments_.hook_for_programs() != Hook::uprobe_multi) {
    attachments_.retire_uprobes(file.elf->descriptor(), old_links, is_removed);
    return {};
  }

  for (UprobeBatch& batch : file.batches) {
    for (ProgramSite& site : batch.sites) site.number = renumbered(site.number);
  }
  if (file.spread == Spread::everywhere) TRY(attach(file, {}));
  for (auto& [pid, process] : processes_) {
    if (process.files.erase(number) != 0) TRY(attach_in(number, pid, process));
  }
  attachments_.retire_uprobes(file.elf->descriptor(), old_links, [](uint64_t) { return true; });
  return {};
}

bool UprobePlacement::covers(FileNumber number, pid_t pid) const {
  const auto process = processes_.find(pid);
  return is_everywhere(number) || (process != processes_.end() && process->second.files.contains(number));
}

void UprobePlacement::serve() {
  withdraw_overwritten_files();
  // Removing a probe is slow, so those of ended processes are removed together, about once a second.
  constexpr uint64_t kTicksPerSweep = 10;
  uint64_t ticks = 0;
  const bool has_ticked = ::read(timer_.get(), &ticks, sizeof ticks) > 0 && !is_stopped_;
  // Ended processes are listed before the events are read, so that none is dropped while its fork event
  // waits.
  std::set<pid_t> ended;
  if (has_ticked && ++ticks_ % kTicksPerSweep == 0) {
    for (const auto& [pid, process] : processes_) {
      if (has_ended(process.watch)) ended.insert(pid);
    }
  }

  for (const ProcessEvent& event : gate_.take_events()) {
    if (event.kind == ProcessEvent::Kind::fork) {
      ended.erase(event.pid);
      take_fork(event.parent, event.pid);
      continue;
    }
    const auto process = processes_.find(event.pid);
    if (process == processes_.end() || process->second.files.empty()) continue;
    if (event.kind == ProcessEvent::Kind::exec_by_other_thread) {
      reattach(event.pid, process->second, kExecByOtherThread);
    } else if (process->second.thread == event.pid) {
      reattach(event.pid, process->second, kThreadEnded);
    }
  }

  // Probes move to live threads first, since any removal makes the kernel drop breakpoints that seem unused.
  for (auto& [pid, process] : processes_) {
    if (has_ticked) move_to_live_thread(pid, process);
  }
  if (ended.empty()) return;
  attachments_.drop_uprobes([&](pid_t pid, int /*file*/) { return ended.contains(pid); });
  for (const pid_t pid : ended) processes_.erase(pid);
}

void UprobePlacement::take_fork(pid_t parent, pid_t child) {
  // The child's pid may be that of an earlier process.
  if (const auto former = processes_.find(child);
      former != processes_.end() && has_ended(former->second.watch)) {
    attachments_.drop_uprobes([&](pid_t pid, int /*file*/) { return pid == child; });
    processes_.erase(former);
  }
  const auto maker = processes_.find(parent);
  if (maker == processes_.end()) return;
  add_process(child);
  bool is_late = false;
  for (const FileNumber number : maker->second.files) {
    if (files_[number].reach == Reach::one_process || covers(number, child)) continue;
    is_late = true;
    note_failure(attach_in(number, child, processes_.at(child)));
  }
  if (is_late) losses_.add(Loss::late_processes);
}

void UprobePlacement::reattach(pid_t pid, Process& process, const char* why) {
  notes_.insert(why);
  losses_.add(Loss::late_objects);
  if (is_stopped_) return;
  attachments_.drop_uprobes([&](pid_t owner, int /*file*/) { return owner == pid; });
  process.thread = 0;
  for (const FileNumber number : std::exchange(process.files, {}))
    note_failure(attach_in(number, pid, process));
}

void UprobePlacement::move_to_live_thread(pid_t pid, Process& process) {
  if (process.files.empty() || process.thread == 0 || is_thread_alive(pid, process.thread)) return;
  const pid_t successor = live_thread(pid);
  if (!is_thread_alive(pid, successor)) return;
  if (attachments_.hook_for_programs() != Hook::uprobe_multi) return reattach(pid, process, kThreadEnded);
  // A multi-uprobe link still sees hits as long as the breakpoints stay, so only those need a new owner.
  process.thread = successor;
  for (const FileNumber number : process.files) {
    for (const UprobeBatch& batch : files_[number].batches)
      note_failure(
          attachments_.hold_breakpoints(files_[number].elf->descriptor(), batch.sites, {pid, successor}));
  }
}

// If a probed file is overwritten, the kernel would put the old breakpoints in the middle of new
// instructions.
void UprobePlacement::withdraw_overwritten_files() {
  // A watch on a file gives no name, so each event has the same size.
  for (inotify_event event{}; ::read(writes_.get(), &event, sizeof event) > 0;) {
    for (FileNumber number = 0; number < files_.size(); ++number) {
      File& file = files_[number];
      if (file.watch != event.wd || (event.mask & IN_MODIFY) == 0 || is_withdrawn(number)) continue;
      file.spread = Spread::withdrawn;
      attachments_.drop_uprobes(
          [&](pid_t /*pid*/, int probed) { return probed == file.elf->descriptor().get(); });
      for (auto& [pid, process] : processes_) process.files.erase(number);
      notes_.insert(
          fmt::format("{} was overwritten during the run, so its probes were removed", file.elf->path()));
    }
  }
}

void UprobePlacement::note_failure(const Result<void>& outcome) {
  if (outcome || outcome.error().os_code == ESRCH) return;
  losses_.add(Loss::unhooked_objects);
  notes_.insert(outcome.error().message);
}

Losses UprobePlacement::losses() const {
  Losses all = losses_;
  all.add(Loss::late_processes, gate_.lost_events());
  return all;
}

}  // namespace sonde::bpf
