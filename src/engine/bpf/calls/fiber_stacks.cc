#include "engine/bpf/calls/fiber_stacks.h"

#include <bit>

#include "ir/core/record.h"
#include "port/machine.h"
#include "symbols/unwind/stack_copy.h"

namespace sonde::bpf {

using ir::Condition;
using ir::Int;
using ir::Label;

Result<FiberStacks> FiberStacks::create(Maps& maps, const Btf& types) {
  constexpr uint32_t kMostPages = 1 << 14;
  FiberStacks made;
  made.own_stack_ = TRY(StackPages::create(types));
  made.fibers_ = TRY(maps.add(
      {.name = "fibers", .kind = ir::Table::Kind::hash, .capacity = kMostPages, .words = 1, .key = {0, 0}}));
  return made;
}

StackKey FiberStacks::write_key(ir::Builder& builder, const CallTables& tables, Int slot,
                                bool is_followed) const {
  // Fibers' stacks often adjoin, and are seldom smaller than this. Frames are seldom larger.
  constexpr int64_t kLargestGap = 12 << 10;
  constexpr int64_t kUsualThreadStack = 8 << 20;
  const StackKey key{builder.variable(builder.input(ir::Input::task)), builder.variable(0)};
  const Label done = builder.label();
  const Label known = builder.label();
  builder.branch(own_stack_.write_top(builder, slot, kUsualThreadStack), Condition::not_equal, 0, done);

  const Int process = builder.input(ir::Input::ids) >> 32;
  const Int page = slot >> std::countr_zero(port::kPageSize);
  for (int64_t above = 0; above <= kLargestGap / int64_t{port::kPageSize}; ++above) {
    const Label next = builder.label();
    const Int fiber =
        builder.load(builder.find(fibers_, std::array<ir::Part, 2>{process, page + above}, next), 0);
    const ir::Row calls = builder.find(tables.stacks, std::array<ir::Part, 2>{process, fiber}, next);
    builder.branch(builder.load(calls, frame::kSlot) - slot, Condition::at_least, kLargestGap, next);
    builder.set(key.coroutine, fiber);
    builder.jump(known);
    builder.place(next);
  }
  if (!is_followed) builder.jump(done);
  builder.set(key.coroutine, slot | ir::record::kFiberMark);

  builder.place(known);
  builder.set(key.owner, process);
  builder.store(builder.insert(fibers_, std::array<ir::Part, 2>{process, page}, done), 0, key.coroutine);
  builder.place(done);
  return key;
}

}  // namespace sonde::bpf
