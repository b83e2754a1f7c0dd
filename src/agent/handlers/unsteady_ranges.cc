#include "agent/handlers/unsteady_ranges.h"

#include <fcntl.h>

#include <span>
#include <string_view>

#include "agent/objects.h"
#include "agent/system/connection.h"

namespace sonde::agent {
namespace {

// A range is packed into one word, so that threads need no lock: its first page, above its number of pages.
constexpr int kCountBits = 28;
constexpr uint32_t kMostRanges = 4096;

std::atomic<uint64_t> ranges[kMostRanges];
std::atomic<uint32_t> ranges_used;

std::span<std::atomic<uint64_t>> used_ranges() { return {ranges, smaller(ranges_used.load(), kMostRanges)}; }

AddressRange unpacked(uint64_t packed) {
  const uint64_t start = (packed >> kCountBits) * kPageSize;
  return {start, start + packed % (1 << kCountBits) * kPageSize};
}

bool lies_within(AddressRange inner, AddressRange outer) {
  return inner.start >= outer.start && inner.end <= outer.end;
}

// Takes /proc/self/maps a byte at a time. A line is "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
class MapsReader {
 public:
  // Returns false if the line's range cannot be remembered, or holds generated code.
  bool take(char byte) {
    if (byte == '\n') {
      const bool is_accepted = !is_generated_code() && (!has_inode_ || add_unsteady_range(range_));
      *this = {};
      return is_accepted;
    }
    const uint64_t digit = byte <= '9' ? byte - '0' : byte - 'a' + 10;
    if (field_ == kPath) {
      if (byte != ' ' && path_size_ < sizeof path_) path_[path_size_++] = byte;
    } else if (byte == ' ' || (byte == '-' && field_ == kStart)) {
      ++field_;
    } else if (field_ == kStart) {
      range_.start = range_.start * 16 + digit;
    } else if (field_ == kEnd) {
      range_.end = range_.end * 16 + digit;
    } else if (field_ == kPermissions) {
      is_executable_ |= byte == 'x';
      is_shared_ |= byte == 's';
    } else if (field_ == kInode) {
      has_inode_ |= byte != '0';
    }
    return true;
  }

 private:
  enum Field { kStart, kEnd, kPermissions, kInode = 5, kPath };

  bool is_generated_code() const {
    const std::string_view path{path_, path_size_};
    const bool is_kernels = path.starts_with("[v") || path.starts_with("[uprobes");
    FoundObject stubs{};
    const bool is_sondes = path.starts_with("/memfd:sonde-") || find_stubs(range_.start, stubs);
    return is_executable_ && (is_shared_ || !has_inode_) && !is_kernels && !is_sondes;
  }

  int field_ = kStart;
  AddressRange range_{};
  bool is_executable_ = false;
  bool is_shared_ = false;
  bool has_inode_ = false;
  char path_[16] = {};
  size_t path_size_ = 0;
};

}  // namespace

bool add_unsteady_range(AddressRange range) {
  const uint64_t first = range.start / kPageSize;
  const uint64_t pages = (range.end - 1) / kPageSize + 1 - first;
  if (pages >> kCountBits != 0 || first >> (64 - kCountBits) != 0) return false;
  for (const std::atomic<uint64_t>& known : used_ranges()) {
    if (lies_within(range, unpacked(known.load()))) return true;
  }
  for (uint32_t index = 0; index < kMostRanges; ++index) {
    if (uint32_t used = index; ranges_used.load() == index)
      ranges_used.compare_exchange_strong(used, index + 1);
    uint64_t vacant = 0;
    if (ranges[index].load() == 0 &&
        ranges[index].compare_exchange_strong(vacant, first << kCountBits | pages))
      return true;
  }
  return false;
}

bool remove_unsteady_ranges(AddressRange unmapped) {
  bool has_removed = false;
  for (std::atomic<uint64_t>& known : used_ranges()) {
    if (uint64_t packed = known.load(); packed != 0 && lies_within(unpacked(packed), unmapped))
      has_removed |= known.compare_exchange_strong(packed, 0);
  }
  return has_removed;
}

bool is_unsteady(uintptr_t address) {
  return std::ranges::any_of(used_ranges(), [&](const std::atomic<uint64_t>& known) {
    return lies_within({address, address + 1}, unpacked(known.load()));
  });
}

bool add_mapped_files() {
  const File maps{sys(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC)};
  MapsReader reader;
  char block[256];
  long size = -1;
  while (maps && (size = sys(SYS_read, maps.get(), block, sizeof block)) > 0) {
    for (const char byte : std::span{block, static_cast<size_t>(size)}) {
      if (!reader.take(byte)) return false;
    }
  }
  return size == 0;
}

}  // namespace sonde::agent
