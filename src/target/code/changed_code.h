// Finds where a process's code differs from its file, as under a debugger's breakpoints or a tracer's
// uprobes.
#pragma once

#include "symbols/elf/elf_file.h"
#include "target/control/remote_memory.h"

namespace sonde {

// Returns the object's addresses, in order. `base` is where the process has loaded it. Only the pages that
// the process has its own copy of are read, so no page is brought into its memory.
std::vector<uint64_t> find_changed_code(pid_t pid, const RemoteMemory& memory, const ElfFile& object,
                                        uint64_t base);

}  // namespace sonde
