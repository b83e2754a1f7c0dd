// Each task's name and code as perf records tell of them, live or from a file.
#pragma once

#include <absl/container/node_hash_map.h>

#include <set>

#include "kernel/perf/perf_records.h"
#include "target/code/live_code.h"

namespace sonde {

class AddressSpace {
 public:
  struct Area {
    uint64_t start;
    uint64_t end;
    uint64_t bias;  // From an address to its place.
    uint32_t binary;
  };

  // Replaces whatever it overlaps, and yields whether an address that was mapped now means something else.
  bool map(Area area);
  CodePlace place_of(uint64_t address) const;
  size_t size() const { return areas_.size(); }

 private:
  std::vector<Area> areas_;
  mutable size_t latest_ = 0;
};

class TaskHistory {
 public:
  // In a live run, files are opened as they are mapped, and known by their inodes.
  enum class Time { live, past };
  TaskHistory(Binaries& binaries, Time time) : binaries_(binaries), time_(time) {}

  // Takes in a mapping, a name or a fork, and passes over any other record. Yields the process, if some of
  // its addresses now mean something else.
  std::optional<int32_t> take(PerfRecord& record);
  // Lets go of a thread that has ended, and with a process's last thread, of its code. It yields whether
  // that was the last.
  bool forget(int32_t pid, int32_t tid);

  const std::string& name_of(int32_t tid);
  const AddressSpace& space_of(int32_t pid) { return spaces_[pid]; }
  const AddressSpace& kernel() const { return kernel_; }

  // A symbol of the kernel's, and where it was.
  const std::pair<std::string, uint64_t>& kernel_anchor() const { return anchor_; }
  uint64_t start_of_module(const std::string& label) const {
    return modules_.contains(label) ? modules_.at(label) : 0;
  }

 private:
  std::optional<int32_t> take_mapping(PerfRecord& record);
  void map_kernel(std::string_view path, uint64_t start, uint64_t size, uint64_t offset,
                  const std::string& build_id);

  Binaries& binaries_;
  Time time_;
  LiveCode live_code_{binaries_};
  absl::node_hash_map<int32_t, std::set<int32_t>> live_threads_;  // By process.
  absl::node_hash_map<int32_t, AddressSpace> spaces_;
  absl::node_hash_map<int32_t, std::string> names_;
  AddressSpace kernel_;
  std::pair<std::string, uint64_t> anchor_;
  std::map<std::string, uint64_t> modules_;
};

}  // namespace sonde
