// The records of one engine, in the order in which it sent them.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/fd.h"
#include "ir/core/record.h"
#include "ir/core/ring.h"
#include "model/losses.h"
#include "port/unwind.h"

namespace sonde::ir {

// What an engine that takes stacks keeps of them.
// What tells one mapping of a file from another, in a handler and in sonde alike. `bias` leads from an
// address to its offset in the file. An overlay may add high bits to an inode's number.
template <typename Word>
Word witness_of(Word inode, Word bias) {
  return record::mixed(inode & 0xffffffff, bias) | 1;
}

// An image has a lesson at this address once other code has taken the place of some of its own.
constexpr uint64_t kAddressOfSwaps = 0;

class StackTables {
 public:
  // Of one program in one process. `place` is the same for the same code in any; or zero, where there is
  // none. Code that may be unloaded has a `witness`, and its rule holds only while that is mapped there.
  virtual void teach(uint64_t /*image*/, uint64_t /*address*/, unwind::Rule /*rule*/, uint64_t /*place*/,
                     uint64_t /*witness*/) {}
  virtual void forget(uint64_t /*image*/, uint64_t /*address*/) {}
  using CountVisitor = std::function<void(uint64_t hash, uint64_t calls, uint64_t weight)>;
  virtual void for_each_count(const CountVisitor& visit) const = 0;

 protected:
  ~StackTables() = default;
};

class RecordSource {
 public:
  RecordSource() = default;
  RecordSource(const RecordSource&) = delete;
  RecordSource& operator=(const RecordSource&) = delete;
  virtual ~RecordSource() = default;

  // Valid until the next call. Empty if there is none yet.
  virtual std::span<const int64_t> next() = 0;
  // No more will be sent.
  virtual void close() {}
  virtual Losses losses() const = 0;
  // Null unless it takes stacks.
  virtual StackTables* stack_tables() { return nullptr; }
};

Losses losses_of(const std::function<uint64_t(Ring::Tally)>& tally);

// A ring for writers in other processes, which inherit it or map its file.
class SharedRing final : public RecordSource, StackTables {
 public:
  // `bytes` is a power of two.
  static Result<std::unique_ptr<SharedRing>> create(size_t bytes, bool counts_stacks = false);

  const Fd& file() const { return file_; }
  size_t bytes() const { return bytes_; }
  Ring& ring() { return ring_; }

  std::span<const int64_t> next() override;
  void close() override { closed_ = true; }
  Losses losses() const override;
  StackTables* stack_tables() override { return this; }
  bool counts_stacks() const { return counts_stacks_; }

 private:
  void for_each_count(const CountVisitor& visit) const override;

  bool counts_stacks_ = false;
  Fd file_;
  size_t bytes_ = 0;
  std::shared_ptr<void> mapping_;
  Ring ring_;
  std::unique_ptr<int64_t[]> copy_;
  std::optional<std::chrono::steady_clock::time_point> stuck_since_;
  bool closed_ = false;
};

}  // namespace sonde::ir
