// The event buffer lies in scratch space, just after a word that holds its length in bytes.
//
// If the length were kept in a register, the verifier would track its value, and would have to explore every
// combination of optional pieces separately. So each operation loads the length afresh and checks it against
// the limit, which also proves to the verifier that the write stays within the buffer.
#include "engine/bpf/codegen/emitter.h"

namespace sonde::bpf {
namespace {

using ir::Op;

Memory length_of_event(const Emitter& emitter) { return emitter.layout.event_buffer + -8; }

// Goes to `full` at the limit. Otherwise leaves the buffer's length in r1, and its end's address in r3.
Memory end_of_event(Emitter& emitter, Assembler::Label full) {
  Assembler& out = emitter.out;
  out.load(r1, length_of_event(emitter));
  out.jump_if(r1, BPF_JGE, static_cast<int32_t>(emitter.program.event_limit * 8), full);
  out.address(r3, emitter.layout.event_buffer);
  out.compute(BPF_ADD, r3, r1);
  return {r3};
}

// r1 must hold the old length.
void lengthen(Emitter& emitter, int32_t bytes) {
  emitter.out.compute(BPF_ADD, r1, bytes);
  emitter.out.store(length_of_event(emitter), r1);
}

void put_memory(Emitter& emitter, const ir::Instruction& insn, Assembler::Label done) {
  Assembler& out = emitter.out;
  const auto most = static_cast<int32_t>(insn.c.value);
  const Assembler::Label readable = out.label();
  out.address(r1, end_of_event(emitter, done) + 8);
  if (insn.op == Op::put_bytes) {
    emitter.copy_at_most(r2, insn.b, most);
  } else {
    out.move(r2, int64_t{most + 1});
  }
  out.store(kWordSlot, r2);
  if (insn.op == Op::put_short_text) {
    out.address(r3, emitter.text(insn.a));
    out.call(BPF_FUNC_probe_read_kernel_str);
  } else if (insn.op == Op::put_bytes) {
    emitter.copy(r3, insn.a);
    emitter.call_probe_read(BPF_FUNC_probe_read_user, BPF_FUNC_probe_read_kernel);
  } else {
    emitter.copy(r3, insn.a);
    emitter.call_probe_read(BPF_FUNC_probe_read_user_str, BPF_FUNC_probe_read_kernel_str);
  }
  const Memory size = end_of_event(emitter, done);
  out.jump_if(r0, BPF_JSGE, 0, readable);
  out.store(size, -1);
  lengthen(emitter, 8);
  out.jump(insn.op == Op::put_short_text ? done : emitter.label_for(insn.target));
  out.place(readable);
  if (insn.op == Op::put_bytes) {
    out.load(r0, kWordSlot);
  } else {
    // The result counts the terminator, except that older kernels give 0 for a program's empty string.
    const Assembler::Label measured = out.label();
    out.jump_if(r0, BPF_JEQ, 0, measured);
    out.compute(BPF_SUB, r0, 1);
    out.place(measured);
  }
  out.jump_if(r0, BPF_JGT, most, done);
  out.store(size, r0);
  out.compute(BPF_ADD, r3, r0);
  out.store(size + 8, 0);
  out.compute(BPF_ADD, r0, 7);
  out.compute(BPF_AND, r0, -8);
  out.compute(BPF_ADD, r1, r0);
  lengthen(emitter, 8);
}

// bpf_get_stack fills the rest of its buffer with zeros, so the hash can cover all of it without a branch.
void put_stack(Emitter& emitter, const ir::Instruction& insn, Assembler::Label done) {
  Assembler& out = emitter.out;
  const auto most = static_cast<int32_t>(insn.c.value);
  const Assembler::Label taken = out.label();
  out.move(r0, int64_t{0});
  emitter.put(insn.to, r0);
  out.address(r2, end_of_event(emitter, done) + 8);
  out.load(r1, kContextSlot);
  out.move(r3, int64_t{most});
  out.move(r4, int64_t{0});
  out.call(BPF_FUNC_get_stack);
  out.jump_if(r0, BPF_JLE, most, taken);
  out.move(r0, int64_t{0});
  out.place(taken);
  const Memory size = end_of_event(emitter, done);
  out.store(size, r0);
  out.compute(BPF_ADD, r1, r0);
  lengthen(emitter, 8);
  out.move(r5, static_cast<int64_t>(0x9e3779b97f4a7c15));
  for (int at = 8; at <= most; at += 8) {
    out.load(r2, size + at);
    out.compute(BPF_XOR, r0, r2);
    out.compute(BPF_MUL, r0, r5);
    out.move(r2, r0);
    out.compute(BPF_RSH, r2, 32);
    out.compute(BPF_XOR, r0, r2);
  }
  emitter.put(insn.to, r0);
}

// sonde polls the ring every few milliseconds, because a wake-up would cost an interrupt for each event.
void send(Emitter& emitter, const ir::Instruction& insn) {
  Assembler& out = emitter.out;
  const Assembler::Label full = emitter.label_for(insn.target);
  out.load(r3, length_of_event(emitter));
  out.store(length_of_event(emitter), 0);
  out.jump_if(r3, BPF_JGT, static_cast<int32_t>(emitter.program.event_room() * 8), full);
  if (emitter.linkage.records_are_samples) {
    out.move(r5, r3);
    out.load(r1, kContextSlot);
    out.load_map(r2, emitter.linkage.records);
    out.move(r3, int64_t{BPF_F_CURRENT_CPU});
    out.address(r4, emitter.layout.event_buffer);
    out.call(BPF_FUNC_perf_event_output);
  } else {
    out.load_map(r1, emitter.linkage.records);
    out.address(r2, emitter.layout.event_buffer);
    out.move(r4, int64_t{BPF_RB_NO_WAKEUP});
    out.call(BPF_FUNC_ringbuf_output);
  }
  out.jump_if(r0, BPF_JNE, 0, full);
}

}  // namespace

void emit_event_operation(Emitter& emitter, const ir::Instruction& insn) {
  Assembler& out = emitter.out;
  const Assembler::Label done = out.label();
  if (insn.op == Op::put_word) {
    const Memory end = end_of_event(emitter, done);
    out.store(end, emitter.get(insn.a, r0));
    lengthen(emitter, 8);
  } else if (insn.op == Op::discard_event) {
    out.store(length_of_event(emitter), 0);
  } else if (insn.op == Op::put_stack) {
    put_stack(emitter, insn, done);
  } else if (insn.op == Op::put_text) {
    emitter.copy_words(end_of_event(emitter, done), emitter.text(insn.a), insn.a.capacity);
    lengthen(emitter, insn.a.capacity);
  } else if (insn.op == Op::send) {
    send(emitter, insn);
  } else {
    put_memory(emitter, insn, done);
  }
  out.place(done);
}

}  // namespace sonde::bpf
