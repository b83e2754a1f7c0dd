// Tables are BPF maps, a row is a pointer to a value, and events go to a ring buffer.
#include <algorithm>

#include "engine/bpf/codegen/emitter.h"

namespace sonde::bpf {
namespace {

using ir::Op;

// Copies the variables of a key or an event to consecutive words at `to`. Clobbers r0.
void gather(Emitter& emitter, const ir::Instruction& insn, Memory to) {
  ir::for_each_use(insn, emitter.program, [&](uint32_t variable) {
    const Memory place = to + static_cast<int>(variable - insn.b.value) * 8;
    const int capacity = emitter.program.frame[variable].capacity;
    if (capacity != 0) {
      emitter.copy_words(place, emitter.home_of(variable).memory, capacity);
    } else {
      emitter.out.store(place, emitter.get({variable, 0, true}, r0));
    }
  });
}

void call_on_key(Emitter& emitter, const ir::Instruction& insn, bpf_func_id helper) {
  emitter.out.load_map(r1, emitter.linkage.maps[static_cast<size_t>(insn.a.value)]);
  emitter.out.address(r2, emitter.region->key);
  emitter.out.call(helper);
}

void find(Emitter& emitter, const ir::Instruction& insn) {
  Assembler& out = emitter.out;
  const ir::Table& table = emitter.linkage.tables[static_cast<size_t>(insn.a.value)];
  const Assembler::Label missing = emitter.label_for(insn.target);
  if (table.kind == ir::Table::Kind::array) {
    const Register index = emitter.get({insn.b.value, 0, true}, r0);
    out.jump_if(index, BPF_JGE, static_cast<int32_t>(table.capacity), missing);
    if (table.capacity == 1 && !table.per_cpu) {
      out.load_map_value(r0, emitter.linkage.maps[table.number], 0);
      return emitter.put(insn.to, r0);
    }
    out.store(emitter.region->key, index, BPF_W);
  } else {
    gather(emitter, insn, emitter.region->key);
  }
  const Assembler::Label found = out.label();
  call_on_key(emitter, insn, BPF_FUNC_map_lookup_elem);
  if (insn.op == Op::insert) {
    out.jump_if(r0, BPF_JNE, 0, found);
    out.load_map_value(r3, emitter.linkage.constants,
                       static_cast<int32_t>(emitter.program.constants.size() * 8));
    if (insn.detail == ir::kInsertsNothing) {
      out.move(r0, r3);
    } else {
      // If another CPU has just made the row, this fails and the look-up finds theirs.
      out.move(r4, int64_t{BPF_NOEXIST});
      call_on_key(emitter, insn, BPF_FUNC_map_update_elem);
      call_on_key(emitter, insn, BPF_FUNC_map_lookup_elem);
    }
  }
  out.jump_if(r0, BPF_JEQ, 0, missing);
  out.place(found);
  emitter.put(insn.to, r0);
}

// Returns the location of word b of row a, with the index clamped to the row. Clobbers r3 and r4.
Memory word_of_row(Emitter& emitter, const ir::Instruction& insn) {
  const auto last = static_cast<int32_t>(insn.target - 1);
  if (const auto index = static_cast<uint64_t>(insn.b.value); !insn.b.is_variable && index < INT16_MAX / 16)
    return {emitter.get(insn.a, r3), std::min(static_cast<int32_t>(index), last) * 8};
  emitter.copy_at_most(r4, insn.b, last);
  emitter.out.compute(BPF_LSH, r4, 3);
  emitter.copy(r3, insn.a);
  emitter.out.compute(BPF_ADD, r3, r4);
  return {r3};
}

// An exchange fails only if another CPU has just changed the word, so this gives up after a few attempts.
void raise(Emitter& emitter, const ir::Instruction& insn) {
  constexpr int kAttempts = 4;
  Assembler& out = emitter.out;
  const Assembler::Label done = out.label();
  const Memory word = word_of_row(emitter, insn);
  const Register value = emitter.get(insn.c, r1);
  out.load(r0, word);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    out.jump_if(r0, BPF_JGE, value, done);
    out.atomic(BPF_CMPXCHG, word, value);
    out.load(r0, word);
  }
  out.place(done);
}

void send_event(Emitter& emitter, const ir::Instruction& insn) {
  Assembler& out = emitter.out;
  out.load_map(r1, emitter.linkage.events);
  out.move(r2, insn.c.value * 8);
  out.move(r3, int64_t{0});
  out.call(BPF_FUNC_ringbuf_reserve);
  out.jump_if(r0, BPF_JEQ, 0, emitter.label_for(insn.target));
  out.move(r1, r0);
  gather(emitter, insn, {r1});
  out.move(r2, int64_t{0});
  out.call(BPF_FUNC_ringbuf_submit);
}

void visit_rows(Emitter& emitter, const ir::Instruction& insn) {
  Assembler& out = emitter.out;
  const Assembler::Label visitor = out.label();
  emitter.row_visitors.emplace_back(insn, visitor);
  out.load_map(r1, emitter.linkage.maps[static_cast<size_t>(insn.a.value)]);
  out.load_function(r2, visitor);
  out.move(r3, int64_t{0});
  out.move(r4, int64_t{0});
  out.call(BPF_FUNC_for_each_map_elem);
}

}  // namespace

// Emits bpf_for_each_map_elem's callbacks. They get the map, key and row in r1 to r3, as the helpers want.
void emit_row_visitors(Emitter& emitter) {
  Assembler& out = emitter.out;
  for (const auto& [operation, visitor] : emitter.row_visitors) {
    out.begin_function(visitor);
    if (operation.op == Op::copy_rows) {
      out.load_map(r1, emitter.linkage.maps[static_cast<size_t>(operation.b.value)]);
      out.move(r4, int64_t{BPF_ANY});
      out.call(BPF_FUNC_map_update_elem);
    } else {
      out.call(BPF_FUNC_map_delete_elem);
    }
    out.move(r0, int64_t{0});
    out.exit();
  }
}

void emit_table_operation(Emitter& emitter, const ir::Instruction& insn) {
  Assembler& out = emitter.out;
  switch (insn.op) {
    case Op::find:
    case Op::insert: return find(emitter, insn);
    case Op::erase:
      gather(emitter, insn, emitter.region->key);
      return call_on_key(emitter, insn, BPF_FUNC_map_delete_elem);
    case Op::copy_rows:
    case Op::erase_rows: return visit_rows(emitter, insn);
    case Op::load: out.load(r0, word_of_row(emitter, insn)); return emitter.put(insn.to, r0);
    case Op::store:
    case Op::increase: {
      const Memory word = word_of_row(emitter, insn);
      const Register value = emitter.get(insn.c, r0);
      if (insn.op == Op::store) return out.store(word, value);
      return out.atomic(BPF_ADD, word, value);
    }
    case Op::fetch_add: {
      const Memory word = word_of_row(emitter, insn);
      emitter.copy(r1, insn.c);
      out.atomic(BPF_ADD | BPF_FETCH, word, r1);
      return emitter.put(insn.to, r1);
    }
    case Op::raise: return raise(emitter, insn);
    case Op::load_text: {
      // Whatever the row holds, this leaves a text that is terminated and padded.
      const Memory to = emitter.home_of(insn.to).memory;
      emitter.zero(to, insn.capacity);
      out.address(r3, word_of_row(emitter, insn));
      out.address(r1, to);
      out.move(r2, int64_t{insn.capacity});
      return out.call(BPF_FUNC_probe_read_kernel_str);
    }
    case Op::store_text:
      return emitter.copy_words(word_of_row(emitter, insn), emitter.text(insn.c), insn.c.capacity);
    default: return send_event(emitter, insn);
  }
}

}  // namespace sonde::bpf
