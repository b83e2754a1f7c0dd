// What a handler copied at one moment, as chunks: a key, a size in bytes or -1, and the bytes, padded to a
// word.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

namespace sonde {

// A key from kLowestAddress up to kAddressLimit is the address that the bytes were at. One below that is a
// Field's.
namespace chunk {
constexpr int64_t kLowestAddress = 4096;
constexpr int64_t kAddressLimit = int64_t{1} << 57;
constexpr int64_t kCount = 1 * kAddressLimit;       // Plus an address: how many entries are there.
constexpr int64_t kDescriptor = 2 * kAddressLimit;  // Plus its number's 32 bits: FileFacts. These follow it:
constexpr int64_t kSocket = 3 * kAddressLimit;      // SocketFacts,
constexpr int64_t kComponent = kSocket + 1;  // the names in its path from the last, or a socket's path,
constexpr int64_t kPathEnd = kSocket + 2;    // and a PathEnd, unless the path is too long.
constexpr int64_t kThreadName = kSocket + 3;
constexpr int64_t kSignalInfo = kSocket + 4;
constexpr int64_t kNewProgram = kSocket + 5;    // The path that a new program was run by,
constexpr int64_t kNewArguments = kSocket + 6;  // and its arguments, each with its terminator.

struct FileFacts {
  int64_t mode, inode, file_system, major, minor, is_deleted;
};

struct SocketFacts {
  int64_t family, type, protocol;
  int64_t local_port, remote_port;  // In the host's byte order.
  int64_t local[2], remote[2];
  int64_t peer;  // Its inode.
};

enum PathEnd : int64_t {
  kAtRoot,
  kUnattached,  // The file has a name but no place, as a pipe or a memory file has.
  kAsLinked,    // The one name is what /proc would give.
};
}  // namespace chunk

struct Chunk {
  int64_t key;
  std::optional<std::string_view> bytes;

  // Bytes that it lacks are zeros.
  template <typename T>
  T as() const {
    T value{};
    if (bytes) std::memcpy(&value, bytes->data(), std::min(bytes->size(), sizeof value));
    return value;
  }
};

class Snapshot {
 public:
  Snapshot() = default;
  explicit Snapshot(std::span<const int64_t> words) : words_(words) {}

  // Takes the first chunk off. A damaged one ends the snapshot.
  std::optional<Chunk> take() {
    if (words_.size() < 2) return std::nullopt;
    // A size of -2 means all that is left.
    const size_t size = words_[1] == -1   ? 0
                        : words_[1] == -2 ? (words_.size() - 2) * 8
                                          : static_cast<size_t>(words_[1]);
    if (size > (words_.size() - 2) * 8) return std::nullopt;
    Chunk first{words_[0]};
    if (words_[1] != -1) first.bytes.emplace(reinterpret_cast<const char*>(words_.data() + 2), size);
    words_ = words_.subspan(2 + (size + 7) / 8);
    return first;
  }

  // The longest that has the key.
  std::optional<std::string_view> find(int64_t key) const {
    std::optional<std::string_view> best;
    for (Snapshot rest = *this; const std::optional<Chunk> one = rest.take();) {
      if (one->key == key && one->bytes && one->bytes->size() >= best.value_or("").size()) best = one->bytes;
    }
    return best;
  }

  std::optional<int64_t> find_word(int64_t key) const {
    const std::optional<std::string_view> bytes = find(key);
    return bytes ? std::optional{Chunk{key, bytes}.as<int64_t>()} : std::nullopt;
  }

 private:
  std::span<const int64_t> words_;
};

}  // namespace sonde
