// The machine's system calls: numbers, names and strace's classes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sonde {

namespace syscall_classes {
constexpr uint32_t kFile = 1 << 0;
constexpr uint32_t kDesc = 1 << 1;
constexpr uint32_t kProcess = 1 << 2;
constexpr uint32_t kNetwork = 1 << 3;
constexpr uint32_t kSignal = 1 << 4;
constexpr uint32_t kIpc = 1 << 5;
constexpr uint32_t kMemory = 1 << 6;
constexpr uint32_t kCreds = 1 << 7;
constexpr uint32_t kStat = 1 << 8;
constexpr uint32_t kLstat = 1 << 9;
constexpr uint32_t kFstat = 1 << 10;
constexpr uint32_t kAnyStat = 1 << 11;
constexpr uint32_t kStatfs = 1 << 12;
constexpr uint32_t kFstatfs = 1 << 13;
constexpr uint32_t kAnyStatfs = 1 << 14;
constexpr uint32_t kClock = 1 << 15;
constexpr uint32_t kPure = 1 << 16;
}  // namespace syscall_classes

struct Syscall {
  uint32_t number;
  std::string_view name;
  uint32_t classes;
};

// All of the machine's system calls, in order of number.
std::span<const Syscall> syscalls();

// The bit of a class such as "%network".
std::optional<uint32_t> syscall_class(std::string_view name);
std::vector<std::string> syscall_class_names();

// The call's name in the kernel's tracepoints: "newstat" for stat.
std::string_view kernel_name(const Syscall& call);
// The kernel's function that the call enters.
std::string kernel_function(const Syscall& call);

// The calls that do the work of a C library function that is no system call here: "sendto" for send.
std::vector<std::string> syscalls_behind(std::string_view function);

}  // namespace sonde
