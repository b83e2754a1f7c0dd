// The handler code that takes call stacks, and its tables.
//
// The kernel unwinds its own stack. A program's stack needs unwind tables, which are large and slow to load.
// So the handler has only a cache of unwind rules by address, which starts empty. At an address that it
// lacks, it sends the rest of the stack. sonde unwinds that, and adds the rules that it used to the cache.
//
// A library may be unloaded, and another loaded at its address, long before sonde hears of it. So the rule
// for a library's code holds a *mapping id*, made from the inode and the offset, which the handler checks
// against the kernel's mapping. If they differ, the handler looks for a rule under the id that it found, so
// that each library keeps rules of its own.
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

  // Appends the stack to the event buffer and sends the record. If stacks are counted and this one has been
  // sent before, only its count goes up.
  void write_and_send(ir::Builder& builder, ir::SiteKind kind, ir::Int schema, ir::Int weight,
                      ir::Label full) const;

  void add_rule(uint64_t image, uint64_t address, unwind::Rule rule, uint64_t place,
                uint64_t mapping_id) override;
  void remove_rule(uint64_t image, uint64_t address) override;
  void for_each_count(const CountVisitor& visit) const override;

 private:
  // The handler's variables during one unwinding.
  struct Walk {
    ir::Int pc, sp, fp, base;
    ir::Int image, hash, ending;
    ir::Int checked;  // The latest mapping id that was read from the kernel, which spares the next check.
    ir::Int found;    // The mapping id that had no rule, if that stopped the walk.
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
  ir::Table rules_;   // By image and address: the rule, the place and the mapping id.
  ir::Table counts_;  // By hash: calls and weight.
  int64_t memory_ = 0, leader_ = 0, start_time_ = 0, execs_ = 0;  // Offsets in task_struct.
  int64_t mapping_start_ = 0, mapping_page_ = 0, mapping_file_ = 0, file_inode_ = 0, inode_number_ = 0;
};

}  // namespace sonde::bpf
