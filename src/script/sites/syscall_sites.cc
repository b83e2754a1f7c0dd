// System calls, and the variables that their probes have.
#include <algorithm>

#include "base/text.h"
#include "script/sites/site.h"
#include "syscall/decoder.h"

namespace sonde::script {
namespace {

// The names that scripts know arguments by, where they are not the kernel's. Each is followed by its
// position.
constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"accept accept4", "sockfd1 addr2 addrlen3"},
    {"bind", "sockfd1 my_addr2"},
    {"connect", "sockfd1 serv_addr2"},
    {"listen", "sockfd1"},
    {"getpeername getsockname", "s1 name2 namelen3"},
    {"recvfrom", "s1 buf2 len3 addrlen6"},
    {"sendto", "s1 buf2 to5 tolen6"},
    {"recvmsg recvmmsg sendmsg sendmmsg shutdown", "s1"},
    {"access mknod", "pathname1"},
    {"chdir chmod chroot statfs swapoff swapon getxattr lgetxattr setxattr lsetxattr listxattr llistxattr "
     "removexattr lremovexattr",
     "path1"},
    {"chown lchown", "path1 owner2"},
    {"fchown", "owner2"},
    {"faccessat faccessat2 fchmodat fchownat mknodat mkdirat futimesat execveat", "dirfd1 pathname2"},
    {"readlinkat inotify_add_watch", "path2"},
    {"link rename symlink", "oldpath1 newpath2"},
    {"linkat", "olddirfd1 oldpath2 newdirfd3 newpath4"},
    {"stat lstat", "path1 buf2"},
    {"fstat", "filedes1 buf2"},
    {"fgetxattr fsetxattr flistxattr fremovexattr", "filedes1"},
    {"fchmod lseek", "fildes1"},
    {"dup", "oldfd1"},
    {"flock", "operation2"},
    {"getdents getdents64", "dirp2"},
    {"ioctl", "request2 argp3"},
    {"readv writev", "vector2 count3"},
    {"preadv pwritev preadv2 pwritev2", "vector2 count3 offset4"},
    {"pread64 pwrite64", "offset4"},
    {"mount", "source1 target2 filesystemtype3 mountflags4"},
    {"poll", "timeout3"},
    {"ppoll", "fds1"},
    {"select pselect6", "nfds1 readfds2 writefds3 exceptfds4 timeout5"},
    {"exit exit_group", "status1"},
    {"wait4", "pid1 status2 rusage4"},
    {"waitid", "pid2 rusage5"},
    {"setpriority", "prio3"},
    {"getrusage", "usage2"},
    {"getrandom", "buf1 count2"},
    {"futex", "futex1"},
    {"nanosleep", "req1 rem2"},
    {"clock_gettime clock_settime clock_getres clock_nanosleep", "clk_id1"},
    {"mlock mlock2 munlock mprotect", "addr1"},
    {"mmap munmap madvise msync mincore", "start1 length2"},
    {"mremap", "old_address1 old_size2 new_size3 new_address5"},
    {"semop semtimedop", "sops2"},
    {"semtimedop", "timeout4"},
};

// The calls that scripts know by another name.
constexpr std::pair<std::string_view, std::string_view> kOtherCalls[] = {{"pread", "pread64"},
                                                                         {"pwrite", "pwrite64"},
                                                                         {"fstatat", "newfstatat"},
                                                                         {"mmap2", "mmap"},
                                                                         {"umount", "umount2"}};

// The system calls of other architectures. They exist so that a portable script loads, and never fire.
constexpr std::string_view kForeignCalls =
    "send recv waitpid llseek nice signal sigaction sigprocmask ipc socketcall";

using Definitions = std::vector<std::pair<std::string, std::string>>;

void define_argument(Definitions& all, const std::string& name, const decode::Parameter& parameter,
                     size_t index) {
  const decode::Kind& kind = *parameter.kind;
  const std::string word = fmt::format("__argument({})", parameter.argument + 1);
  const bool is_text =
      kind.fetches.size() == 1 && !kind.fetches[0].at_end &&
      (kind.fetches[0].how == decode::Fetch::path || kind.fetches[0].how == decode::Fetch::string);
  all.emplace_back(name, is_text
                             ? fmt::format("user_string_quoted({})", word)
                             : fmt::format("__extend({}, {}, {})", word, kind.size * 8, int{kind.is_signed}));
  all.emplace_back(name + "_uaddr", word);
  all.emplace_back(name + "_str", fmt::format("__argument_text({})", index));
  if (is_text) all.emplace_back(name + "_unquoted", fmt::format("user_string_nofault({})", word));
}

// Returns each variable's name and the expression for it. If a name comes twice, the first counts.
Definitions definitions_of(const Site& site) {
  Definitions all{{"name", "$$name"}, {"syscall_nr", "__syscall_number()"}};
  if (site.on_return) {
    all.insert(all.end(), {{"retval", "returnval()"}, {"retstr", "__result_text(returnval())"}});
    return all;
  }
  all.emplace_back("argstr", "__argument_text(-1)");
  if (site.name == "execve")
    all.insert(all.end(), {{"args", "__argument_text(1)"}, {"env_str", "__argument_text(2)"}});
  if (site.name == "connect" || site.name == "bind") {
    for (const char* part : {"af", "ip", "ip_port"})
      all.emplace_back(fmt::format("uaddr_{}", part), fmt::format("__sockaddr_{}(__argument(2))", part));
  }
  if (site.name == "delete_module") all.emplace_back("name_user", "user_string_quoted(__argument(1))");
  const std::vector<decode::Parameter>& parameters =
      decode::prototype_of(static_cast<uint64_t>(site.number)).parameters;
  for (const auto& [calls, names] : kOtherNames) {
    if (calls.find(site.name) == std::string_view::npos ||
        std::ranges::count(words_of(calls), site.name) == 0)
      continue;
    for (const std::string_view name : words_of(names)) {
      const auto parameter = std::ranges::find(parameters, name.back() - '1', &decode::Parameter::argument);
      if (parameter != parameters.end())
        define_argument(all, std::string{name.substr(0, name.size() - 1)}, *parameter,
                        static_cast<size_t>(parameter - parameters.begin()));
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i)
    define_argument(all, std::string{parameters[i].name}, parameters[i], i);
  return all;
}

Signature numbered_signature() {
  Signature signature;
  signature.variables.push_back(
      {"syscall", integer_type(), Place{Place::Base::in_register, kSyscallNumberRegister}});
  for (size_t i = 0; i < kArgumentWords; ++i)
    signature.variables.push_back({fmt::format("arg{}", i + 1), integer_type(),
                                   Place{Place::Base::in_register, syscall_argument_register(i)}, true});
  return signature;
}

}  // namespace

std::string syscall_prologue(const Site& site, const std::set<std::string>& wanted) {
  std::string text;
  std::set<std::string> seen;
  for (const auto& [name, value] : wanted.empty() ? Definitions{} : definitions_of(site)) {
    if (wanted.contains(name) && seen.insert(name).second) text += fmt::format("{} = {}; ", name, value);
  }
  return text;
}

std::vector<std::string> syscall_variables(const Site& site) {
  std::vector<std::string> names;
  for (const auto& [name, value] : definitions_of(site)) {
    const bool is_derived = name.ends_with("_uaddr") || name.ends_with("_str") || name.ends_with("_unquoted");
    if (!is_derived && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

Result<Found> find_syscall_sites(const Point& point, Environment& env) {
  PointReader rest{point};
  const std::string* family = rest.word();
  if (family == nullptr) return error("it takes no argument");
  const bool of_target = *family == "__target_syscall";
  const bool is_any = of_target || *family == "syscall_any";
  const std::string* given = is_any ? nullptr : rest.word();
  if (!is_any && given == nullptr) return rest.mismatch("a system call's name, or *");
  const bool on_return = rest.skip("return");
  if (!on_return) rest.skip("call");
  TRY(rest.finish("return"));
  std::string pattern = is_any ? "*" : *given;
  const auto* other = std::ranges::find(kOtherCalls, pattern, [](const auto& pair) { return pair.first; });
  if (other != std::end(kOtherCalls)) pattern = other->second;
  if (std::ranges::count(words_of(kForeignCalls), pattern) > 0 || pattern.starts_with("compat_"))
    return Found{{{Site::Kind::never, point.text()}}};

  Found found;
  std::vector<std::string> names;
  for (const Syscall& call : syscalls()) {
    if (!glob_matches(pattern, names.emplace_back(call.name))) continue;
    Site& site = found.sites.emplace_back(Site{Site::Kind::syscall});
    site.point = fmt::format("{}{}{}", *family, is_any ? "" : "." + names.back(), on_return ? ".return" : "");
    site.name = call.name;
    site.function = kernel_function(call);
    site.number = call.number;
    site.on_return = on_return;
    site.skips_new_tasks = !is_any;
    site.signature = [&env, &call, is_any] {
      return is_any ? numbered_signature() : env.signatures.of(call);
    };
  }
  if (found.sites.empty())
    return error("there is no such system call{}", did_you_mean(near_matches(pattern, names)));
  return found;
}

}  // namespace sonde::script
