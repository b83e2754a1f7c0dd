// Finds the programs and libraries of a run's processes as they come, and has their selected functions
// probed.
//
// What is known beforehand is probed beforehand. Anything else is probed as soon as sonde learns that it has
// been loaded. The process does not wait for that, so each load that came before its probes is counted as a
// loss, even if the library or the process is gone by then.
#pragma once

#include "capture/calls/load_watcher.h"
#include "capture/calls/uprobe_budget.h"
#include "capture/live_run.h"
#include "engine/bpf/calls/program_sites.h"
#include "probe/program_objects.h"

namespace sonde {

class ProgramFollower {
 public:
  // `beside_hooks` says that other processes of the run have their code patched.
  static Result<std::unique_ptr<ProgramFollower>> create(bpf::CallEngine& engine, FunctionSelector& selector,
                                                         std::span<const Probe> probes, bool beside_hooks,
                                                         LiveRun& run);

  Result<void> follow_running(std::span<const pid_t> processes);
  // These two are for a process that is about to run the program.
  Result<void> follow_from_exec(pid_t pid, const std::string& program);
  Result<void> follow_from_exec(pid_t pid, ProgramObject program);
  // This is for a scope of CPUs, a cgroup or a name. It probes, in every process, the objects that the probes
  // name, or else those of the processes in `examples`.
  Result<void> probe_everywhere(const Scope& scope, std::span<const Probe> probes,
                                std::span<const pid_t> examples);

  // Probes the functions and markers that the agent could not hook in its process. Yields the units that are
  // now probed.
  Result<std::vector<uint32_t>> probe_unpatched(pid_t pid, std::shared_ptr<const ObjectCode> code,
                                                const std::string& label, std::span<const SelectedUnit> units,
                                                std::span<const SelectedMarker> markers,
                                                const bpf::ProgramSites::IsPatched& is_patched);

  // A probe that is placed late counts as a loss only between these two calls.
  void start();
  void stop();
  void add_shortfalls(RunFacts& facts) const;

 private:
  using Reach = bpf::UprobePlacement::Reach;

  struct Object {
    bpf::ProgramSites sites;
    std::vector<uint32_t> units;
    std::optional<bpf::UprobePlacement::FileNumber> file;  // Empty if nothing in the file is probed.
  };

  ProgramFollower(bpf::CallEngine& engine, FunctionSelector& selector, std::span<const Probe> probes,
                  bool beside_hooks)
      : engine_(engine), selector_(selector), probes_(probes), beside_hooks_(beside_hooks) {}

  Object* known_object(FileId id) const;
  Result<Object*> object_for(ProgramObject object, Reach reach);
  Result<Object*> object_of(const CodeLoad& load);
  Result<void> add_to_placement(Object& object, Reach reach);
  void add_process(pid_t pid);
  void watch(pid_t pid);
  Result<void> scan(pid_t pid);
  Result<void> take(const CodeLoad& load);
  void catch_up();
  void read_news();
  void keep_going(const Result<void>& outcome);

  bpf::CallEngine& engine_;
  FunctionSelector& selector_;
  std::span<const Probe> probes_;
  bool beside_hooks_;
  bool is_started_ = false;
  std::optional<Scope> wide_scope_;  // Set by probe_everywhere().
  std::deque<Object> objects_;
  std::map<std::pair<uint64_t, uint64_t>, Object*> by_file_;     // By the device and inode that stat() gives.
  std::map<std::pair<uint64_t, uint64_t>, Object*> by_mapping_;  // By those that a mapping gives.
  std::map<std::pair<uint64_t, uint64_t>, Object*> hooked_files_;
  std::unique_ptr<bpf::UprobePlacement> placement_;
  std::optional<UprobeBudget> budget_;  // Empty if every probe is to stay.
  LoadWatcher watcher_;
  std::set<pid_t> followed_;
  std::set<pid_t> unwatched_;  // The watcher cannot follow these, so they are scanned on a timer.
  // What has been placed since the watcher was last read, so that loads which it has yet to tell of may have
  // come first. The process is zero for a file that was placed everywhere.
  std::set<std::pair<const Object*, pid_t>> just_placed_;
  std::set<std::pair<const Object*, pid_t>> placed_before_news_;
};

}  // namespace sonde
