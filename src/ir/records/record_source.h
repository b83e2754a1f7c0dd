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

// Identifies one mapping of a file, by the same arithmetic in a handler and in sonde. `bias` is a file offset
// minus its address. Only the inode's low half is used, because overlayfs may add high bits.
template <typename Word>
Word mapping_id_of(Word inode, Word bias) {
  return record::mixed(inode & 0xffffffff, bias) | 1;
}

// A rule at this address is only a flag: in that image, one library has been mapped in place of another.
constexpr uint64_t kLibraryReplacedFlag = 0;

// An engine's cache of unwind rules (see engine/bpf/stacks/stack_writer.h), and its counts of stacks.
class StackTables {
 public:
  // Caches the rule for an address in an `image`, which identifies one program in one process. `place`
  // identifies the code whichever process maps it, and is zero if there is no code. A rule for code that may
  // be unloaded has a nonzero mapping id, and holds only while that mapping is at the address.
  virtual void add_rule(uint64_t /*image*/, uint64_t /*address*/, unwind::Rule /*rule*/, uint64_t /*place*/,
                        uint64_t /*mapping_id*/) {}
  virtual void remove_rule(uint64_t /*image*/, uint64_t /*address*/) {}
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

  // Returns the next record, which is valid until the next call, or an empty span if none is ready.
  virtual std::span<const int64_t> next() = 0;
  // Says that the writers have ended, so that next() need not wait for an unfinished record.
  virtual void close() {}
  virtual Losses losses() const = 0;
  // Positions in the stream: the end of what writers have reserved, and of what next() has passed.
  virtual uint64_t reserved() const = 0;
  virtual uint64_t consumed() const = 0;
  // Returns null unless the engine takes stacks.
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
  uint64_t reserved() const override { return ring_.reserved(); }
  uint64_t consumed() const override { return ring_.position(); }
  StackTables* stack_tables() override { return this; }
  // How many of the lost records were begun and never finished.
  uint64_t unfinished_records() const { return unfinished_records_; }
  bool counts_stacks() const { return counts_stacks_; }

 private:
  void for_each_count(const CountVisitor& visit) const override;

  std::span<const int64_t> next_late_record();
  void count_unfinished_record();

  bool counts_stacks_ = false;
  Fd file_;
  size_t bytes_ = 0;
  std::shared_ptr<void> mapping_;
  Ring ring_;
  std::unique_ptr<int64_t[]> copy_;
  std::optional<std::chrono::steady_clock::time_point> stuck_since_;
  std::vector<Ring::Gap> gaps_;  // Those whose writers may yet finish.
  uint64_t unfinished_records_ = 0;
  bool closed_ = false;
};

}  // namespace sonde::ir
