// A draft lies in scratch space behind its length. That is loaded and checked at each use, so the verifier
// never sees two paths differ by it.
#include "engine/bpf/codegen/emitter.h"

namespace sonde::bpf {
namespace {

using ir::Op;

Memory length_of_event(const Emitter& emitter) { return emitter.layout.event_buffer + -8; }

// Leaves the length in r1, and yields the place after it, by r3.
Memory end_of_event(Emitter& emitter, Assembler::Label full) {
  Assembler& out = emitter.out;
  out.load(r1, length_of_event(emitter));
  out.jump_if(r1, BPF_JGE, static_cast<int32_t>(emitter.program.event_limit * 8), full);
  out.address(r3, emitter.layout.event_buffer);
  out.compute(BPF_ADD, r3, r1);
  return {r3};
}

void lengthen(Emitter& emitter, int32_t bytes) {
  emitter.out.compute(BPF_ADD, r1, bytes);
  emitter.out.store(length_of_event(emitter), r1);
}

void put_memory(Emitter& emitter, const ir::Instruction& now, Assembler::Label done) {
  Assembler& out = emitter.out;
  const auto most = static_cast<int32_t>(now.c.value);
  const Assembler::Label readable = out.label();
  out.address(r1, end_of_event(emitter, done) + 8);
  now.op == Op::put_bytes ? emitter.copy_at_most(r2, now.b, most) : out.move(r2, int64_t{most + 1});
  out.store(kWordSlot, r2);
  now.op == Op::put_short_text ? out.address(r3, emitter.text(now.a)) : emitter.copy(r3, now.a);
  now.op == Op::put_short_text ? out.call(BPF_FUNC_probe_read_kernel_str)
  : now.op == Op::put_bytes
      ? emitter.call_reader(BPF_FUNC_probe_read_user, BPF_FUNC_probe_read_kernel)
      : emitter.call_reader(BPF_FUNC_probe_read_user_str, BPF_FUNC_probe_read_kernel_str);
  const Memory size = end_of_event(emitter, done);
  out.jump_if(r0, BPF_JSGE, 0, readable);
  out.store(size, -1);
  lengthen(emitter, 8);
  out.jump(now.op == Op::put_short_text ? done : emitter.way_to(now.target));
  out.place(readable);
  if (now.op == Op::put_bytes) {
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

// The helper fills the rest of its buffer with zeros, so the hash can take all of it without a branch.
void put_kernel_stack(Emitter& emitter, const ir::Instruction& now, Assembler::Label done) {
  Assembler& out = emitter.out;
  const auto most = static_cast<int32_t>(now.c.value);
  const Assembler::Label taken = out.label();
  out.move(r0, int64_t{0});
  emitter.put(now.to, r0);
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
  emitter.put(now.to, r0);
}

// The reader looks every few milliseconds. To wake it would cost an interrupt for each event.
void send(Emitter& emitter, const ir::Instruction& now) {
  Assembler& out = emitter.out;
  const Assembler::Label full = emitter.way_to(now.target);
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

void emit_event_operation(Emitter& emitter, const ir::Instruction& now) {
  Assembler& out = emitter.out;
  const Assembler::Label done = out.label();
  if (now.op == Op::put_word) {
    const Memory end = end_of_event(emitter, done);
    out.store(end, emitter.get(now.a, r0));
    lengthen(emitter, 8);
  } else if (now.op == Op::discard_event) {
    out.store(length_of_event(emitter), 0);
  } else if (now.op == Op::put_kernel_stack) {
    put_kernel_stack(emitter, now, done);
  } else if (now.op == Op::put_text) {
    emitter.copy_words(end_of_event(emitter, done), emitter.text(now.a), now.a.capacity);
    lengthen(emitter, now.a.capacity);
  } else {
    now.op == Op::send ? send(emitter, now) : put_memory(emitter, now, done);
  }
  out.place(done);
}

}  // namespace sonde::bpf
