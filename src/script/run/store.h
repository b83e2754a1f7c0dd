// A global, as handlers in sonde see it. A scalar is an array with one empty key.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "script/compile/tree.h"

namespace sonde::script {

// An array's keys, packed together. A number takes eight bytes, and a string ends with a zero.
using Key = std::string;

void append_key(Key& key, int64_t number);
void append_key(Key& key, std::string_view text);
std::vector<Value> split_key(std::string_view key, const Global& global);

struct Cell : Value {
  std::vector<int64_t> statistics;  // Empty until there is a sample.
};

using Rows = std::vector<std::pair<Key, Cell>>;

class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  // Returns null if the key is missing. The cell is valid until the next call.
  virtual const Cell* find(const Key& key) = 0;
  // Makes the cell if need be. Returns false if there is no room for it.
  virtual bool change(const Key& key, absl::FunctionRef<void(Cell&)> how) = 0;
  virtual void erase(const Key& key) = 0;
  virtual void clear() = 0;
  // Returns the oldest row first if the store knows their ages, and otherwise sorts them by key.
  virtual Rows rows() = 0;
};

// A global that is kept in sonde's own memory.
class LocalStore final : public Store {
 public:
  explicit LocalStore(const Global& global) : global_(global) {}

  const Cell* find(const Key& key) override;
  bool change(const Key& key, absl::FunctionRef<void(Cell&)> how) override;
  void erase(const Key& key) override;
  void clear() override;
  Rows rows() override;

  // Merges in what the kernel has gathered, even beyond the array's size. Returns false if the array is now
  // too large.
  bool merge(const Key& key, const Cell& more);

 private:
  struct Entry {
    Cell cell;
    uint64_t age;
  };

  Cell& make(const Key& key);

  const Global& global_;
  absl::flat_hash_map<Key, Entry> entries_;
  std::map<uint64_t, Key> by_age_;  // Kept only for an array that wraps, to find the row to evict.
  uint64_t next_age_ = 0;
};

}  // namespace sonde::script
