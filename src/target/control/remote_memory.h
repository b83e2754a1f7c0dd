// Another process's memory, with the rights of a debugger: read-only code can be written too.
#pragma once

#include <sys/types.h>

#include <span>
#include <vector>

#include "base/fd.h"

namespace sonde {

// It stays with the program that the process was running when it was opened. After an exec, every access
// fails.
class RemoteMemory {
 public:
  // The error names the rule that keeps sonde from tracing the process, if one does.
  static Result<RemoteMemory> open(pid_t pid);

  // Copies up to the first page that cannot be read, and yields how many bytes that is.
  size_t read_some(uint64_t address, void* to, size_t size) const;
  Result<void> read_bytes(uint64_t address, void* to, size_t size) const;
  Result<void> write_bytes(uint64_t address, const void* from, size_t size) const;

  template <typename Value>
  Result<Value> read(uint64_t address) const {
    Value value{};
    TRY(read_bytes(address, &value, sizeof value));
    return value;
  }

  // The count comes from the process, so it is bounded here.
  template <typename Value>
  Result<std::vector<Value>> read_array(uint64_t address, size_t count) const {
    constexpr size_t kMostBytes = size_t{1} << 30;
    if (count > kMostBytes / sizeof(Value)) return error("a table in its memory is damaged");
    std::vector<Value> values(count);
    TRY(read_bytes(address, values.data(), count * sizeof(Value)));
    return values;
  }

  template <typename Value>
  Result<void> write(uint64_t address, const Value& value) const {
    return write_bytes(address, &value, sizeof value);
  }

 private:
  explicit RemoteMemory(Fd file) : file_(std::move(file)) {}

  Fd file_;
};

// Says why the kernel has refused to let sonde trace the process, and what would help.
Error explain_refusal_to_trace(pid_t pid);

}  // namespace sonde
