// The one policy for where the uprobes of a file go, for every command and for scripts.
//
// A uprobe is a breakpoint in a file. If it is placed everywhere, a new process has it from its first
// instruction, but every process that runs the file pays for each hit. If it is placed in one process, nobody
// else pays, but each child needs its own and runs for a moment without. So a file is probed everywhere if
// only the run's processes are using it. A file that others use, or are sure to, is probed in each of the
// run's processes, and each child that is probed late is counted as a loss.
//
// The kernel ties a probe in one process to one of its threads. When that thread ends, or another thread
// replaces it by calling exec, the probe stops working. This class then moves it to a thread that is alive.
#pragma once

#include <chrono>
#include <deque>
#include <set>

#include "engine/bpf/gate.h"
#include "model/losses.h"
#include "target/code/code_census.h"

namespace sonde::bpf {

// Sites of one file that share a handler.
struct UprobeBatch {
  const Loaded* handler;
  std::vector<ProgramSite> sites;
  std::function<void(const ProgramSite&, int code)> on_refusal;
};

class UprobePlacement {
 public:
  enum class Reach {
    family,             // A process and the children that it goes on to make, by whichever means suits.
    family_separately,  // As `family`, but never everywhere, since other processes may hook the file.
    family_with_hooks,  // As `family`, for sites that keep off the hooks which this run has in the file.
    one_process,
  };
  using FileNumber = size_t;

  static Result<std::unique_ptr<UprobePlacement>> create(Gate& gate, Maps& maps, Attachments& attachments,
                                                         RunningKernel& kernel);

  // This attaches nothing yet. The file and the handlers must outlive the placement.
  FileNumber add_file(const ElfFile& file, std::vector<UprobeBatch> batches, Reach reach);
  // Says that a process is one of the run's, so that its use of a file harms nobody else.
  void add_process(pid_t pid);

  // These fail where another sonde has hooked the file, since a breakpoint in a hook would crash the process.
  Result<void> place_in(FileNumber number, pid_t pid);
  Result<void> place_everywhere(FileNumber number);

  // Removes some of a file's sites, in all processes and for good. Both functions are given a site's number.
  // Multi-uprobe links are replaced by new ones, whose sites are renumbered, and for a while a hit runs the
  // handlers of both. That stays so if this fails. Attachments::is_retiring() says when it is over.
  Result<void> remove_sites(FileNumber number, const std::function<bool(uint64_t)>& is_removed,
                            const std::function<uint64_t(uint64_t)>& renumbered);

  std::span<const UprobeBatch> batches_of(FileNumber number) const { return files_[number].batches; }
  bool is_everywhere(FileNumber number) const { return files_[number].spread == Spread::everywhere; }
  bool covers(FileNumber number, pid_t pid) const;
  // Whether the file's probes have been removed for good, because it was overwritten.
  bool is_withdrawn(FileNumber number) const { return files_[number].spread == Spread::withdrawn; }

  // This descriptor is readable when serve() has something to do.
  int descriptor() const { return poller_.get(); }
  // Follows the forks, execs and ends of the run's processes.
  void serve();
  // From now on serve() only counts what was missed.
  void stop_attaching() { is_stopped_ = true; }

  Losses losses() const;
  const std::set<std::string>& notes() const { return notes_; }

 private:
  enum class Spread { undecided, everywhere, by_process, withdrawn };

  struct File {
    const ElfFile* elf;
    std::vector<UprobeBatch> batches;
    Reach reach;
    Spread spread = Spread::undecided;
    int watch = -1;  // The file's inotify watch in `writes_`.
  };

  struct Process {
    Fd watch;
    std::set<FileNumber> files;  // The files that are probed in this process separately.
    pid_t thread = 0;            // The thread that those probes are tied to.
  };

  UprobePlacement(Gate& gate, Attachments& attachments) : gate_(gate), attachments_(attachments) {}

  const CodeCensus& census();
  Spread choose_spread(const File& file);
  Result<void> attach(const File& file, UprobeScope scope);
  Result<void> attach_in(FileNumber number, pid_t pid, Process& process);
  void take_fork(pid_t parent, pid_t child);
  void reattach(pid_t pid, Process& process, const char* why);
  void move_to_live_thread(pid_t pid, Process& process);
  void withdraw_overwritten_files();
  void note_failure(const Result<void>& outcome);

  Gate& gate_;
  Attachments& attachments_;
  std::deque<File> files_;
  std::map<pid_t, Process> processes_;
  std::optional<CodeCensus> census_;
  std::chrono::steady_clock::time_point census_time_;
  Fd poller_;
  Fd timer_;
  Fd writes_;
  uint64_t ticks_ = 0;
  bool is_stopped_ = false;
  Losses losses_;
  std::set<std::string> notes_;
};

}  // namespace sonde::bpf
