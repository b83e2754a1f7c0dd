// perf's records of tasks and their code. The kernel writes none for what was there before the events were
// opened, so sonde makes those up, as the kernel would have written them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "base/cursor.h"
#include "target/code/mapped_code.h"

namespace sonde::perf {

// These two append to `records`. Each record has Sampler's stamp, with a time of zero unless one is given.
void describe_kernel(std::string& records);
void describe_process(pid_t pid, std::string& records, uint64_t time_ns = 0);

struct MappingRecord {
  pid_t pid;
  CodeMapping mapping;
};
// Reads the body of a Sampler's PERF_RECORD_MMAP2, which always has an inode and never a build ID.
MappingRecord read_mapping(Cursor body);

}  // namespace sonde::perf
