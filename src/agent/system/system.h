// The agent's interface to the kernel. It calls no library, so it never disturbs errno, takes a lock of the
// target's or runs into one of its own hooks.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "port/agent.h"
#include "port/machine.h"

namespace sonde::agent {

using port::kPageSize;

template <typename T>
long as_word(T value) {
  if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

// The result of a call that one of the program's seccomp filters forbids. No errno has this value.
constexpr long kForbidden = -4000;

// Returns the result, or the negated errno. See sandbox.h.
long system_call(long number, const long* arguments);

// The same for a call that the agent makes in the program's stead, and that a trace must therefore show.
long system_call_of_program(long number, const long* arguments);

template <typename... Args>
long sys(long number, Args... args) {
  const long words[6] = {as_word(args)...};
  return system_call(number, words);
}

template <typename T>
T* pointer_to(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

inline uintptr_t address_of(const volatile void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// Returns null on failure.
inline char* map_memory(uintptr_t at, size_t size, int protection, int flags, int fd = -1,
                        size_t offset = 0) {
  const long start = sys(SYS_mmap, at, size, protection, flags, fd, offset);
  return start < 0 ? nullptr : pointer_to<char>(start);
}

template <typename T>
constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

}  // namespace sonde::agent
