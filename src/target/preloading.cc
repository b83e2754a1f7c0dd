#include "target/preloading.h"

#include <absl/strings/numbers.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>

#include "base/text.h"
#include "port/machine.h"
#include "symbols/elf/elf_file.h"
#include "symbols/elf/runtimes.h"
#include "target/code/startup_objects.h"
#include "target/process.h"

namespace sonde {
namespace {

using Verdict = Preloading::Verdict;

constexpr std::string_view kSample = "sample it with `sonde record -g`";

Preloading impossible(const std::string& path, std::string_view why, std::string_view instead) {
  return {Verdict::impossible, false, fmt::format("{} {}; {}", path, why, instead), {}};
}

// Returns the text of one of a process's files under /proc, or nothing if it cannot be read.
std::string proc_text(pid_t pid, std::string_view file) {
  Result<std::string> text = read_file(fmt::format("{}/{}", proc_folder(pid), file));
  return text ? text.take() : "";
}

// Returns nothing if the text lacks the label.
std::string word_after(const std::string& text, std::string_view label) {
  const size_t found = text.find(label);
  if (found == std::string::npos) return {};
  const size_t start = std::min(text.find_first_not_of(" \t", found + label.size()), text.size());
  return text.substr(start, text.find_first_of(" \n", start) - start);
}

std::string tracer_of(pid_t pid) { return word_after(proc_text(pid, "status"), "\nTracerPid:"); }

// Describes a memory limit that leaves no room for the agent, if there is one. The loader maps 16 MiB for the
// agent before it maps the program's libraries, though the agent then gives them back.
std::string_view tight_limit(pid_t pid) {
  const std::string limits = proc_text(pid, "limits");
  const auto below = [&](std::string_view label, uint64_t least) {
    uint64_t limit = 0;
    return absl::SimpleAtoi(word_after(limits, label), &limit) && limit < least;
  };
  if (below("Max address space", 24 << 20)) return "less than 24 MiB of address space (ulimit -v)";
  return below("Max data size", 2 << 20) ? "less than 2 MiB of data (ulimit -d)" : "";
}

// A debugger's breakpoints would land in patched code. A tracer that traces sonde too, such as strace -f,
// does not count, and nor does sonde's own tracer of system calls.
bool has_foreign_tracer(pid_t pid) {
  const std::string tracer = tracer_of(pid);
  return !tracer.empty() && tracer != "0" && tracer != tracer_of(::getpid()) &&
         read_setting(fmt::format("/proc/{}/comm", tracer)) != "sonde-ptrace";
}

Preloading judge_elf(const ElfFile& elf, const struct stat& status, const Launcher& launcher, GoHooks go) {
  const std::string& path = elf.path();
  Preloading preloading = judge_program_file(elf, go);
  if (preloading.verdict == Verdict::impossible) return preloading;
  const bool setuid = (status.st_mode & S_ISUID) != 0;
  const bool setgid = (status.st_mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP);
  const char* marked = setuid ? "setuid" : "setgid";
  if ((setuid && status.st_uid != launcher.user) || (setgid && status.st_gid != launcher.group)) {
    return impossible(path, fmt::format("is {}, so its loader refuses sonde's hooks", marked),
                      fmt::format("run a copy without that bit, or {}", kSample));
  }
  if (launcher.user != 0 && ::fgetxattr(elf.descriptor().get(), "security.capability", nullptr, 0) > 0) {
    return impossible(path, "has file capabilities, so its loader refuses sonde's hooks",
                      "run sonde as root");
  }
  if (const std::string_view limit = tight_limit(launcher.pid); !limit.empty()) {
    return impossible(path, fmt::format("is allowed {}, too little to share with sonde's hooks", limit),
                      "raise the limit");
  }
  if (has_foreign_tracer(launcher.pid))
    return impossible(path, "runs under a debugger or tracer", "run it by itself");
  if (setuid || setgid)
    preloading.remark = fmt::format("{} is {}; it can be hooked only because you own it", path, marked);
  for (const std::string_view library : elf.dynamic_strings(DT_NEEDED)) {
    if (library.starts_with("libasan.") || library.starts_with("libclang_rt.asan"))
      preloading.must_be_first = library;
  }
  return preloading;
}

Preloading judge(const Fd& program, const Launcher& launcher, GoHooks go, int interpreters) {
  struct stat status {};
  if (::fstat(program.get(), &status) != 0 || !S_ISREG(status.st_mode) || (status.st_mode & 0111) == 0 ||
      interpreters > kMostInterpreters) {
    return {Verdict::not_a_program};
  }
  const std::string path = path_of(program);
  Result<Fd> file = open_file(proc_path(program));
  if (!file)
    return impossible(path, "cannot be read, so its functions cannot be found",
                      ran_out_of_descriptors() ? "raise `ulimit -Hn`" : "run sonde as root");
  if (const std::string interpreter = script_interpreter(*file); !interpreter.empty()) {
    const Result<Fd> next =
        open_file(interpreter.starts_with('/') ? launcher.root + interpreter : interpreter, O_PATH);
    return next ? judge(*next, launcher, go, interpreters + 1) : Preloading{Verdict::not_a_program};
  }
  const Result<ElfFile> elf = ElfFile::open(file.take(), path);
  return elf ? judge_elf(*elf, status, launcher, go) : Preloading{Verdict::not_a_program};
}

}  // namespace

Preloading judge_program_file(const ElfFile& elf, GoHooks go) {
  const std::string& path = elf.path();
  if (!elf.is_native()) return impossible(path, fmt::format("is not an {} program", port::kName), kSample);
  if (is_go(elf) && go == GoHooks::fall_short) {
    return impossible(path,
                      "is a Go program, in which a call's arguments, stack or own duration needs a uprobe",
                      "hooks serve `stat` and `profile` without filters");
  }
  if (is_loader(base_name(path)) || base_name(path).starts_with("ld-musl-")) {
    return impossible(path, "is the loader, run as a program",
                      "run the program itself, with LD_LIBRARY_PATH if need be");
  }
  if (path.ends_with(port::kValgrindToolSuffix))
    return impossible(path, "is a tool of Valgrind's, which translates the code that it runs",
                      "run the program by itself");
  const std::string_view loader = base_name(elf.interpreter());
  const bool is_glibc = loader.starts_with(port::kGlibcLoaderPrefix) || loader.starts_with("ld-lsb");
  if (!is_glibc && !loader.empty() && !loader.starts_with("ld-musl-")) {
    return impossible(path,
                      fmt::format("is loaded by {}, and sonde's hooks need glibc or musl", elf.interpreter()),
                      kSample);
  }
  return {Verdict::possible, !is_glibc || is_go(elf)};
}

Preloading judge_preloading(const Fd& program, const Launcher& launcher, GoHooks go) {
  return judge(program, launcher, go, 0);
}

Result<Preloading> judge_preloading(const Launch& launch, GoHooks go) {
  const Identity runner = launch.identity.value_or(Identity{{}, ::getuid(), ::getgid()});
  if (::geteuid() != 0 && runner.user != ::getuid())
    return impossible(launch.path, "is to run as another user, who takes hooks only from root",
                      "run as root");
  return judge(TRY(open_file(launch.path, O_PATH)), {::getpid(), runner.user, runner.group, {}}, go, 0);
}

}  // namespace sonde
