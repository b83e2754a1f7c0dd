#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <memory>

#include "base/cursor.h"
#include "base/fd.h"

namespace sonde {

// Maps memory that is shared with the kernel or another process. On failure it yields null and sets errno.
inline std::shared_ptr<void> map_shared(int file, size_t size, int protection = PROT_READ | PROT_WRITE,
                                        size_t offset = 0) {
  void* start = ::mmap(nullptr, size, protection, MAP_SHARED, file, static_cast<off_t>(offset));
  if (start == MAP_FAILED) return nullptr;
  return {start, [size](void* memory) { ::munmap(memory, size); }};
}

// A read-only view of the first `size` bytes of a file, which follows other processes' writes to it.
class Mapping {
 public:
  // The kernel writes each uprobe's breakpoint into every private mapping of a file, and into no shared one.
  enum class Sharing { own, shared };

  static Result<Mapping> create(const Fd& file, size_t size, std::string_view what,
                                Sharing how = Sharing::own) {
    void* start = ::mmap(nullptr, size, PROT_READ,
                         (how == Sharing::shared ? MAP_SHARED : MAP_PRIVATE) | MAP_NORESERVE, file.get(), 0);
    if (start == MAP_FAILED) return os_error(errno, "cannot map {}", what);
    return Mapping{start, size};
  }

  Bytes bytes() const { return {static_cast<const uint8_t*>(start_.get()), start_.get_deleter().size}; }

 private:
  struct Unmap {
    size_t size;
    void operator()(void* start) const { ::munmap(start, size); }
  };

  Mapping(void* start, size_t size) : start_(start, Unmap{size}) {}

  std::unique_ptr<void, Unmap> start_;
};

}  // namespace sonde
