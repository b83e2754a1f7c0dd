// One system call as it was captured, and the means to print a part of it.
#pragma once

#include <fmt/core.h>

#include <array>
#include <utility>

#include "model/events/snapshot.h"
#include "model/events/values.h"

namespace sonde::decode {

struct PrintOptions {
  uint32_t buffer_limit = 32;
  int descriptors = 0;  // 1 shows their paths, and 2 devices' numbers and sockets' ends as well.
};

constexpr uint32_t kMostElements = 1024;
constexpr uint32_t kLongestPath = 4096;
constexpr uint32_t kLongestControl = 1024;  // The most bytes of a message's control data.
constexpr int64_t kMostErrors = 4095;

struct Call {
  std::array<uint64_t, 6> arguments{};
  Snapshot at_start;
  Snapshot at_end;
  bool has_ended = false;
  std::optional<int64_t> result;

  bool has_succeeded() const { return result && (*result >= 0 || *result < -kMostErrors); }
};

constexpr uint8_t kResult = 6;

// Says where to find a buffer's size or an array's length. Only the low 32 bits of that number are used.
struct Count {
  static constexpr uint8_t kOne = 7;  // As a source, this means that the count is always 1.

  uint8_t source = kOne;  // An argument's index, kResult or kOne.
  bool is_pointed_at = false;
};

class Printer {
 public:
  Printer(Values& to, const Call& captured, const PrintOptions& how)
      : values(to), call(captured), options(how) {}

  void put(std::string_view text) { values.put(text); }
  template <typename... Args>
  void print(fmt::format_string<Args...> text, Args&&... args) {
    values.put(fmt::format(text, std::forward<Args>(args)...));
  }
  // Prints "[a, b, ...]", and calls `element` with each index.
  template <typename Element>
  void list(size_t count, bool is_cut, Element element, std::string_view separator = ", ") {
    put("[");
    for (size_t i = 0; i < count; ++i) {
      if (i != 0) put(separator);
      element(i);
    }
    if (is_cut && count != 0) put(separator);
    if (is_cut) put("...");
    put("]");
  }

  // These return what was copied from an address, or under a key. If that is missing, the argument is
  // deferred until the call's end, when the handler reads it again; after the end, `has_missed` is set.
  std::optional<std::string_view> memory(uint64_t address, size_t size);
  std::optional<std::string_view> chunk(int64_t key);
  template <typename T>
  std::optional<T> load(uint64_t address) {
    const std::optional<std::string_view> bytes = memory(address, sizeof(T));
    return bytes ? std::optional{Chunk{0, bytes}.as<T>()} : std::nullopt;
  }
  // Runs `body` with memory as the call left it, and not as the call found it.
  template <typename Body>
  void from_end(Body body) {
    const bool before = std::exchange(reads_end_, true);
    body();
    reads_end_ = before;
  }

  void buffer(uint64_t address, uint64_t size, Values::Escapes escapes = Values::Escapes::where_needed);
  void string(uint64_t address, size_t limit);
  void descriptor(int32_t number);

  uint64_t count();
  size_t most_elements() const { return std::min(options.buffer_limit, kMostElements); }

  // Marks the current argument as one that cannot be printed until the call ends.
  void defer() { is_deferred = true; }

  Values& values;
  const Call& call;
  const PrintOptions& options;
  Count count_source;
  bool is_deferred = false;
  bool has_missed = false;  // Some memory was still missing at the call's end.
  // If this is set, it collects each path that is printed, and the path of each descriptor.
  std::vector<std::string>* paths = nullptr;

 private:
  void miss();

  bool reads_end_ = false;
};

}  // namespace sonde::decode
