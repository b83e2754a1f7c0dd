// Each task's name and mapped code, as perf records report them, live or from a file.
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
    uint64_t bias;  // What to add to an address to get its CodePlace::address.
    uint32_t binary;
  };

  // Replaces whatever the area overlaps. Returns whether an address that was mapped now means something else.
  bool map(Area area);
  CodePlace place_of(uint64_t address) const;
  size_t size() const { return areas_.size(); }

 private:
  std::vector<Area> areas_;    // Sorted, and without overlaps.
  mutable size_t latest_ = 0;  // The area of the latest lookup, which is tried first.
};

class TaskHistory {
 public:
  // In a live run, files are opened as they are mapped, and known by their inodes.
  enum class Time { live, past };
  TaskHistory(Binaries& binaries, Time time) : binaries_(binaries), time_(time) {}

  // Takes in a record of a mapping, a name or a fork, and ignores any other. Returns the process if some of
  // its addresses now mean something else.
  std::optional<int32_t> take(PerfRecord& record);
  // Forgets a thread that has ended. If it was its process's last, this forgets the code too and returns
  // true.
  bool forget(int32_t pid, int32_t tid);

  const std::string& name_of(int32_t tid);
  const AddressSpace& space_of(int32_t pid) { return spaces_[pid]; }
  const AddressSpace& kernel() const { return kernel_; }

  // The name and the recorded address of one kernel symbol, which show where the kernel was loaded.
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
