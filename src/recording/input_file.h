// A file to be read as a recording, in a form that every reader can take: it can be mapped, and read twice.
#pragma once

#include <functional>

#include "base/fd.h"

namespace sonde {

struct InputFormat;

struct InputFile {
  // This is judged by the first bytes. Only pprof stays in gzip, since its reader expands it.
  enum class Encoding { text, gzip, other };

  // The path "-" is standard input. A pipe is copied, and a gzipped file expanded, to a temporary file.
  static Result<InputFile> open(const std::string& path, const std::function<void(std::string_view)>& warn);
  // Takes a regular file as it is. It fails for the kinds of file that users often offer by mistake.
  static Result<InputFile> recognise(const std::string& path, Fd file);

  // The file's name without its folder, which is empty for standard input.
  std::string name() const;
  Error unreadable(std::string_view why) const;
  // Puts the file's path in a reader's error, unless the error is the system's.
  template <typename Value>
  Result<Value> named_in(Result<Value> read) const {
    if (read || read.error().os_code != 0) return read;
    return unreadable(read.error().message);
  }
  bool is_at(const std::string& other_path) const;

  std::string path;
  Fd file;
  uint64_t size = 0;
  Encoding encoding = Encoding::other;
  const InputFormat* format = nullptr;  // Null if only trying the readers can tell the format.
  Fd compressed;                        // The file that was given, if `file` is its expansion.
};

// The path of the newer of perf.data and trace.dat in the current folder.
Result<std::string> default_recording();

}  // namespace sonde
