#include "syscall/table.h"

#include "base/text.h"
#include "port/machine.h"

namespace sonde {
namespace {

using namespace syscall_classes;

constexpr std::pair<std::string_view, uint32_t> kClasses[] = {
    {"%file", kFile},     {"%desc", kDesc},     {"%process", kProcess}, {"%network", kNetwork},
    {"%net", kNetwork},   {"%signal", kSignal}, {"%ipc", kIpc},         {"%memory", kMemory},
    {"%creds", kCreds},   {"%stat", kStat},     {"%lstat", kLstat},     {"%fstat", kFstat},
    {"%%stat", kAnyStat}, {"%statfs", kStatfs}, {"%fstatfs", kFstatfs}, {"%%statfs", kAnyStatfs},
    {"%clock", kClock},   {"%pure", kPure},
};

constexpr std::pair<std::string_view, std::string_view> kKernelNames[] = {
    {"stat", "newstat"},   {"fstat", "newfstat"},      {"lstat", "newlstat"},
    {"uname", "newuname"}, {"sendfile", "sendfile64"}, {"umount2", "umount"},
};

constexpr std::pair<std::string_view, std::string_view> kWrappers[] = {
    {"send", "sendto sendmsg"},
    {"recv", "recvfrom recvmsg"},
    {"wait", "wait4"},
    {"wait3", "wait4"},
    {"waitpid", "wait4"},
    {"sleep", "clock_nanosleep"},
    {"usleep", "clock_nanosleep"},
    {"exec", "execve execveat"},
    {"fstatat", "newfstatat"},
    {"pread", "pread64"},
    {"pwrite", "pwrite64"},
    {"pselect", "pselect6"},
    {"prlimit", "prlimit64"},
    {"readdir", "getdents64"},
    {"sbrk", "brk"},
    {"mmap2", "mmap"},
    {"raise", "tgkill"},
    {"signal", "rt_sigaction"},
    {"sigaction", "rt_sigaction"},
    {"sigprocmask", "rt_sigprocmask"},
    {"sigreturn", "rt_sigreturn"},
    {"sigsuspend", "rt_sigsuspend"},
    {"umount", "umount2"},
};

}  // namespace

std::optional<uint32_t> syscall_class(std::string_view name) {
  for (const auto& [known, bit] : kClasses) {
    if (known == name) return bit;
  }
  return std::nullopt;
}

std::vector<std::string> syscall_class_names() {
  std::vector<std::string> names;
  for (const auto& [name, bit] : kClasses) names.emplace_back(name);
  return names;
}

std::string_view kernel_name(const Syscall& call) {
  for (const auto& [name, in_kernel] : kKernelNames) {
    if (name == call.name) return in_kernel;
  }
  return call.name;
}

std::vector<std::string> syscalls_behind(std::string_view function) {
  for (const auto& [wrapper, calls] : kWrappers) {
    if (wrapper != function) continue;
    const std::vector<std::string_view> names = words_of(calls);
    return {names.begin(), names.end()};
  }
  return {};
}

std::string kernel_function(const Syscall& call) {
  return std::string{port::kSyscallFunctionPrefix}.append(kernel_name(call));
}

}  // namespace sonde
