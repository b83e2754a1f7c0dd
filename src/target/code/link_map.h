// The objects of a running program as its loader lists them, read from the process's memory.
//
// Mappings alone would not do here. A program may have moved its code to anonymous memory, or have mapped a
// library's file without loading it.
#pragma once

#include "target/code/mapped_code.h"
#include "target/control/remote_memory.h"

namespace sonde {

struct LinkedObject {
  uint64_t base = 0;
  uint64_t dynamic = 0;  // The address of its dynamic section, or zero if it has none.
  bool is_executable = false;

  bool operator==(const LinkedObject&) const = default;
};

// What the kernel has told the program as it started.
struct StartedProgram {
  static Result<StartedProgram> read(pid_t pid, const RemoteMemory& memory);

  // The executable comes first. A program whose loader has yet to run has only that and the loader. The list
  // may be out of date or incomplete, unless the process is stopped.
  std::vector<LinkedObject> objects(const RemoteMemory& memory) const;
  // The loader unmaps a library before it takes it off the list. This tells whether it may be in between.
  bool is_unloading(const RemoteMemory& memory) const;

  LinkedObject executable;
  std::optional<LinkedObject> loader;
  uint64_t debug_slot = 0;  // Where the loader puts the address of its list, or zero if there is no loader.
  uint64_t vdso = 0;
};

struct LinkedFile {
  Fd file;
  std::string path;
};

// Opens the file that is mapped at an address, or at zero the executable.
Result<LinkedFile> open_linked_file(pid_t pid, uint64_t address);
// Empty if nothing is mapped there.
std::string path_mapped_at(pid_t pid, uint64_t address);

}  // namespace sonde
