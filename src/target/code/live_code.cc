#include "target/code/live_code.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/random.h"
#include "base/text.h"
#include "symbols/elf/build_cache.h"
#include "target/process.h"

namespace sonde {
namespace {

std::pair<int64_t, int64_t> size_and_time_of(const Fd& file) {
  struct stat status {};
  ::fstat(file.get(), &status);
  return {status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

// `cp` writes over a file in place, and the pages that it cuts off raise SIGBUS in whoever has mapped them.
// This handler maps zeros there, which costs only the names and rules of a program that has ended.
void read_zeros_past_ends(int, siginfo_t* fault, void*) {
  const auto page = static_cast<uintptr_t>(::getpagesize());
  void* start = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(fault->si_addr) & -page);
  if (fault->si_code == BUS_ADRERR && ::mmap(start, page, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
    return;
  ::signal(SIGBUS, SIG_DFL);
  ::raise(SIGBUS);
}

void outlive_shrinking_files() {
  struct sigaction action {};
  action.sa_sigaction = read_zeros_past_ends;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGBUS, &action, nullptr);
}

bool is_our_tmp(const Fd& folder) {
  struct stat theirs {};
  struct stat ours {};
  return ::fstat(folder.get(), &theirs) == 0 && ::stat("/tmp", &ours) == 0 && theirs.st_dev == ours.st_dev &&
         theirs.st_ino == ours.st_ino;
}

}  // namespace

// A JIT writes its map to its own /tmp, under the number that it has in its own PID namespace, and may do so
// only as it exits. The open folder outlasts the container.
class LiveCode::JitMap {
 public:
  // Returns null if sonde can find the map later in its own /tmp, or if the process has ended.
  static std::shared_ptr<JitMap> of(pid_t pid) {
    const std::string process = live_folder(pid);
    const Result<std::string> status = read_file(process + "/status");
    Result<Fd> folder = open_file(process + "/root/tmp", O_PATH | O_DIRECTORY | O_NOFOLLOW);
    if (!status || !folder) return nullptr;
    const std::vector<std::string> numbers = values_in(*status, "NStgid:");
    const std::vector<std::string> users = values_in(*status, "Uid:");
    if (numbers.empty() || users.empty()) return nullptr;
    const auto owner = static_cast<uid_t>(parse_number(users.back()).value_or(0));
    if (numbers.back() == std::to_string(pid) && owner == ::geteuid() && is_our_tmp(*folder)) return nullptr;
    return std::make_shared<JitMap>(folder.take(), fmt::format("perf-{}.map", numbers.back()), owner);
  }

  JitMap(Fd folder, std::string name, uid_t owner)
      : folder_(std::move(folder)), name_(std::move(name)), owner_(owner) {}

  std::string read() const { return folder_ ? read_jit_map(folder_.get(), name_, owner_) : last_text_; }

  // Keeps the text and closes the folder, which would keep its file system from being unmounted.
  void close() {
    last_text_ = read();
    folder_.reset();
  }

 private:
  Fd folder_;
  std::string name_;
  uid_t owner_;
  std::string last_text_;
};

bool is_anonymous_memory(std::string_view path) {
  return std::ranges::any_of(
      std::array{"//anon", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV", "[stack", "[heap]", "[anon"},
      [&](const char* start) { return path.starts_with(start); });
}

BinaryName generated_code_of(pid_t pid) {
  return {BinaryName::Kind::generated, fmt::format("/tmp/perf-{}.map", pid)};
}

uint32_t LiveCode::add(pid_t pid, const CodeMapping& mapping) {
  // A file in memory may hold a program, or a JIT's code.
  const bool may_be_file = !is_anonymous_memory(mapping.path) || mapping.path.starts_with("/memfd:");
  const std::optional<uint32_t> file = may_be_file ? add_file(pid, mapping) : std::nullopt;
  return file ? *file : add_generated(pid);
}

std::optional<uint32_t> LiveCode::add_file(pid_t pid, const CodeMapping& mapping) {
  if (files_.empty()) outlive_shrinking_files();
  File& file = files_[{mapping.device, mapping.inode, mapping.path}];
  if (file.binary) {
    if (size_and_time_of(binaries_.file(*file.binary)->descriptor()) == file.size_and_time)
      return file.binary;
    file = {.rewrites = file.rewrites + 1};
  }
  // If a short process has ended, its parent probably sees the same files.
  Result<Fd> opened = file.is_not_elf ? Error{} : open_mapped_file(pid, mapping);
  if (const auto parent = parents_.find(pid); !opened && !file.is_not_elf && parent != parents_.end())
    opened = open_mapped_file(parent->second, mapping);
  Result<ElfFile> elf = opened ? ElfFile::open(opened.take(), mapping.path) : opened.error();
  file.is_not_elf |= opened && !elf;
  if (!elf && is_anonymous_memory(mapping.path)) return std::nullopt;

  const uint32_t binary = binaries_.add({.kind = BinaryName::Kind::file,
                                         .path = mapping.path,
                                         .inode = mapping.inode,
                                         .device = mapping.device,
                                         .rewrites = file.rewrites},
                                        elf ? live_folder(pid) + "/root" : "");
  if (elf) {
    file.binary = binary;
    file.size_and_time = size_and_time_of(elf->descriptor());
    binaries_.provide(binary, elf.take());
  }
  // Look for the file now. Later, an unrelated file might have reused its inode number.
  binaries_.file(binary);
  return binary;
}

uint32_t LiveCode::add_generated(pid_t pid) {
  if (const auto known = generated_.find(pid); known != generated_.end()) return known->second.binary;
  const std::shared_ptr<JitMap> map = JitMap::of(pid);
  BinaryName name = generated_code_of(pid);
  if (map) name.fingerprint = as_fingerprint(parse_number(random_hex(6), 16).value_or(0));
  const uint32_t binary = binaries_.add(name, proc_folder(pid) + "/root");
  if (map) binaries_.provide_map(binary, [map] { return map->read(); });
  generated_[pid] = {binary, map};
  return binary;
}

void LiveCode::note_end(pid_t pid) {
  parents_.erase(pid);
  const auto ended = generated_.extract(pid);
  if (ended && ended.mapped().map) ended.mapped().map->close();
}

}  // namespace sonde
