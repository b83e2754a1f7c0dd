// Processes, their memory and their limits.
#include <linux/sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "syscall/codes.h"
#include "syscall/kind.h"

namespace sonde::decode {
namespace {

const Names& clone_flags() {
  static const Names kFlags{NAMED(CLONE_VM),
                            NAMED(CLONE_FS),
                            NAMED(CLONE_FILES),
                            NAMED(CLONE_SIGHAND),
                            NAMED(CLONE_PIDFD),
                            NAMED(CLONE_PTRACE),
                            NAMED(CLONE_VFORK),
                            NAMED(CLONE_PARENT),
                            NAMED(CLONE_THREAD),
                            NAMED(CLONE_NEWNS),
                            NAMED(CLONE_SYSVSEM),
                            NAMED(CLONE_SETTLS),
                            NAMED(CLONE_PARENT_SETTID),
                            NAMED(CLONE_CHILD_CLEARTID),
                            NAMED(CLONE_UNTRACED),
                            NAMED(CLONE_CHILD_SETTID),
                            NAMED(CLONE_NEWCGROUP),
                            NAMED(CLONE_NEWUTS),
                            NAMED(CLONE_NEWIPC),
                            NAMED(CLONE_NEWUSER),
                            NAMED(CLONE_NEWPID),
                            NAMED(CLONE_NEWNET),
                            NAMED(CLONE_IO),
                            NAMED(CLONE_NEWTIME),
                            NAMED(CLONE_CLEAR_SIGHAND),
                            NAMED(CLONE_INTO_CGROUP)};
  return kFlags;
}

constexpr uint64_t kUsesChildTid = CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;

void put_clone_arguments(Printer& out, uint64_t address) {
  const std::optional<std::string_view> bytes = out.memory(address, CLONE_ARGS_SIZE_VER0);
  if (!bytes) return out.values.address(address);
  const auto given = Chunk{0, bytes}.as<clone_args>();
  const bool tells_parent = (given.flags & CLONE_PARENT_SETTID) != 0;
  if (tells_parent && !out.call.has_ended) return out.defer();
  const auto put_address = [&](std::string_view label, uint64_t pointer, bool is_used = true) {
    if (is_used) out.put(label);
    if (is_used) out.values.address(pointer);
  };
  out.put("{flags=");
  put_flags(out, clone_flags(), given.flags);
  put_address(", pidfd=", given.pidfd, (given.flags & CLONE_PIDFD) != 0);
  put_address(", child_tid=", given.child_tid, (given.flags & kUsesChildTid) != 0);
  put_address(", parent_tid=", given.parent_tid, tells_parent);
  out.put(", exit_signal=");
  Kinds::all().get("sig").print(out, given.exit_signal);
  put_address(", stack=", given.stack);
  out.put(", stack_size=");
  out.values.put_hex(given.stack_size);
  put_address(", tls=", given.tls, (given.flags & CLONE_SETTLS) != 0);
  out.put("}");
  if (tells_parent && out.call.has_succeeded())
    out.print(" => {{parent_tid=[{}]}}", out.call.result.value_or(0));
}

// The value is printed only if the argument at index `argument` has one of these bits.
Kind only_with(size_t argument, uint64_t bits, Kind kind) {
  kind.print = [=, print = kind.print](Printer& out, uint64_t word) {
    if ((out.call.arguments[argument] & bits) != 0) print(out, word);
  };
  return kind;
}

void add_clone_kinds(Kinds& kinds) {
  kinds.add("namespaces", flags(clone_flags()));
  kinds.add("clone_flags", {[](Printer& out, uint64_t word) {
              const std::string_view signal = signal_name(static_cast<int64_t>(word & CSIGNAL));
              if (word > CSIGNAL || signal.empty())
                put_flags(out, clone_flags(), signal.empty() ? word : word & ~uint64_t{CSIGNAL});
              if (!signal.empty()) out.print("{}{}", word > CSIGNAL ? "|" : "", signal);
            }});
  kinds.add("parent_tid", only_with(0, CLONE_PARENT_SETTID | CLONE_PIDFD, kinds.get(">one_int")));
  kinds.add("clone_tls", only_with(0, CLONE_SETTLS, kinds.get("address")));
  kinds.add("child_tidptr", only_with(0, kUsesChildTid, kinds.get("address")));
  kinds.add("clone_args", {put_clone_arguments, {{Fetch::bytes, CLONE_ARGS_SIZE_VER0}}});
}

void add_memory_kinds(Kinds& kinds) {
  kinds.add("prot", flags({NAMED(PROT_NONE), NAMED(PROT_READ), NAMED(PROT_WRITE), NAMED(PROT_EXEC),
                           NAMED(PROT_GROWSDOWN), NAMED(PROT_GROWSUP)}));
  kinds.add(
      "map_flags",
      flags({NAMED_IN(MAP_TYPE, MAP_FILE), NAMED_IN(MAP_TYPE, MAP_SHARED), NAMED_IN(MAP_TYPE, MAP_PRIVATE),
             NAMED_IN(MAP_TYPE, MAP_SHARED_VALIDATE), NAMED(MAP_FIXED), NAMED(MAP_ANONYMOUS),
             NAMED(MAP_32BIT), NAMED(MAP_NORESERVE), NAMED(MAP_POPULATE), NAMED(MAP_NONBLOCK),
             NAMED(MAP_GROWSDOWN), NAMED(MAP_DENYWRITE), NAMED(MAP_EXECUTABLE), NAMED(MAP_LOCKED),
             NAMED(MAP_STACK), NAMED(MAP_HUGETLB), NAMED(MAP_SYNC), NAMED(MAP_FIXED_NOREPLACE)}));
  kinds.add("remap_flags", flags({NAMED(MREMAP_MAYMOVE), NAMED(MREMAP_FIXED), NAMED(MREMAP_DONTUNMAP)}));
  kinds.add("remap_target", only_with(3, MREMAP_FIXED, kinds.get("address")));
  kinds.add("msync_flags", flags({NAMED(MS_ASYNC), NAMED(MS_INVALIDATE), NAMED(MS_SYNC)}));
  kinds.add("mlockall_flags", flags({NAMED(MCL_CURRENT), NAMED(MCL_FUTURE), NAMED(MCL_ONFAULT)}));
  kinds.add("memory_advice",
            choice({NAMED(MADV_NORMAL),     NAMED(MADV_RANDOM),         NAMED(MADV_SEQUENTIAL),
                    NAMED(MADV_WILLNEED),   NAMED(MADV_DONTNEED),       NAMED(MADV_FREE),
                    NAMED(MADV_REMOVE),     NAMED(MADV_DONTFORK),       NAMED(MADV_DOFORK),
                    NAMED(MADV_MERGEABLE),  NAMED(MADV_UNMERGEABLE),    NAMED(MADV_HUGEPAGE),
                    NAMED(MADV_NOHUGEPAGE), NAMED(MADV_DONTDUMP),       NAMED(MADV_DODUMP),
                    NAMED(MADV_WIPEONFORK), NAMED(MADV_KEEPONFORK),     NAMED(MADV_COLD),
                    NAMED(MADV_PAGEOUT),    NAMED(MADV_POPULATE_READ),  NAMED(MADV_POPULATE_WRITE),
                    {25, "MADV_COLLAPSE"},  {102, "MADV_GUARD_INSTALL"}}));
}

void add_limit_kinds(Kinds& kinds) {
  kinds.add("resource",
            choice({NAMED(RLIMIT_CPU), NAMED(RLIMIT_FSIZE), NAMED(RLIMIT_DATA), NAMED(RLIMIT_STACK),
                    NAMED(RLIMIT_CORE), NAMED(RLIMIT_RSS), NAMED(RLIMIT_NPROC), NAMED(RLIMIT_NOFILE),
                    NAMED(RLIMIT_MEMLOCK), NAMED(RLIMIT_AS), NAMED(RLIMIT_LOCKS), NAMED(RLIMIT_SIGPENDING),
                    NAMED(RLIMIT_MSGQUEUE), NAMED(RLIMIT_NICE), NAMED(RLIMIT_RTPRIO), NAMED(RLIMIT_RTTIME)}));
  kinds.add("one_limit", {[](Printer& out, uint64_t limit) {
              if (limit == RLIM64_INFINITY) return out.put("RLIM64_INFINITY");
              if (limit > 1024 && limit % 1024 == 0) return out.print("{}*1024", limit / 1024);
              out.values.put_digits(limit);
            }});
  kinds.add("rlimit", kinds.structure(sizeof(rlimit), {MEMBER(rlimit, rlim_cur, "one_limit"),
                                                       MEMBER(rlimit, rlim_max, "one_limit")}));
  kinds.add("rusage_who", choice({NAMED(RUSAGE_SELF), NAMED(RUSAGE_CHILDREN), NAMED(RUSAGE_THREAD)}));
  kinds.add("priority_which", choice({NAMED(PRIO_PROCESS), NAMED(PRIO_PGRP), NAMED(PRIO_USER)}));
  kinds.add("policy", choice({{0, "SCHED_OTHER"},
                              NAMED(SCHED_FIFO),
                              NAMED(SCHED_RR),
                              NAMED(SCHED_BATCH),
                              NAMED(SCHED_IDLE),
                              NAMED(SCHED_DEADLINE)}));
  kinds.add("cpu_set", {[](Printer& out, uint64_t address) {
                          const std::optional<std::string_view> bits =
                              out.memory(address, std::min<uint64_t>(out.count(), kMostElements));
                          if (!bits) return out.values.address(address);
                          std::vector<size_t> cpus;
                          for (size_t i = 0; i < bits->size() * 8; ++i) {
                            if (((*bits)[i / 8] >> i % 8 & 1) != 0) cpus.push_back(i);
                          }
                          out.list(
                              cpus.size(), false, [&](size_t i) { out.values.put_digits(cpus[i]); }, " ");
                        },
                        {{Fetch::bytes}}});
}

void add_prctl_kinds(Kinds& kinds) {
  kinds.add("prctl_option", choice({NAMED(PR_SET_PDEATHSIG),
                                    NAMED(PR_GET_PDEATHSIG),
                                    NAMED(PR_GET_DUMPABLE),
                                    NAMED(PR_SET_DUMPABLE),
                                    NAMED(PR_GET_KEEPCAPS),
                                    NAMED(PR_SET_KEEPCAPS),
                                    NAMED(PR_SET_NAME),
                                    NAMED(PR_GET_NAME),
                                    NAMED(PR_GET_SECCOMP),
                                    NAMED(PR_SET_SECCOMP),
                                    NAMED(PR_CAPBSET_READ),
                                    NAMED(PR_CAPBSET_DROP),
                                    NAMED(PR_GET_SECUREBITS),
                                    NAMED(PR_SET_SECUREBITS),
                                    NAMED(PR_SET_TIMERSLACK),
                                    NAMED(PR_GET_TIMERSLACK),
                                    NAMED(PR_SET_MM),
                                    NAMED(PR_SET_PTRACER),
                                    NAMED(PR_SET_CHILD_SUBREAPER),
                                    NAMED(PR_GET_CHILD_SUBREAPER),
                                    NAMED(PR_SET_NO_NEW_PRIVS),
                                    NAMED(PR_GET_NO_NEW_PRIVS),
                                    NAMED(PR_SET_THP_DISABLE),
                                    NAMED(PR_GET_THP_DISABLE),
                                    NAMED(PR_CAP_AMBIENT),
                                    NAMED(PR_SET_VMA)}));
  const std::vector<std::pair<uint32_t, std::string_view>> brief{{PR_SET_NAME, "string"},
                                                                 {PR_GET_NAME, ">string"},
                                                                 {PR_SET_PDEATHSIG, "sig"},
                                                                 {PR_GET_PDEATHSIG, ">one_int"},
                                                                 {PR_GET_DUMPABLE, "nothing"},
                                                                 {PR_SET_DUMPABLE, "size"},
                                                                 {PR_GET_KEEPCAPS, "nothing"},
                                                                 {PR_SET_KEEPCAPS, "size"},
                                                                 {PR_GET_SECCOMP, "nothing"},
                                                                 {PR_CAPBSET_READ, "size"},
                                                                 {PR_CAPBSET_DROP, "size"},
                                                                 {PR_GET_SECUREBITS, "nothing"},
                                                                 {PR_SET_TIMERSLACK, "size"},
                                                                 {PR_GET_TIMERSLACK, "nothing"},
                                                                 {PR_SET_PTRACER, "int"},
                                                                 {PR_SET_CHILD_SUBREAPER, "size"},
                                                                 {PR_GET_CHILD_SUBREAPER, ">one_int"}};
  kinds.add("prctl_argument", kinds.by_argument(0, UINT32_MAX, brief, "hex"));
  std::vector<std::pair<uint32_t, std::string_view>> unused = brief;
  for (auto& [option, kind] : unused) kind = "nothing";
  kinds.add("prctl_rest", kinds.by_argument(0, UINT32_MAX, unused, "hex"));
}

}  // namespace

void add_process_kinds(Kinds& kinds) {
  add_clone_kinds(kinds);
  add_memory_kinds(kinds);
  add_limit_kinds(kinds);
  add_prctl_kinds(kinds);
  kinds.add("random_flags", flags({NAMED(GRND_NONBLOCK), NAMED(GRND_RANDOM), NAMED(GRND_INSECURE)}));
  kinds.add("uts_name", {[](Printer& out, uint64_t address) {
              const std::string_view name = out.memory(address, sizeof(utsname::sysname)).value_or("");
              out.values.quoted(name.substr(0, name.find('\0')), false);
            }});
  kinds.add("utsname",
            kinds.structure(offsetof(utsname, release),
                            {MEMBER(utsname, sysname, "uts_name"), MEMBER(utsname, nodename, "uts_name")},
                            ", ..."));
  using Info = struct sysinfo;
  kinds.add("loads", kinds.array(8, "size", 3));
  kinds.add("sysinfo",
            kinds.structure(sizeof(Info), {MEMBER(Info, uptime, "size"), MEMBER(Info, loads, "loads"),
                                           MEMBER(Info, totalram, "size"), MEMBER(Info, freeram, "size"),
                                           MEMBER(Info, sharedram, "size"), MEMBER(Info, bufferram, "size"),
                                           MEMBER(Info, totalswap, "size"), MEMBER(Info, freeswap, "size"),
                                           MEMBER(Info, procs, "size"), MEMBER(Info, totalhigh, "size"),
                                           MEMBER(Info, freehigh, "size"), MEMBER(Info, mem_unit, "size")}));
}

}  // namespace sonde::decode
