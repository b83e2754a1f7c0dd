// The names that a half-typed probe may become. One that ends in ':' or '/' is only the start of a probe.
#pragma once

#include <string>
#include <vector>

#include "kernel/running_kernel.h"
#include "target/code/file_view.h"

namespace sonde {

// Each method may also yield names that do not begin with `typed`. Whatever cannot be read is left out.
class ProbeCompleter {
 public:
  using Names = std::vector<std::string>;

  // What a command takes besides system calls.
  struct Kinds {
    bool counters = true;
    bool points = true;  // Tracepoints, and markers if it takes functions.
    bool functions = true;
  };

  // `program` is the command that the line launches, or empty.
  ProbeCompleter(Kinds kinds, FileView view, std::string program)
      : kinds_(kinds), view_(std::move(view)), program_(std::move(program)) {}

  Names probes(const std::string& typed);
  // Completes where only a function may stand. A bare name may be the program's, libc's or the kernel's.
  Names functions(const std::string& typed);
  // Yields an object's functions, without the object's name. An empty `object` stands for the kernel.
  Names functions_of(const std::string& object, const std::string& typed);
  Names objects(const std::string& typed) const;
  // What `sonde list` shows for the word, less the first `skipped` bytes of each name.
  Names listed(const std::string& word, size_t skipped = 0);

 private:
  Names bare_names(const std::string& typed);
  Names in_programs(const std::string& kind, const std::string& rest);
  Names own_functions(const std::string& typed);
  Names library_functions(const std::string& typed);

  Kinds kinds_;
  RunningKernel kernel_;
  FileView view_;
  std::string program_;
};

}  // namespace sonde
