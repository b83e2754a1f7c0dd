#include "engine/bpf/stacks/stack_pages.h"

#include "model/events/snapshot.h"
#include "port/machine.h"
#include "symbols/types/kernel_layout.h"
#include "symbols/unwind/stack_copy.h"

namespace sonde::bpf {

using ir::Condition;
using ir::Int;
using ir::Label;

Result<StackPages> StackPages::create(const Btf& types) {
  KernelLayout layout{types};
  StackPages made;
  made.memory_ = layout.offset("task_struct", "mm");
  made.leader_ = layout.offset("task_struct", "group_leader");
  made.thread_pointer_ = layout.offset("task_struct", "thread.fsbase");
  made.first_stack_ = layout.offset("mm_struct", "start_stack");
  TRY(layout.check("copy call stacks"));
  return made;
}

// The kernel knows where the first thread's stack began. glibc and musl put any other thread's control block
// at the top of its stack, and that block begins with a pointer to itself.
Int StackPages::write_top(ir::Builder& builder, Int stack_pointer, int64_t thread_bytes) const {
  const Label done = builder.label();
  const Int top = builder.variable(0);
  const Int task = builder.input(ir::Input::task);
  const Int first = builder.read(builder.read(task + memory_, 8, done) + first_stack_, 8, done);
  builder.when(first - stack_pointer, Condition::not_above, kDeepestStack, [&] {
    builder.set(top, first);
    builder.jump(done);
  });
  builder.branch(builder.read(task + leader_, 8, done), Condition::equal, task, done);
  const Int block = builder.read(task + thread_pointer_, 8, done) & (chunk::kAddressLimit - 1);
  builder.branch(block - stack_pointer, Condition::above, thread_bytes, done);
  builder.when(builder.read(block, 8, done), Condition::equal, block, [&] { builder.set(top, block); });
  builder.place(done);
  return top;
}

std::array<StackPages::Range, 2> StackPages::write_ends(ir::Builder& builder, Int stack_pointer, Int top,
                                                        int64_t bytes, int64_t blind_bytes) {
  constexpr auto kPage = static_cast<int64_t>(port::kPageSize);
  const Range inner{stack_pointer, builder.variable(stack_pointer + blind_bytes)};
  const Range outer{builder.variable(0), top};
  builder.when(top, [&] {
    builder.set(inner.end, (stack_pointer & -kPage) + bytes);
    builder.when(inner.end, Condition::above, top, [&] { builder.set(inner.end, top); });
    builder.set(outer.start, (top + (kPage - 1 - bytes)) & -kPage);
    builder.when(outer.start, Condition::less, inner.end, [&] { builder.set(outer.start, inner.end); });
  });
  return {inner, outer};
}

void StackPages::write_pages(ir::Builder& builder, const Range& range, const std::function<void()>& before,
                             const std::function<void()>& after) {
  constexpr auto kPage = static_cast<int64_t>(port::kPageSize);
  constexpr int64_t kMostPages = 1024;
  const Label done = builder.label();
  const Int next = builder.variable(range.start);
  builder.branch(next, Condition::not_below, range.end, done);
  builder.loop(kMostPages, [&](Int) {
    const Label absent = builder.label();
    const Int size = kPage - (next & (kPage - 1));
    // A program's pointer must not lead sonde into the kernel.
    const Int address = next & (chunk::kAddressLimit - 1);
    if (before) before();
    builder.put(address);
    builder.put_bytes(address, size, kPage, absent);
    // A large buffer leaves pages that were never touched, and its callers lie beyond them.
    builder.place(absent);
    if (after) after();
    builder.set(next, next + size);
    builder.branch(next, Condition::not_below, range.end, done);
  });
  builder.place(done);
}

}  // namespace sonde::bpf
