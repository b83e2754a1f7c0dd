// Gets hold of the files that a live run's processes map, while that is still possible.
//
// By the time that names are wanted, a file may have been replaced or deleted, and a container gone with all
// its files. So each file is opened as soon as its mapping is reported, and stays open.
#pragma once

#include <memory>

#include "symbols/binaries.h"
#include "target/code/mapped_code.h"

namespace sonde {

// Whether the kernel gives this name to memory that has no file on a disk.
bool is_anonymous_memory(std::string_view path);
// The binary that stands for all the code which a process has generated.
BinaryName generated_code_of(pid_t pid);

class LiveCode {
 public:
  explicit LiveCode(Binaries& binaries) : binaries_(binaries) {}

  // Returns the number of the binary that the mapping is of.
  uint32_t add(pid_t pid, const CodeMapping& mapping);

  void note_fork(pid_t child, pid_t parent) { parents_[child] = parent; }
  void note_end(pid_t pid);

 private:
  struct File {
    std::optional<uint32_t> binary;  // Set once the file is open.
    bool is_not_elf = false;
    // A change in these shows that the file was overwritten in place.
    std::pair<int64_t, int64_t> size_and_time;
    uint32_t rewrites = 0;
  };
  class JitMap;
  struct Generated {
    uint32_t binary;
    std::shared_ptr<JitMap> map;  // Null if the map can be read from /tmp/perf-PID.map.
  };

  std::optional<uint32_t> add_file(pid_t pid, const CodeMapping& mapping);
  uint32_t add_generated(pid_t pid);

  Binaries& binaries_;
  std::map<std::tuple<dev_t, uint64_t, std::string>, File> files_;
  absl::flat_hash_map<pid_t, pid_t> parents_;
  absl::flat_hash_map<pid_t, Generated> generated_;
};

}  // namespace sonde
