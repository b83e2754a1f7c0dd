// The files that a process sees, which in a container are not sonde's.
//
// /proc/PID/root leads into the process's mount namespace, but an absolute symbolic link beneath it would be
// resolved against sonde's root. So paths are opened by openat2() with RESOLVE_IN_ROOT.
#pragma once

#include <sys/types.h>

#include "target/code/mapped_code.h"

namespace sonde {

struct ViewedFile {
  Fd file;
  std::string path;  // The path as the process would name it, with links resolved.
};

class FileView {
 public:
  // The default view is sonde's own.
  FileView() = default;
  static Result<FileView> of_process(pid_t pid);

  // The prefix by which sonde reaches the view's paths. It is empty if the process shares sonde's root.
  const std::string& root() const { return root_; }
  // The objects that the process has loaded, its executable first. Empty for sonde's own view.
  const std::vector<CodeMapping>& loaded() const { return loaded_; }
  Result<ViewedFile> open_loaded(const CodeMapping& object) const;

  // Opens the program or library that a user means by a path. That is the one which the process loaded from
  // there, even if it has been replaced since; or else the file that the process sees there; or else sonde's.
  Result<ViewedFile> open_object(const std::string& path) const;
  bool has_file(const std::string& path) const { return static_cast<bool>(open(path)); }

  // The paths at which the loader would find libraries, in its order.
  std::vector<std::string> libraries() const;

 private:
  // Symbolic links are resolved within the view.
  Result<ViewedFile> open(const std::string& path) const;
  std::string resolve_missing(const std::string& path) const;

  pid_t pid_ = 0;
  std::string root_;
  Fd root_folder_;
  std::string working_folder_;
  std::vector<CodeMapping> loaded_;
};

}  // namespace sonde
