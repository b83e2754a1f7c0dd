// Texts are zero-padded, so they are copied and compared a word at a time. Operations that depend on a text's
// length call bpf_probe_read_kernel_str on scratch space, as a strncpy that needs no loop.
#include <algorithm>
#include <cstring>

#include "engine/bpf/codegen/emitter.h"

namespace sonde::bpf {
namespace {

using ir::Op;

// Leaves the text's length in r0.
void measure(Emitter& emitter, Memory text, int capacity) {
  Assembler& out = emitter.out;
  out.address(r1, text);
  out.move(r2, int64_t{capacity});
  out.move(r3, r1);
  out.call(BPF_FUNC_probe_read_kernel_str);
  out.compute(BPF_SUB, r0, 1);
}

void set_constant(Emitter& emitter, const ir::Instruction& insn, Memory to) {
  std::vector<int64_t> words(insn.capacity / 8);
  if (insn.b.value > 0)
    std::memcpy(words.data(), &emitter.program.constants[static_cast<size_t>(insn.a.value)],
                static_cast<size_t>(insn.b.value));
  for (size_t i = 0; i < words.size(); ++i) {
    emitter.out.move(r0, words[i]);
    emitter.out.store(to + static_cast<int>(i * 8), r0);
  }
}

void append(Emitter& emitter, const ir::Instruction& insn, Memory to) {
  Assembler& out = emitter.out;
  const Assembler::Label done = out.label();
  measure(emitter, to, insn.capacity);
  out.jump_if(r0, BPF_JGE, insn.capacity, done);
  out.address(r1, to);
  out.compute(BPF_ADD, r1, r0);
  out.move(r2, int64_t{insn.capacity});
  out.compute(BPF_SUB, r2, r0);
  out.address(r3, emitter.text(insn.a));
  out.call(BPF_FUNC_probe_read_kernel_str);
  out.place(done);
}

void compare(Emitter& emitter, const ir::Instruction& insn) {
  Assembler& out = emitter.out;
  const Assembler::Label differ = out.label();
  const Assembler::Label done = out.label();
  for (int at = 0; at < std::min(insn.a.capacity, insn.b.capacity); at += 8) {
    out.load(r1, emitter.text(insn.a) + at);
    out.load(r2, emitter.text(insn.b) + at);
    out.jump_if(r1, BPF_JNE, r2, differ);
  }
  out.move(r0, int64_t{0});
  out.jump(done);
  out.place(differ);
  // With their bytes swapped, the words sort as their strings do.
  out.swap_bytes(r1);
  out.swap_bytes(r2);
  out.move(r0, int64_t{1});
  out.jump_if(r1, BPF_JGT, r2, done);
  out.move(r0, int64_t{-1});
  out.place(done);
  emitter.put(insn.to, r0);
}

}  // namespace

void emit_text_operation(Emitter& emitter, const ir::Instruction& insn) {
  Assembler& out = emitter.out;
  const Memory to = emitter.home_of(insn.to).memory;
  switch (insn.op) {
    case Op::text_constant: return set_constant(emitter, insn, to);
    case Op::text_pick:
      emitter.copy_at_most(r1, insn.b, static_cast<int32_t>(insn.c.value - 1));
      out.compute(BPF_MUL, r1, insn.capacity);
      out.load_map_value(r2, emitter.linkage.constants, static_cast<int32_t>(insn.a.value * 8));
      out.compute(BPF_ADD, r2, r1);
      return emitter.copy_words(to, {r2}, insn.capacity);
    case Op::text_move: {
      const int common = std::min(insn.capacity, insn.a.capacity);
      emitter.copy_words(to, emitter.text(insn.a), common);
      emitter.zero(to + common, insn.capacity - common);
      return out.store(to + (insn.capacity - 1), 0, BPF_B);
    }
    case Op::text_append: return append(emitter, insn, to);
    case Op::text_slice:
      emitter.zero(to, insn.capacity);
      emitter.copy_at_most(r0, insn.b, insn.a.capacity - 1);
      emitter.copy_at_most(r2, insn.c, insn.capacity - 1);
      out.compute(BPF_ADD, r2, 1);
      out.address(r1, to);
      out.address(r3, emitter.text(insn.a));
      out.compute(BPF_ADD, r3, r0);
      return out.call(BPF_FUNC_probe_read_kernel_str);
    case Op::text_length:
      measure(emitter, emitter.text(insn.a), insn.a.capacity);
      return emitter.put(insn.to, r0);
    case Op::text_byte:
      emitter.copy_at_most(r1, insn.b, insn.a.capacity - 1);
      out.address(r0, emitter.text(insn.a));
      out.compute(BPF_ADD, r0, r1);
      out.load(r0, {r0}, BPF_B);
      return emitter.put(insn.to, r0);
    case Op::text_compare: return compare(emitter, insn);
    case Op::text_read_all:
      emitter.zero(to, insn.capacity);
      emitter.copy_at_most(r2, insn.b, insn.capacity - 1);
      emitter.copy(r3, insn.a);
      out.address(r1, to);
      emitter.call_probe_read(BPF_FUNC_probe_read_user, BPF_FUNC_probe_read_kernel);
      return out.jump_if(r0, BPF_JSLT, 0, emitter.label_for(insn.target));
    case Op::text_read:
      emitter.zero(to, insn.capacity);
      emitter.copy(r3, insn.a);
      out.address(r1, to);
      out.move(r2, int64_t{insn.capacity});
      emitter.call_probe_read(BPF_FUNC_probe_read_user_str, BPF_FUNC_probe_read_kernel_str);
      return out.jump_if(r0, BPF_JSLT, 0, emitter.label_for(insn.target));
    default:
      out.address(r1, to);
      out.move(r2, int64_t{insn.capacity});
      out.call(BPF_FUNC_get_current_comm);
  }
}

}  // namespace sonde::bpf
