#include "base/files/output_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/files/destination_path.h"
#include "base/random.h"

namespace sonde {
namespace {

class DescriptorSink : public Sink {
 public:
  DescriptorSink(int fd, std::string name, Fd owner = {})
      : fd_(fd), name_(std::move(name)), owner_(std::move(owner)) {}

 protected:
  int fd_;
  std::string name_;

 private:
  Result<void> emit(std::string_view block) override { return write_all(fd_, block, name_); }

  Fd owner_;
};

class ReplacingSink : public DescriptorSink {
 public:
  using DescriptorSink::DescriptorSink;

 private:
  // A pipe or a device has nothing to empty, and says EINVAL.
  Result<void> begin() override {
    if (::ftruncate(fd_, 0) == 0 || errno == EINVAL) return {};
    return os_error(errno, "cannot empty {}", name_);
  }
};

// The file has no name while it is written, so even SIGKILL leaves nothing. On a file system without
// O_TMPFILE it gets a random name at the first write instead.
class WholeFileSink : public Sink {
 public:
  WholeFileSink(Fd directory, std::string name, std::string path, unsigned mode)
      : directory_(std::move(directory)), name_(std::move(name)), path_(std::move(path)), mode_(mode) {}
  ~WholeFileSink() override {
    if (has_name_) ::unlinkat(directory_.get(), temporary_.c_str(), 0);
  }

  Result<void> prepare() {
    file_ = Fd{::openat(directory_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode_)};
    if (file_ || (errno == EOPNOTSUPP && ::faccessat(directory_.get(), ".", W_OK, AT_EACCESS) == 0))
      return {};
    return os_error(errno, "cannot create {}", path_);
  }

 private:
  Result<void> emit(std::string_view block) override {
    if (!file_) {
      file_ =
          Fd{::openat(directory_.get(), temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode_)};
      if (!file_) return os_error(errno, "cannot create {}", path_);
      has_name_ = true;
    }
    return write_all(file_.get(), block, path_);
  }

  Result<void> complete() override {
    TRY(emit(""));
    const int directory = directory_.get();
    if (!has_name_ &&
        ::linkat(AT_FDCWD, proc_path(file_).c_str(), directory, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return os_error(errno, "cannot create {}", path_);
    }
    has_name_ = true;
    if (::renameat(directory, temporary_.c_str(), directory, name_.c_str()) != 0) {
      return os_error(errno, "cannot replace {}", path_);
    }
    has_name_ = false;
    return {};
  }

  Fd directory_;
  std::string name_;
  std::string path_;
  unsigned mode_;
  std::string temporary_ = ".sonde-" + random_hex(8);
  Fd file_;
  bool has_name_ = false;
};

template <typename Kind = DescriptorSink>
std::unique_ptr<Sink> owning_sink(Fd fd, const std::string& path) {
  const int number = fd.get();
  return std::make_unique<Kind>(number, path, std::move(fd));
}

}  // namespace

Result<std::unique_ptr<Sink>> create_output_file(const std::string& path, unsigned mode) {
  DestinationPath place = TRY(DestinationPath::find(path));
  const int folder = place.folder.get();
  struct stat status {};
  const bool exists = ::fstatat(folder, place.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
  if (!exists && errno != ENOENT) return os_error(errno, "cannot create {}", path);
  if (place.is_descriptor || (exists && !S_ISREG(status.st_mode)))
    return owning_sink(TRY(place.open(O_WRONLY | O_APPEND)), path);
  if (exists && ::faccessat(folder, place.name.c_str(), W_OK, AT_EACCESS) != 0)
    return os_error(errno, "cannot replace {}", path);
  // A file that its owner has closed to others stays closed.
  if (exists) mode &= status.st_mode;
  auto sink = std::make_unique<WholeFileSink>(std::move(place.folder), place.name, path, mode);
  TRY(sink->prepare());
  return std::unique_ptr<Sink>{std::move(sink)};
}

Result<std::unique_ptr<Sink>> create_stream_file(const std::string& path, unsigned mode, OldContents old) {
  const DestinationPath place = TRY(DestinationPath::find(path));
  Fd file = TRY(place.open(O_WRONLY | O_APPEND | (place.is_descriptor ? 0 : O_CREAT), mode));
  return place.is_descriptor || old == OldContents::keep ? owning_sink(std::move(file), path)
                                                         : owning_sink<ReplacingSink>(std::move(file), path);
}

Result<Fd> open_pipe_or_device(const std::string& path) {
  return TRY(DestinationPath::find(path)).open(O_WRONLY);
}

Result<Fd> create_recording_file(const std::string& path) {
  const DestinationPath place = TRY(DestinationPath::find(path));
  if (place.is_descriptor) return place.open(O_RDWR | O_TRUNC);
  const int folder = place.folder.get();
  if (::renameat(folder, place.name.c_str(), folder, (place.name + ".old").c_str()) != 0 && errno != ENOENT)
    return os_error(errno, "cannot keep {0} as {0}.old", path);
  return place.open(O_RDWR | O_CREAT | O_EXCL, 0600);
}

std::unique_ptr<Sink> descriptor_sink(int fd, std::string name) {
  return std::make_unique<DescriptorSink>(fd, std::move(name));
}

}  // namespace sonde
