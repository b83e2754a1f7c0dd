#include <cerrno>

#include "engine/bpf/codegen/cookie.h"
#include "engine/bpf/codegen/emitter.h"
#include "port/machine.h"
#include "symbols/code/calling_convention.h"

namespace sonde::bpf {
namespace {

void load_program_register(Assembler& out, uint64_t number) {
  out.call(BPF_FUNC_get_current_task_btf);
  out.move(r1, r0);
  out.call(BPF_FUNC_task_pt_regs);
  out.load(r0, {r0, saved_register_offset(number)});
}

// Loads one of the probed code's registers into r0. At fentry and fexit this takes a helper: the verifier
// would treat a word of the context as a typed pointer, on which it allows no arithmetic.
void load_register(Emitter& emitter, uint64_t number) {
  Assembler& out = emitter.out;
  const Hook hook = emitter.linkage.hook;
  if (is_system_call_event(hook)) return load_program_register(out, number);
  out.load(r1, kContextSlot);
  if (hook == Hook::system_call) out.load(r1, {r1});
  if (hook != Hook::function_entry && hook != Hook::function_exit)
    return out.load(r0, {r1, saved_register_offset(number)});
  out.store(kWordSlot, 0);
  out.move(r2, static_cast<int64_t>(argument_position(number).value_or(UINT8_MAX)));
  out.address(r3, kWordSlot);
  out.call(BPF_FUNC_get_func_arg);
  out.load(r0, kWordSlot);
}

bool may_be_uprobe(Hook hook) { return hook == Hook::probe || hook == Hook::uprobe_multi; }

// Loads a field of the site's cookie into r0.
void load_from_cookie(Assembler& out, BitField field) {
  out.load(r1, kContextSlot);
  out.call(BPF_FUNC_get_attach_cookie);
  out.compute(BPF_LSH, r0, 64 - field.end());
  out.compute(BPF_RSH, r0, 64 - field.bits);
}

// Turns the register's value, which is in r0, into the one that it had at the entry from which the probe was
// moved. Any other probe's cookie has a shift of zero.
void undo_entry_shift(Emitter& emitter, uint64_t number) {
  constexpr int32_t kWordSize = sizeof(int64_t);
  const bool is_stack_pointer = number == port::kStackPointer;
  if (!may_be_uprobe(emitter.linkage.hook) || (!is_stack_pointer && number != port::kProgramCounter)) return;
  Assembler& out = emitter.out;
  out.store(kWordSlot, r0);
  load_from_cookie(out, is_stack_pointer ? cookie::kStackWords : cookie::kDistance);
  out.compute(BPF_MUL, r0, is_stack_pointer ? kWordSize : -1);
  out.load(r1, kWordSlot);
  out.compute(BPF_ADD, r0, r1);
}

void load_result(Emitter& emitter) {
  if (emitter.linkage.hook != Hook::function_exit) return load_register(emitter, port::kResultRegister);
  Assembler& out = emitter.out;
  out.load(r1, kContextSlot);
  out.address(r2, kWordSlot);
  out.call(BPF_FUNC_get_func_ret);
  out.load(r0, kWordSlot);
}

void load_mapping(Emitter& emitter, const ir::Operand& address) {
  Assembler& out = emitter.out;
  if (!emitter.mapping_visitor) emitter.mapping_visitor = out.label();
  const Assembler::Label done = out.label();
  out.store(kWordSlot, 0);
  out.call(BPF_FUNC_get_current_task_btf);
  out.move(r1, r0);
  emitter.copy(r2, address);
  out.load_function(r3, *emitter.mapping_visitor);
  out.address(r4, kWordSlot);
  out.move(r5, int64_t{0});
  out.call(BPF_FUNC_find_vma);
  out.move(r1, r0);
  out.load(r0, kWordSlot);
  out.jump_if(r1, BPF_JNE, -EBUSY, done);
  out.move(r0, int64_t{-1});
  out.place(done);
}

}  // namespace

// Emits bpf_find_vma's callback, which gets the mapping in r2 and the caller's kWordSlot in r3. Copying the
// pointer through a helper turns it into a plain number for the verifier.
void emit_mapping_visitor(Emitter& emitter) {
  if (!emitter.mapping_visitor) return;
  Assembler& out = emitter.out;
  out.begin_function(*emitter.mapping_visitor);
  out.store(kWordSlot, r2);
  out.move(r1, r3);
  out.move(r2, int64_t{8});
  out.address(r3, kWordSlot);
  out.call(BPF_FUNC_probe_read_kernel);
  out.move(r0, int64_t{0});
  out.exit();
}

void emit_input(Emitter& emitter, const ir::Instruction& insn) {
  using ir::Input;
  Assembler& out = emitter.out;
  switch (static_cast<Input>(insn.detail)) {
    case Input::machine_register:
      load_register(emitter, static_cast<uint64_t>(insn.a.value));
      undo_entry_shift(emitter, static_cast<uint64_t>(insn.a.value));
      break;
    case Input::program_register:
      load_program_register(out, static_cast<uint64_t>(insn.a.value));
      undo_entry_shift(emitter, static_cast<uint64_t>(insn.a.value));
      break;
    case Input::result: load_result(emitter); break;
    case Input::word:
      out.load(r1, kContextSlot);
      // The record of sys_exit has the call's number before its result, so one word is skipped.
      out.load(r0, {r1, static_cast<int>(insn.a.value * 8) +
                            (emitter.linkage.hook == Hook::system_call_exit_event ? 8 : 0)});
      break;
    case Input::record:
      // Copying the context pointer through a helper turns it into a plain number for the verifier.
      out.address(r1, kWordSlot);
      out.move(r2, int64_t{8});
      out.address(r3, kContextSlot);
      out.call(BPF_FUNC_probe_read_kernel);
      out.load(r0, kWordSlot);
      break;
    case Input::site: load_from_cookie(out, cookie::kNumber); break;
    case Input::ids: out.call(BPF_FUNC_get_current_pid_tgid); break;
    case Input::user:
      out.call(BPF_FUNC_get_current_uid_gid);
      out.compute(BPF_LSH, r0, 32);
      out.compute(BPF_RSH, r0, 32);
      break;
    case Input::cpu: out.call(BPF_FUNC_get_smp_processor_id); break;
    case Input::time: out.call(BPF_FUNC_ktime_get_ns); break;
    case Input::task: out.call(BPF_FUNC_get_current_task); break;
    case Input::task_field:
      out.call(BPF_FUNC_get_current_task_btf);
      out.load(r0, {r0, static_cast<int>(insn.a.value)}, BPF_W);
      break;
    case Input::mapping: load_mapping(emitter, insn.a); break;
    case Input::process_fact: out.move(r0, int64_t{0}); break;
    case Input::in_cgroup:
      out.load_map(r1, emitter.linkage.cgroup);
      out.move(r2, int64_t{0});
      out.call(BPF_FUNC_current_task_under_cgroup);
  }
  emitter.put(insn.to, r0);
}

}  // namespace sonde::bpf
