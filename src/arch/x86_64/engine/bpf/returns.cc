#include "engine/bpf/calls/returns.h"
#include "engine/bpf/attach.h"
#include "engine/bpf/trial_code.h"
#include "ir/builder.h"
#include "kernel/running_kernel.h"
#include "port/machine.h"
#include "symbols/code/calling_convention.h"
#include "symbols/code/instruction.h"
#include "symbols/types/kernel_layout.h"

namespace sonde::bpf {
namespace {

Result<ReturnLayout> find_return_layout(RunningKernel& kernel) {
  KernelLayout layout{*TRY(kernel.types())};
  const ReturnLayout found{
      TRY(read_file("/proc/self/status")).find("x86_Thread_features") != std::string::npos
          ? std::optional{layout.offset("task_struct", "thread.features")}
          : std::nullopt,
      layout.offset("task_struct", "bpf_ctx"),
      layout.offset("bpf_uprobe_multi_run_ctx", "uprobe") -
          layout.offset("bpf_uprobe_multi_run_ctx", "session_ctx.run_ctx"),
      layout.offset("bpf_uprobe", "consumer.cons_node.next"),
      layout.offset("bpf_uprobe", "consumer.cons_node.prev")};
  TRY(layout.check("return from a handler"));
  return found;
}

// Linux 7384893d970e lets a handler change registers, and 4363264111e1 then skips the probed instruction. A
// kernel with only the first would return twice, so the trial uses a function that survives that:
//   xor eax, eax; mov rdx, rsp; (the probe) inc eax; mov rsp, rdx; ret
Result<bool> handler_returns(const ReturnLayout& layout, Attachments& attachments) {
  constexpr std::string_view kCode = "\x31\xc0\x48\x89\xe2\xff\xc0\x48\x89\xd4\xc3";
  constexpr ProgramSite kSite{.offset = 5, .is_plain_return = true};
  const Loaded handler = TRY(Loaded::load(ir::Builder{}.finish(), Hook::uprobe_multi, Maps{}, {}, layout));
  if (!handler.can_return()) return false;
  const int steps = TRY(TrialCode::create(kCode, handler, {&kSite, 1}, attachments)).call(0);
  return steps == 0;
}

}  // namespace

std::optional<ReturnLayout> try_return_emulation(RunningKernel& kernel, Attachments& attachments) {
  if (attachments.hook_for_programs() != Hook::uprobe_multi) return std::nullopt;
  const Result<ReturnLayout> layout = find_return_layout(kernel);
  const Result<bool> works = layout ? handler_returns(*layout, attachments) : false;
  return works && *works ? std::optional{*layout} : std::nullopt;
}

void emit_emulated_return(Assembler& out, const ReturnLayout& layout) {
  constexpr int32_t kTrapFlag = 0x100;
  constexpr int32_t kAddressBits = 47;
  const Assembler::Label done = out.label();
  const auto saved = [](uint64_t number) { return Memory{r6, saved_register_offset(number)}; };
  const auto read = [&](Register to, Register base, int64_t offset,
                        bpf_func_id reader = BPF_FUNC_probe_read_kernel) {
    out.address(r3, {base, static_cast<int>(offset)});
    out.address(r1, kWordSlot);
    out.move(r2, int64_t{8});
    out.call(reader);
    out.jump_if(r0, BPF_JNE, 0, done);
    out.load(to, kWordSlot);
  };
  out.load(r6, kContextSlot);
  out.move(r1, r6);
  out.call(BPF_FUNC_get_attach_cookie);
  out.jump_if(r0, BPF_JSGE, 0, done);

  // Do not emulate if a debugger is single-stepping, or if a shadow stack would keep the return address.
  out.load(r0, saved(port::kFlagsRegister));
  out.jump_if(r0, BPF_JSET, kTrapFlag, done);
  out.call(BPF_FUNC_get_current_task);
  out.move(r7, r0);
  if (layout.thread_features) {
    read(r0, r7, *layout.thread_features);
    out.jump_if(r0, BPF_JNE, 0, done);
  }

  // Emulate only as the uprobe's sole consumer, since any other must see the registers as they are.
  read(r7, r7, layout.run_context);
  read(r7, r7, layout.probe);
  read(r8, r7, layout.next_user);
  read(r0, r7, layout.previous_user);
  out.jump_if(r0, BPF_JNE, r8, done);

  // A bad return address must fault at the `ret`. A return to the `ret` itself would look like no change.
  out.load(r7, saved(port::kStackPointer));
  read(r8, r7, 0, BPF_FUNC_probe_read_user);
  out.move(r0, r8);
  out.compute(BPF_RSH, r0, kAddressBits);
  out.jump_if(r0, BPF_JNE, 0, done);
  out.load(r0, saved(port::kProgramCounter));
  out.jump_if(r0, BPF_JEQ, r8, done);

  out.compute(BPF_ADD, r7, 8);
  out.store(saved(port::kStackPointer), r7);
  out.store(saved(port::kProgramCounter), r8);
  out.place(done);
}

}  // namespace sonde::bpf
