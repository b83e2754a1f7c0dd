// Whether sonde's agent can be brought into a program, and whether its loader can do that.
#pragma once

#include <sys/types.h>

#include <string>

#include "base/fd.h"
#include "symbols/elf/elf_file.h"
#include "target/child.h"

namespace sonde {

// Go's functions can be counted by hooks, and no more.
enum class GoHooks { suffice, fall_short };

struct Preloading {
  enum class Verdict {
    possible,
    impossible,
    not_a_program,  // Neither ELF nor a script with an interpreter that exists.
  };

  Verdict verdict = Verdict::possible;
  bool needs_injection = false;  // It is static, Go's or loaded by musl, so the agent cannot be preloaded.
  // If it is impossible, this says why and what to use instead. Otherwise it is a warning, or empty.
  std::string remark;
  std::string must_be_first;  // A library that aborts unless it leads the preload list.
};

// The process that is about to run the program.
struct Launcher {
  pid_t pid;
  uid_t user;
  gid_t group;
  std::string root;  // The path by which sonde reaches the process's root folder. Empty for sonde's own.
};

// A script is judged by its interpreter. `program` may be an O_PATH descriptor.
Preloading judge_preloading(const Fd& program, const Launcher& launcher, GoHooks go);
// Judges only the file, as for a process that is running it already.
Preloading judge_program_file(const ElfFile& elf, GoHooks go);
// Judges a command that sonde is about to start.
Result<Preloading> judge_preloading(const Launch& launch, GoHooks go);

}  // namespace sonde
