#include "target/code/task_history.h"

#include <absl/strings/escaping.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "symbols/elf/build_cache.h"
#include "target/process.h"

namespace sonde {
namespace {

using Kind = BinaryName::Kind;

constexpr std::string_view kKernelName = "[kernel.kallsyms]";

// A memfd may hold a program or a JIT's code. It is a program if the recording gives it a build ID, or if it
// has a fingerprint and sonde took " (deleted)" off its name when it recorded it.
BinaryName as_recorded(BinaryName name, int32_t pid) {
  const bool is_program =
      name.path.starts_with("/memfd:") &&
      (!name.build_id.empty() || (name.fingerprint != 0 && without_deletion_mark(name.path) == name.path));
  if (is_program || !is_anonymous_memory(name.path)) return name;
  BinaryName generated = generated_code_of(pid);
  generated.fingerprint = name.fingerprint;
  return generated;
}

uint64_t end_of(uint64_t start, uint64_t size) {
  return size > UINT64_MAX - start ? UINT64_MAX : start + size;
}

}  // namespace

bool AddressSpace::map(Area area) {
  if (area.start >= area.end) return false;
  const auto first = std::ranges::upper_bound(areas_, area.start, {}, &Area::end);
  const auto past = std::ranges::lower_bound(areas_, area.end, {}, &Area::start);
  const bool changes = std::any_of(
      first, past, [&](const Area& old) { return old.binary != area.binary || old.bias != area.bias; });
  std::vector<Area> pieces{area};
  if (first != past && first->start < area.start)
    pieces.insert(pieces.begin(), {first->start, area.start, first->bias, first->binary});
  if (const Area* last = first != past ? &past[-1] : nullptr; last != nullptr && last->end > area.end)
    pieces.push_back({area.end, last->end, last->bias, last->binary});
  areas_.insert(areas_.erase(first, past), pieces.begin(), pieces.end());
  return changes;
}

CodePlace AddressSpace::place_of(uint64_t address) const {
  const auto holds = [&] {
    return latest_ < areas_.size() && address >= areas_[latest_].start && address < areas_[latest_].end;
  };
  if (!holds())
    latest_ = static_cast<size_t>(std::ranges::upper_bound(areas_, address, {}, &Area::end) - areas_.begin());
  return holds() ? CodePlace{areas_[latest_].binary, address + areas_[latest_].bias} : CodePlace{0, address};
}

std::optional<int32_t> TaskHistory::take(PerfRecord& record) {
  Cursor& in = record.body;
  if (record.type == PERF_RECORD_MMAP || record.type == PERF_RECORD_MMAP2) return take_mapping(record);
  if (record.type == PERF_RECORD_COMM) {
    const auto pid = in.read<int32_t>();
    const auto tid = in.read<int32_t>();
    constexpr size_t kLongestName = 255;
    names_[tid] = in.c_string().substr(0, kLongestName);
    if (time_ == Time::live) live_threads_[pid].insert(tid);
    // Until the exec is over, a sample's registers are still the old program's. So when a recording is read,
    // the old program's code is kept.
    if ((record.misc & PERF_RECORD_MISC_COMM_EXEC) == 0 || time_ == Time::past) return std::nullopt;
    spaces_.erase(pid);
    live_threads_[pid] = {tid};
    return pid;
  }
  if (record.type != PERF_RECORD_FORK) return std::nullopt;
  const auto pid = in.read<int32_t>();
  const auto parent = in.read<int32_t>();
  const auto tid = in.read<int32_t>();
  if (const auto creator = names_.find(in.read<int32_t>()); creator != names_.end())
    names_[tid] = std::string{creator->second};
  else
    names_.erase(tid);
  if (time_ == Time::live) live_threads_[pid].insert(tid);
  if (pid == parent || pid != tid) return std::nullopt;
  if (time_ == Time::live) live_code_.note_fork(pid, parent);
  // perf sets this flag on the forks that it makes up for processes that were already running.
  spaces_[pid] =
      (record.misc & PERF_RECORD_MISC_FORK_EXEC) != 0 ? AddressSpace{} : AddressSpace{spaces_[parent]};
  return pid;
}

// The first thread may end long before the others. The records say whether any is left, since the process may
// have ended altogether by the time they are read.
bool TaskHistory::forget(int32_t pid, int32_t tid) {
  names_.erase(tid);
  std::set<int32_t>& threads = live_threads_[pid];
  threads.erase(tid);
  if (!threads.empty()) return false;
  live_threads_.erase(pid);
  spaces_.erase(pid);
  live_code_.note_end(pid);
  return true;
}

std::optional<int32_t> TaskHistory::take_mapping(PerfRecord& record) {
  Cursor& in = record.body;
  const auto pid = in.take(8).read<int32_t>();
  const auto start = in.read<uint64_t>();
  const auto size = in.read<uint64_t>();
  const auto offset = in.read<uint64_t>();
  BinaryName name{Kind::file};
  dev_t device = 0;
  if (record.type == PERF_RECORD_MMAP2) {
    Cursor identity = in.take(32);
    if ((record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) != 0) {
      const auto length = identity.take(4).read<uint8_t>();
      name.build_id = absl::BytesToHexString(std::string{as_text(identity.bytes(length))});
    } else {
      name.is_recorded = true;
      const auto major = identity.read<uint32_t>();
      device = makedev(major, identity.read<uint32_t>());
      name.inode = identity.read<uint64_t>();
      if (const auto generation = identity.read<uint64_t>(); is_fingerprint(generation))
        name.fingerprint = generation;
    }
  }
  name.path = in.c_string();
  if (!in.ok()) return std::nullopt;
  if (record.in_kernel()) {
    map_kernel(name.path, start, size, offset, name.build_id);
    return std::nullopt;
  }
  const uint64_t end = end_of(start, size);
  const uint32_t binary =
      time_ == Time::live
          ? live_code_.add(
                pid, {start, end, offset, device, name.inode, std::string{without_deletion_mark(name.path)}})
          : binaries_.add(as_recorded(std::move(name), pid), fmt::format("/proc/{}/root", pid));
  const bool is_generated = binaries_.name(binary).kind == Kind::generated;
  const bool changes = spaces_[pid].map({start, end, is_generated ? 0 : offset - start, binary});
  return changes ? std::optional{pid} : std::nullopt;
}

void TaskHistory::map_kernel(std::string_view path, uint64_t start, uint64_t size, uint64_t offset,
                             const std::string& build_id) {
  if (!path.starts_with(kKernelName)) {
    const uint32_t binary = binaries_.add({Kind::module, std::string{path}, build_id});
    modules_[binaries_.name(binary).label()] = start;
    kernel_.map({start, end_of(start, size), 0, binary});
    return;
  }
  anchor_ = {std::string{path.substr(kKernelName.size())}, offset};
  // A recorder that was not shown the kernel's addresses gives none.
  kernel_.map({start, size == 0 ? UINT64_MAX : end_of(start, size), 0,
               binaries_.add({Kind::kernel, std::string{kKernelName}, build_id})});
}

const std::string& TaskHistory::name_of(int32_t tid) {
  const auto [place, is_new] = names_.try_emplace(tid);
  if (is_new) place->second = tid == 0 ? "swapper" : fmt::format(":{}", tid);
  return place->second;
}

}  // namespace sonde
