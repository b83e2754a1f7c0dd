// Reads the BPF ring buffer that handlers send records to.
//
// libbpf's reader is not used. It cannot be asked for one record, and it publishes its position after every
// record, which takes a cache line from the traced CPU each time.
#pragma once

#include "engine/bpf/maps.h"
#include "engine/bpf/stacks/stack_writer.h"
#include "ir/builder.h"
#include "ir/records/record_source.h"

namespace sonde::bpf {

class RecordRing : public ir::RecordSource {
 public:
  // `bytes` is a power of two. The ring must not outlive `maps`.
  static Result<std::unique_ptr<RecordRing>> create(Maps& maps, size_t bytes, const Btf& types,
                                                    const ir::RecordOptions& options);

  // One row, with a word for each ir::Ring::Tally.
  const ir::Table& tallies() const { return tallies_; }

  std::span<const int64_t> next() override;
  uint64_t reserved() const override;
  uint64_t consumed() const override { return read_; }
  Losses losses() const override;
  StackWriter* stack_tables() override { return stacks_.get(); }

 private:
  std::unique_ptr<StackWriter> stacks_;
  ir::Table tallies_;
  std::span<int64_t> counts_;
  size_t bytes_ = 0;
  std::shared_ptr<void> own_page_;
  std::shared_ptr<void> kernel_pages_;
  char* data_ = nullptr;
  uint64_t read_ = 0;
  uint64_t released_ = 0;
  uint64_t written_ = 0;
};

}  // namespace sonde::bpf
