#include "engine/bpf/stacks/stack_writer.h"

#include <bit>

#include "ir/library.h"
#include "port/machine.h"
#include "symbols/code/instruction.h"
#include "symbols/types/kernel_layout.h"

namespace sonde::bpf {
namespace {

using ir::Condition;
using ir::Input;
using ir::Int;
using ir::Label;
namespace record = ir::record;

// How much is copied from each end of a stack that the handler cannot finish.
constexpr int64_t kCopiedPages = 16;
constexpr int64_t kCopiedBytes = kCopiedPages * port::kPageSize;
constexpr int64_t kDwarfRbx = 3;

// A program's pointer must not lead sonde into the kernel.
Int in_program(Int address) { return address & (chunk::kAddressLimit - 1); }

}  // namespace

Result<std::unique_ptr<StackWriter>> StackWriter::create(Maps& maps, const Btf& types,
                                                         const ir::RecordOptions& options) {
  constexpr auto kHash = ir::Table::Kind::hash;
  std::unique_ptr<StackWriter> made{new StackWriter{maps, options}};
  KernelLayout layout{types};
  made->memory_ = layout.offset("task_struct", "mm");
  made->leader_ = layout.offset("task_struct", "group_leader");
  made->start_time_ = layout.offset("task_struct", "start_time");
  made->execs_ = layout.offset("task_struct", "self_exec_id");
  made->mapping_start_ = layout.offset("vm_area_struct", "vm_start");
  made->mapping_page_ = layout.offset("vm_area_struct", "vm_pgoff");
  made->mapping_file_ = layout.offset("vm_area_struct", "vm_file");
  made->file_inode_ = layout.offset("file", "f_inode");
  made->inode_number_ = layout.offset("inode", "i_ino");
  TRY(layout.check("take call stacks"));
  made->pages_ = TRY(StackPages::create(types));
  const ir::Table rules{.name = "rules", .kind = kHash, .capacity = 1 << 17, .words = 3, .key = {0, 0}};
  const ir::Table counts{
      .name = "stack_counts", .kind = kHash, .capacity = options.counts_stacks ? 1U << 17 : 1, .words = 2};
  made->rules_ = TRY(maps.add(rules));
  made->counts_ = TRY(maps.add(counts));
  return made;
}

// Finds the cached rule for walk.pc, and checks its mapping id. Goes to `unknown` if there is no valid rule.
void StackWriter::write_look_up(ir::Builder& builder, const Walk& walk, Int rule, Int place,
                                Label unknown) const {
  constexpr int64_t kPageShift = 12;
  const Label done = builder.label();
  const auto take_row = [&](Int image) {
    const ir::Row row = builder.find(rules_, std::array<ir::Part, 2>{image, walk.pc}, unknown);
    builder.set(rule, builder.load(row, 0));
    builder.set(place, builder.load(row, 1));
    return builder.load(row, 2);
  };
  const Int mapping_id = take_row(walk.image);
  builder.branch(mapping_id, Condition::equal, 0, done);
  builder.branch(mapping_id, Condition::equal, walk.checked, done);

  const Int mapping = builder.mapping_at(walk.pc);
  // The mapping cannot be checked while the process is changing its mappings. Sending every such stack would
  // cost too much, so the rule is trusted, unless this program is known to replace its libraries.
  builder.when(mapping, Condition::equal, -1, [&] {
    builder.find(rules_, std::array<ir::Part, 2>{walk.image, Int{ir::kLibraryReplacedFlag}}, done);
    builder.jump(unknown);
  });
  const auto read = [&](Int address) { return builder.read(address, 8, unknown); };
  const Int inode = read(read(read(mapping + mapping_file_) + file_inode_) + inode_number_);
  const Int bias = (read(mapping + mapping_page_) << kPageShift) - read(mapping + mapping_start_);
  builder.set(walk.checked, ir::mapping_id_of(inode, bias));
  builder.branch(mapping_id, Condition::equal, walk.checked, done);

  builder.set(walk.found, walk.checked);
  take_row(walk.image ^ walk.found);
  builder.set(walk.found, 0);
  builder.place(done);
}

// Unwinds one frame. This must agree with unwind::step(), which sonde and the agent use.
void StackWriter::write_step(ir::Builder& builder, const Walk& walk, Label unknown, Label whole,
                             Label stuck) const {
  const Label next = builder.label();
  const auto read = [&](Int address) { return builder.read(in_program(address), 8, stuck); };
  const Int rule = builder.variable();
  const Int place = builder.variable();
  write_look_up(builder, walk, rule, place, unknown);
  const Int kind = rule >> 56;
  const auto when = [&](unwind::Kind which, const std::function<void()>& body) {
    builder.when(kind, Condition::equal, static_cast<int64_t>(which), body);
  };
  builder.branch(place, Condition::equal, 0, stuck);
  builder.put(walk.pc);
  builder.set(walk.hash, record::mixed(walk.hash, place));
  when(unwind::Kind::outermost, [&] { builder.jump(whole); });
  when(unwind::Kind::signal, [&] {
    builder.set(walk.fp, read(walk.sp + unwind::kSignalRbp));
    builder.set(walk.base, read(walk.sp + unwind::kSignalRbx));
    builder.set(walk.pc, read(walk.sp + unwind::kSignalRip));
    builder.set(walk.sp, read(walk.sp + unwind::kSignalRsp));
    builder.jump(next);
  });
  const Int offset = ir::extend(rule, 32, true);
  const Int frame = builder.variable(walk.fp + offset);
  when(unwind::Kind::by_stack_pointer, [&] { builder.set(frame, walk.sp + offset); });
  when(unwind::Kind::by_base, [&] { builder.set(frame, walk.base + offset); });
  when(unwind::Kind::linkage,
       [&] { builder.set(frame, walk.sp + 8 + 8 * builder.test(walk.pc & 15, Condition::at_least, 11)); });
  for (const unwind::Kind in_go : {unwind::Kind::frame_pointer, unwind::Kind::callers_frame_pointer}) {
    when(in_go, [&] {
      builder.branch(walk.fp, Condition::equal, 0, whole);
      builder.set(walk.sp, walk.fp);
    });
  }
  when(unwind::Kind::through_frame_pointer, [&] {
    builder.set(frame, read(frame));
    builder.set(walk.fp, read(walk.fp));
  });
  builder.branch(frame, Condition::not_above, walk.sp, stuck);
  const Int back = read(frame - 8);
  const auto restore = [&](Int words, Int value) {
    builder.when(words, [&] {
      const Int slot = frame - words * 8;
      builder.when(slot, Condition::not_below, walk.sp, [&] { builder.set(value, read(slot)); });
    });
  };
  restore(rule >> 32 & 0xffff, walk.fp);
  restore(rule >> 48 & 0xff, walk.base);
  builder.set(walk.sp, frame);
  builder.set(walk.pc, back - 1);
  builder.branch(back, Condition::not_equal, 0, next);
  when(unwind::Kind::unknown, [&] { builder.jump(stuck); });
  builder.jump(whole);
  builder.place(next);
}

void StackWriter::write_program_frames(ir::Builder& builder, const Walk& walk, bool at_entry) const {
  const Label unknown = builder.label();
  const Label whole = builder.label();
  const Label done = builder.label();
  const Int task = builder.input(Input::task);
  builder.branch(builder.read(task + memory_, 8, done), Condition::equal, 0, whole);
  // The image identifies one program in one process, by the start time, the count of execs and the pid.
  builder.set(walk.image,
              record::mixed(builder.read(builder.read(task + leader_, 8, done) + start_time_, 8, done),
                            builder.read(task + execs_, 8, done) << 32 | builder.input(Input::ids) >> 32));
  builder.set(walk.pc, builder.input(Input::program_register, port::kProgramCounter));
  builder.set(walk.sp, builder.input(Input::program_register, port::kStackPointer));
  builder.set(walk.fp, builder.input(Input::program_register, port::kFramePointer));
  builder.set(walk.base, builder.input(Input::program_register, kDwarfRbx));
  // A thread that the kernel runs on a process's behalf has no user registers.
  builder.branch(walk.pc, Condition::equal, 0, whole);
  if (at_entry || !options_.unwinds) builder.put(walk.pc);
  if (!options_.unwinds) builder.jump(whole);
  if (at_entry) {
    builder.set(walk.pc, builder.read(in_program(walk.sp), 8, done) - 1);
    builder.set(walk.sp, walk.sp + 8);
  }
  if (options_.unwinds)
    builder.loop(unwind::kMostFrames, [&](Int) { write_step(builder, walk, unknown, whole, done); });
  builder.jump(done);
  builder.place(unknown);
  builder.set(walk.ending, record::kUnfinished);
  builder.jump(done);
  builder.place(whole);
  builder.set(walk.ending, record::kWhole);
  builder.place(done);
}

void StackWriter::write_and_send(ir::Builder& builder, ir::SiteKind kind, Int schema, Int weight,
                                 Label full) const {
  const Label past = builder.label();
  const Label no_room = builder.label();
  const bool in_kernel = kind == ir::SiteKind::kernel_function || kind == ir::SiteKind::tracepoint;
  builder.widen_event((record::kMostKernelFrames + unwind::kMostFrames + 64) * 8 +
                      (2 * kCopiedPages + 1) * StackPages::kSentPageSize);
  const Walk walk{builder.variable(),
                  builder.variable(),
                  builder.variable(),
                  builder.variable(),
                  builder.variable(),
                  builder.variable(schema + 1),
                  builder.variable(record::kStuck),
                  builder.variable(),
                  builder.variable()};
  for (const Int word : {Int{record::kStackChunk}, Int{record::kToTheEnd}, builder.input(Input::cpu)})
    builder.put(word);
  if (in_kernel) {
    builder.set(walk.hash, record::mixed(walk.hash, builder.put_stack(record::kMostKernelFrames)));
  } else {
    builder.put(0);
  }
  write_program_frames(builder, walk, kind == ir::SiteKind::program_function);
  const Int hash = builder.variable(options_.counts_stacks ? record::mixed(walk.hash, walk.ending) |
                                                                 static_cast<int64_t>(record::kHashMark)
                                                           : 0);
  builder.when(walk.ending, Condition::equal, record::kUnfinished, [&] { builder.set(hash, 0); });
  const auto count = [&](ir::Row row) {
    builder.increase(row, 0, 1);
    builder.increase(row, 1, weight);
    builder.jump(past);
  };
  builder.when(options_.counts_stacks ? hash : 0, [&] {
    const Label is_new = builder.label();
    count(builder.find(counts_, std::array<ir::Part, 1>{hash}, is_new));
    builder.place(is_new);
  });
  for (const Int word : {Int{}, walk.ending, hash}) builder.put(word);
  builder.when(walk.ending, Condition::equal, record::kUnfinished, [&] {
    for (const Int word : {walk.image, walk.found, walk.pc, walk.sp, walk.fp, walk.base}) builder.put(word);
    const Int top = pages_.write_top(builder, walk.sp);
    for (const StackPages::Range& end :
         StackPages::write_ends(builder, walk.sp, top, kCopiedBytes, kCopiedBytes))
      StackPages::write_pages(builder, end);
  });
  builder.send(options_.counts_stacks ? no_room : full);
  builder.when(options_.counts_stacks ? hash : 0,
               [&] { builder.insert(counts_, std::array<ir::Part, 1>{hash}, past); });
  builder.jump(past);
  builder.place(no_room);
  if (options_.counts_stacks) count(builder.insert(counts_, std::array<ir::Part, 1>{schema}, full));
  builder.place(past);
}

void StackWriter::add_rule(uint64_t image, uint64_t address, unwind::Rule rule, uint64_t place,
                           uint64_t mapping_id) {
  maps_.set_row(rules_, std::array{image, address},
                std::array{std::bit_cast<uint64_t>(rule), place, mapping_id});
}

void StackWriter::remove_rule(uint64_t image, uint64_t address) {
  maps_.erase_row(rules_, std::array{image, address});
}

void StackWriter::for_each_count(const CountVisitor& visit) const {
  // The map is ours, so reading it cannot be refused.
  [[maybe_unused]] const Result<void> read = maps_.for_each_row(counts_, [&](Words key, Words words) {
    visit(static_cast<uint64_t>(key[0]), static_cast<uint64_t>(words[0]), static_cast<uint64_t>(words[1]));
  });
}

}  // namespace sonde::bpf
