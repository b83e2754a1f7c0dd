#include "target/control/remote_memory.h"

#include <linux/capability.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "kernel/rights.h"
#include "target/code/mapped_code.h"
#include "target/process.h"

namespace sonde {

Result<RemoteMemory> RemoteMemory::open(pid_t pid) {
  Result<Fd> file = open_file(live_folder(pid) + "/mem", O_RDWR);
  if (file) return RemoteMemory{file.take()};
  const int code = file.error().os_code;
  if (code == EACCES || code == EPERM) return explain_refusal_to_trace(pid);
  return code == ENOENT || code == ESRCH ? Error{"it has ended", ESRCH} : file.error();
}

size_t RemoteMemory::read_some(uint64_t address, void* to, size_t size) const {
  return static_cast<size_t>(
      std::max<ssize_t>(::pread(file_.get(), to, size, static_cast<off_t>(address)), 0));
}

// The kernel moves no bytes, and reports no error, once the program has gone.
Result<void> RemoteMemory::read_bytes(uint64_t address, void* to, size_t size) const {
  const ssize_t moved = ::pread(file_.get(), to, size, static_cast<off_t>(address));
  if (moved == static_cast<ssize_t>(size)) return {};
  if (moved == 0) return Error{"it has ended, or run another program", ESRCH};
  return os_error(moved < 0 ? errno : EFAULT, "cannot read its memory at {:#x}", address);
}

Result<void> RemoteMemory::write_bytes(uint64_t address, const void* from, size_t size) const {
  const ssize_t moved = ::pwrite(file_.get(), from, size, static_cast<off_t>(address));
  if (moved == static_cast<ssize_t>(size)) return {};
  if (moved == 0) return Error{"it has ended, or run another program", ESRCH};
  return os_error(moved < 0 ? errno : EFAULT, "cannot write its memory at {:#x}", address);
}

Error explain_refusal_to_trace(pid_t pid) {
  const auto refusal = [](std::string why) { return Error{std::move(why), EPERM}; };
  const std::string folder = proc_folder(pid);
  const std::string yama = read_setting("/proc/sys/kernel/yama/ptrace_scope").value_or("0");
  if (yama == "3") return refusal("Yama forbids all use of ptrace (kernel.yama.ptrace_scope is 3)");
  const bool may_trace_all = has_own_capability(CAP_SYS_PTRACE);
  if (!may_trace_all || !has_own_capability(CAP_DAC_OVERRIDE)) {
    constexpr std::string_view kCure = "root, or CAP_SYS_PTRACE and CAP_DAC_OVERRIDE";
    const std::vector<std::string> users = values_of(folder + "/status", "Uid:");
    if (std::ranges::count(users, std::to_string(::getuid())) != std::ssize(users))
      return refusal(fmt::format("it is another user's, which takes {}", kCure));
    // The files of a process that is not dumpable are root's.
    if (struct stat status{}; ::stat((folder + "/mem").c_str(), &status) == 0 && status.st_uid != ::getuid())
      return refusal(fmt::format("it has made itself not dumpable, which takes {}", kCure));
  }
  if (!may_trace_all && yama != "0") {
    return refusal(fmt::format(
        "Yama does not let you ptrace it (kernel.yama.ptrace_scope is {}); set that to 0, or run as root",
        yama));
  }
  return refusal("a security module or a seccomp filter does not let sonde ptrace it");
}

}  // namespace sonde
