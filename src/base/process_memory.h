// Reads a process's memory without the risk of a fault.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstdint>

namespace sonde {

// Copies up to the first page that cannot be read, and yields how many bytes that is.
inline size_t read_process(pid_t tid, uint64_t address, void* to, size_t size) {
  const iovec local{to, size};
  const iovec remote{reinterpret_cast<void*>(address), size};
  return static_cast<size_t>(std::max<ssize_t>(::process_vm_readv(tid, &local, 1, &remote, 1, 0), 0));
}

}  // namespace sonde
