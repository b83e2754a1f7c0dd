// Reads the program's memory for a handler, at addresses that may be bad.
//
// A plain load from a bad address would crash the program. Catching the signal would not do, since a thread
// may have it blocked, and the program's own handler must not change. A read through the kernel is safe, but
// takes half a microsecond. So the agent remembers the pages that it has read through the kernel, and loads
// from those directly. That is safe for as long as it hears of everything that makes a page unreadable:
//
// - Every instruction that may unmap or protect memory is watched (Service::for_handlers). The agent
//   forgets the pages, and then makes the system call itself, so that it knows when that is over.
// - A thread shows in its state which page it is about to load from. The system call waits for it.
// - Pages that can go without a system call are never remembered: those of files (unsteady_ranges.h), and
//   those with a protection key, which one instruction switches off.
// - If the process has code that cannot be watched, such as a JIT's, all reads go through the kernel.
#pragma once

#include <optional>

#include "agent/calls/thread.h"

namespace sonde::agent {

// Without this, or if it fails, every read goes through the kernel.
void open_readable_pages();
// The process may now unmap memory unseen.
void distrust_readable_pages();

enum class ReadEnd { at_size, at_terminator };

struct BytesRead {
  size_t size;     // It may go beyond a terminator.
  bool is_denied;  // A seccomp filter forbids the read.
};

// Copies up to `size` bytes, as far as the first page that cannot be read.
BytesRead read_program(Thread* thread, uintptr_t address, char* to, size_t size, ReadEnd end);

// Called before the program makes a system call that changes its mappings. Returns the result if the agent
// has made the call itself.
std::optional<long> before_memory_call(long number, const long* arguments);

}  // namespace sonde::agent
