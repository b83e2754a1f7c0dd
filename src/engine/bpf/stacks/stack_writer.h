// The handler code that takes call stacks, and its tables.
//
// The kernel unwinds its own. For a program's, the handler follows a rule for each address that sonde has
// taught it. At one that it does not know, it sends the rest of the stack, which sonde unwinds and learns
// from. So no table need be loaded before a program runs.
//
// A library may be unloaded, and another loaded at its address, long before sonde hears of it. So the rule
// for a library's code comes with a witness of its mapping, which the handler checks against the kernel's
// own. If they differ, it looks for a rule under the witness that it found, and so each library keeps its
// own.
#pragma once

#include "engine/bpf/maps.h"
#include "engine/bpf/stacks/stack_pages.h"
#include "ir/records/call_capture.h"
#include "ir/records/record_source.h"
#include "symbols/types/btf.h"

namespace sonde::bpf {

class StackWriter final : public ir::StackTables {
 public:
  // It must not outlive `maps`.
  static Result<std::unique_ptr<StackWriter>> create(Maps& maps, const Btf& types,
                                                     const ir::RecordOptions& options);

  // Completes the draft with the stack and sends it; or, where stacks are counted and this one is known,
  // counts it.
  void write_and_send(ir::Builder& builder, ir::SiteKind kind, ir::Int schema, ir::Int weight,
                      ir::Label full) const;

  void teach(uint64_t image, uint64_t address, unwind::Rule rule, uint64_t place, uint64_t witness) override;
  void forget(uint64_t image, uint64_t address) override;
  void for_each_count(const CountVisitor& visit) const override;

 private:
  struct Walk {
    ir::Int pc, sp, fp, base;
    ir::Int image, hash, ending;
    ir::Int checked;  // The latest witness that proved right.
    ir::Int found;    // The witness that had no rule, if that stopped the walk.
  };

  StackWriter(Maps& maps, const ir::RecordOptions& options) : maps_(maps), options_(options) {}
  void write_program_frames(ir::Builder& builder, const Walk& walk, bool at_entry) const;
  void write_look_up(ir::Builder& builder, const Walk& walk, ir::Int rule, ir::Int place,
                     ir::Label unknown) const;
  void write_step(ir::Builder& builder, const Walk& walk, ir::Label unknown, ir::Label whole,
                  ir::Label stuck) const;

  Maps& maps_;
  ir::RecordOptions options_;
  StackPages pages_;
  ir::Table rules_;   // By image and address: the rule, the place and the witness.
  ir::Table counts_;  // By hash: calls and weight.
  int64_t memory_ = 0, leader_ = 0, start_time_ = 0, execs_ = 0;  // In a task.
  int64_t mapping_start_ = 0, mapping_page_ = 0, mapping_file_ = 0, file_inode_ = 0, inode_number_ = 0;
};

}  // namespace sonde::bpf
