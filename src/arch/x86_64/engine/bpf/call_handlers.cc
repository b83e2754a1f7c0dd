#include <sys/syscall.h>

#include "engine/bpf/calls/call_handlers.h"
#include "engine/bpf/calls/fiber_stacks.h"
#include "engine/bpf/calls/site_number.h"
#include "engine/bpf/calls/uprobe_meter.h"
#include "ir/library.h"
#include "ir/records/call_capture.h"
#include "port/machine.h"
#include "symbols/code/calling_convention.h"
#include "symbols/code/instruction.h"

namespace sonde::bpf {
namespace {

using ir::Condition;
using ir::Input;
using ir::Int;
using namespace site_field;

const ir::CallPredicates& no_predicates() {
  static const ir::CallPredicates none{{}, {}};
  return none;
}

}  // namespace

Int is_taken(Int flags, Int code) {
  const Int carry = flags & 1;
  const Int zero = flags >> 6 & 1;
  const Int sign = flags >> 7 & 1;
  const Int overflow = flags >> 11 & 1;
  const Int less = sign ^ overflow;
  // Bit N is the outcome of condition code 2N, and an odd code is its negation. Bit 8 serves kAlways.
  const Int outcomes = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 |
                       (flags & 4) << 3 | less << 6 | (less | zero) << 7 | 1 << 8;
  return (outcomes >> (code >> 1) ^ code) & 1;
}

ir::Inputs CallHandlers::inputs_for(ir::Builder& builder) const {
  return {[&builder](uint64_t number, ir::Label) {
            return builder.input(Input::machine_register, static_cast<int64_t>(number));
          },
          [this, &builder] { return gate_.write_ids(builder); }};
}

Result<ir::Program> CallHandlers::for_syscalls(const ir::CallPredicates& predicates,
                                               const SyscallCounters& counters, bool on_return) const {
  ir::Builder builder;
  std::vector<int64_t> by_number(counters.rbegin()->first + 2);
  for (const auto& [number, counter] : counters) by_number[number] = static_cast<int64_t>(counter);
  const Int number = builder.variable(builder.input(Input::word, 1));
  if (on_return) {
    gate_.write_check(builder);
    builder.set(number, builder.input(Input::machine_register, kSyscallNumberRegister));
    // rt_sigreturn replaces its own number.
    builder.when(number, Condition::equal, -1, [&] { builder.set(number, SYS_rt_sigreturn); });
  }
  const Int chosen = builder.table_word(by_number, number);
  builder.branch(chosen, Condition::equal, 0, builder.end());
  if (!on_return) gate_.write_check(builder);
  if (!on_return)
    builder.branch(gate_.write_is_foreign_call(builder), Condition::not_equal, 0, builder.end());

  CallWriter writer{builder, tables_, predicates, apart_, inputs_for(builder)};
  const CallSite site{read(chosen - 1, kCounter),
                      {writer.keeps_stack() ? builder.input(Input::task) : 0, 0},
                      frame::kInSyscall,
                      0,
                      read(chosen - 1, kSchema)};
  TRY(on_return ? writer.write_return(site, builder.input(Input::word, 1), 1)
                : writer.write_entry(site, follows(predicates)));
  return builder.finish();
}

CallSite CallHandlers::kernel_site(ir::Builder& builder, const CallWriter& writer) const {
  const Int number = builder.input(Input::site);
  const StackKey stack{writer.keeps_stack() ? builder.input(Input::task) : 0, 0};
  if (!tables_.options.traces()) return {number, stack, frame::kInKernel};
  return {read(number, kCounter), stack, frame::kInKernel, 0, read(number, kSchema)};
}

Result<ir::Program> CallHandlers::for_kernel_function(const ir::CallPredicates& predicates,
                                                      bool on_return) const {
  ir::Builder builder;
  gate_.write_check(builder);
  CallWriter writer{builder, tables_, predicates, apart_, inputs_for(builder)};
  const CallSite site = kernel_site(builder, writer);
  TRY(on_return
          ? writer.write_return(
                site,
                predicates.needs_return() || tables_.options.traces() ? builder.input(Input::result) : 0, 1)
          : writer.write_entry(site, follows(predicates)));
  return builder.finish();
}

Result<ir::Program> CallHandlers::for_event(const ir::CallPredicates& predicates) const {
  ir::Builder builder;
  gate_.write_check(builder);
  CallWriter writer{builder, tables_, predicates, apart_, inputs_for(builder)};
  TRY(writer.write_entry(kernel_site(builder, writer), false));
  return builder.finish();
}

uint64_t CallHandlers::site_number(uint32_t counter, const ir::CallPredicates& predicates,
                                   const ProbePoint& point) {
  const uint64_t schema = predicates.capture() != nullptr ? predicates.capture()->number() : 0;
  const uint64_t number = kCounter.pack(counter) | kSchema.pack(schema);
  if (point.size == 0) return number;
  return number | kEnters.pack(point.enters) | kLeaves.pack(point.leaves) |
         kHasResult.pack(point.has_result) | kLoopsToEntry.pack(point.loops_to_entry) |
         kCondition.pack(point.condition);
}

Result<ir::Program> CallHandlers::for_program(const ir::CallPredicates& predicates, ProgramKind kind) const {
  ir::Builder builder;
  gate_.write_check(builder);
  const Int number = builder.input(Input::site);
  const auto work = [&] { return write_program_hit(builder, number, predicates, kind); };
  TRY(tables_.meter != nullptr ? tables_.meter->write_hit(builder, number, work) : work());
  return builder.finish();
}

Result<void> CallHandlers::write_program_hit(ir::Builder& builder, Int number,
                                             const ir::CallPredicates& predicates, ProgramKind kind) const {
  constexpr int64_t kStackTopInGoroutine = 8;
  constexpr int64_t kLargestGoStack = int64_t{1} << 40;
  const ir::Label done = builder.label();
  CallWriter writer{builder, tables_, predicates, apart_, inputs_for(builder)};
  const auto has = [&](BitField flag) { return number & static_cast<int64_t>(flag.pack(1)); };
  CallSite site{read(number, kCounter)};
  if (tables_.options.traces()) site.schema = read(number, kSchema);
  if (writer.keeps_stack()) {
    site.slot = builder.input(Input::machine_register, port::kStackPointer);
    site.stack = {builder.input(Input::task), 0};
    // A goroutine changes threads and Go moves its stack, so a slot is measured from the stack's top.
    if (kind.on_goroutine && kind.is_followed) {
      site.stack = {builder.input(Input::ids) >> 32,
                    builder.input(Input::machine_register, port::kGoroutineRegister)};
      site.slot =
          site.slot - builder.read(site.stack.coroutine + kStackTopInGoroutine, 8, done) + kLargestGoStack;
    } else if (!kind.on_goroutine) {
      site.stack = tables_.fibers->write_key(builder, tables_, site.slot, kind.is_followed);
    }
  }

  const ir::Label entered = builder.label();
  builder.branch(has(kEnters), Condition::equal, 0, entered);
  if (writer.keeps_stack() && kind.is_followed && !kind.on_goroutine) {
    const ir::Label unknown = builder.label();
    site.return_address = builder.read(site.slot, 8, unknown);
    builder.place(unknown);
  }
  TRY(writer.write_entry(site, kind.is_followed));
  builder.place(entered);

  builder.branch(has(kLeaves) | has(kLoopsToEntry), Condition::equal, 0, done);
  builder.branch(
      is_taken(builder.input(Input::machine_register, port::kFlagsRegister), read(number, kCondition)),
      Condition::equal, 0, done);
  const ir::Label leaves = builder.label();
  builder.branch(has(kLoopsToEntry), Condition::equal, 0, leaves);
  TRY(writer.write_loop_to_entry(site));
  builder.jump(done);
  builder.place(leaves);
  if (writer.keeps_stack() && kind.is_followed)
    TRY(writer.write_return(site, builder.input(Input::result), has(kHasResult)));
  builder.place(done);
  return {};
}

ir::Program CallHandlers::for_thread_exit() const {
  ir::Builder builder;
  CallWriter writer{builder, tables_, no_predicates(), apart_, inputs_for(builder)};
  const StackKey key{builder.input(Input::task), 0};
  if (tables_.options.traces()) writer.send_thread_end(key);
  writer.write_end(key, builder.input(Input::time));
  return builder.finish();
}

ir::Program CallHandlers::for_task_release() const {
  ir::Builder builder;
  builder.erase(tables_.stacks, std::array<ir::Part, 2>{builder.input(Input::word, 0), Int{}});
  return builder.finish();
}

ir::Program CallHandlers::for_end_of_run() const {
  ir::Builder builder;
  CallWriter{builder, tables_, no_predicates(), apart_, {}}.write_end(
      {builder.input(Input::word, 0), builder.input(Input::word, 1)}, builder.input(Input::word, 2));
  return builder.finish();
}

}  // namespace sonde::bpf
