#include "target/code/changed_code.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "target/code/mapped_code.h"

namespace sonde {
namespace {

using port::kPageSize;

// These bits are described in the kernel's Documentation/admin-guide/mm/pagemap.rst.
bool is_own_copy(uint64_t entry) {
  constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;
  constexpr uint64_t kOfFile = uint64_t{1} << 61;
  return (entry & kPresentOrSwapped) != 0 && (entry & kOfFile) == 0;
}

}  // namespace

std::vector<uint64_t> find_changed_code(pid_t pid, const RemoteMemory& memory, const ElfFile& object,
                                        uint64_t base) {
  const Result<Fd> pagemap = open_file(live_folder(pid) + "/pagemap");
  std::vector<uint64_t> changed;
  for (const Segment& segment : object.segments()) {
    if (!pagemap || !segment.executable()) continue;
    const uint64_t end = segment.address + segment.bytes.size();
    const uint64_t first_page = segment.address / kPageSize;
    std::vector<uint64_t> entries((end + kPageSize - 1) / kPageSize - first_page);
    const auto place = static_cast<off_t>((base / kPageSize + first_page) * sizeof(uint64_t));
    if (::pread(pagemap->get(), entries.data(), entries.size() * sizeof(uint64_t), place) < 0) continue;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (!is_own_copy(entries[i])) continue;
      const uint64_t start = std::max(segment.address, (first_page + i) * kPageSize);
      std::array<uint8_t, kPageSize> code{};
      const size_t size = memory.read_some(base + start, code.data(),
                                           std::min(end, (first_page + i + 1) * kPageSize) - start);
      const Bytes in_file = segment.bytes.subspan(start - segment.address);
      for (size_t at = 0; at < size; ++at) {
        if (code[at] != in_file[at]) changed.push_back(start + at);
      }
    }
  }
  return changed;
}

}  // namespace sonde
