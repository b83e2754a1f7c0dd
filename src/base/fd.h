// Owned file descriptors and whole-buffer I/O on them.
#pragma once

#include <fcntl.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/result.h"

namespace sonde {

// Many files are optional, so a failure to open one is often ignored. Running out of descriptors would then
// look like a missing file. Every failure's errno is noted here, so that the end of the run can report that
// case.
void note_if_out_of_descriptors(int code);
bool ran_out_of_descriptors();

class Fd {
 public:
  Fd() = default;
  explicit Fd(int number) : number_(number) {
    if (number < 0) note_if_out_of_descriptors(errno);
  }
  Fd(Fd&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void reset();

 private:
  int number_ = -1;
};

// The descriptor is always close-on-exec.
Result<Fd> open_file(const std::string& path, int flags = O_RDONLY, unsigned mode = 0);

// Opens a regular file for reading. Refuses, without blocking, a FIFO, device or directory.
Result<Fd> open_regular_file(const std::string& path);

// The name under /proc that leads to an open descriptor.
std::string proc_path(const Fd& fd);

// The path that a descriptor was opened by, with links resolved; empty if /proc cannot tell.
std::string path_of(const Fd& fd);

Result<void> write_all(int fd, std::string_view bytes, std::string_view what);

// Reads to the end; more than `limit` bytes is an error.
Result<std::string> read_all(int fd, size_t limit, std::string_view what);
Result<std::string> read_file(const std::string& path, size_t limit = size_t{1} << 30);

// An anonymous file that holds `bytes` and that nobody can change afterwards.
Result<Fd> sealed_memory_file(const char* name, std::string_view bytes);
// An anonymous file of zeros to share with a target. It cannot shrink, which would make a reader fault.
enum class FurtherSeals { refused, allowed };
Result<Fd> shared_memory_file(const char* name, size_t size, FurtherSeals further = FurtherSeals::refused);

// A small file of /proc or /sys, without the white space around it. Nothing if it cannot be read.
std::optional<std::string> read_setting(const std::string& path);

// The names are sorted. There are none if the folder cannot be read.
std::vector<std::string> names_in_folder(const std::string& path);

// Like access(), but it also counts the capabilities that an ordinary user may have. It sets errno.
bool may_access(const std::string& path, int how);

}  // namespace sonde
