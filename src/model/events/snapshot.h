// Arguments often point into the memory of the traced process, which may have changed or gone by the time
// that sonde decodes the event. So a handler copies that memory into its record, as a series of chunks. A
// chunk is keyed by the address that it came from, which lets a decoder follow pointers through the snapshot
// as it would through the process. Facts that have no address get keys outside the range of addresses.
//
// A chunk is a word for its key, a word for its size in bytes, and then the bytes, padded to a whole word. A
// size of -1 means that the memory could not be read, and -2 that the bytes fill the rest of the record.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

namespace sonde {

// A key from kLowestAddress up to kAddressLimit is an address. A lower key belongs to a Field of a schema.
namespace chunk {
constexpr int64_t kLowestAddress = 4096;
constexpr int64_t kAddressLimit = int64_t{1} << 57;
constexpr int64_t kCount = 1 * kAddressLimit;  // Plus an array's address: its number of entries.
// A file descriptor is described by a run of chunks, in the order of the next four keys.
constexpr int64_t kDescriptor = 2 * kAddressLimit;  // Plus the descriptor's 32 bits: FileFacts.
constexpr int64_t kSocket = 3 * kAddressLimit;      // SocketFacts, if it is a socket.
constexpr int64_t kComponent = kSocket + 1;         // Each name in its path, last first, or a socket's path.
constexpr int64_t kPathEnd = kSocket + 2;           // A PathEnd, unless the path is too long.
constexpr int64_t kThreadName = kSocket + 3;
constexpr int64_t kSignalInfo = kSocket + 4;
constexpr int64_t kNewProgram = kSocket + 5;    // The path by which a new program was run.
constexpr int64_t kNewArguments = kSocket + 6;  // The new program's arguments, each with its terminator.

struct FileFacts {
  int64_t mode, inode, file_system, major, minor, is_deleted;
};

struct SocketFacts {
  int64_t family, type, protocol;
  int64_t local_port, remote_port;  // In the host's byte order.
  int64_t local[2], remote[2];
  int64_t peer;  // The inode number of the peer socket.
};

enum PathEnd : int64_t {
  kAtRoot,
  kUnattached,  // The file has a name but no place, as a pipe or a memory file has.
  kAsLinked,    // The single name is the whole target of the descriptor's link in /proc.
};
}  // namespace chunk

struct Chunk {
  int64_t key;
  std::optional<std::string_view> bytes;

  // The bytes as a T, padded with zeros if they are too few.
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

  // Removes and returns the first chunk. A damaged chunk ends the snapshot.
  std::optional<Chunk> take() {
    if (words_.size() < 2) return std::nullopt;
    size_t size = static_cast<size_t>(words_[1]);
    if (words_[1] == -1) size = 0;
    if (words_[1] == -2) size = (words_.size() - 2) * 8;
    if (size > (words_.size() - 2) * 8) return std::nullopt;
    Chunk first{words_[0]};
    if (words_[1] != -1) first.bytes.emplace(reinterpret_cast<const char*>(words_.data() + 2), size);
    words_ = words_.subspan(2 + (size + 7) / 8);
    return first;
  }

  // The bytes of the longest chunk that has this key.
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
