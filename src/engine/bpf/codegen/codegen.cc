#include "engine/bpf/codegen/codegen.h"

#include <array>
#include <set>

#include "engine/bpf/codegen/emitter.h"
#include "port/machine.h"

namespace sonde::bpf {
namespace {

using ir::Op;
using CodeLabel = Assembler::Label;

// The jump for each ir::Condition.
constexpr std::array<uint8_t, 10> kJumps = {BPF_JEQ,  BPF_JNE, BPF_JSLT, BPF_JSGE, BPF_JSGT,
                                            BPF_JSLE, BPF_JLT, BPF_JGE,  BPF_JGT,  BPF_JLE};

uint8_t operation_of(Op op) {
  switch (op) {
    case Op::add: return BPF_ADD;
    case Op::subtract: return BPF_SUB;
    case Op::multiply: return BPF_MUL;
    case Op::divide:
    case Op::divide_unsigned: return BPF_DIV;
    case Op::remainder:
    case Op::remainder_unsigned: return BPF_MOD;
    case Op::bit_and: return BPF_AND;
    case Op::bit_or: return BPF_OR;
    case Op::bit_xor: return BPF_XOR;
    case Op::shift_left: return BPF_LSH;
    case Op::shift_right: return BPF_RSH;
    default: return BPF_ARSH;
  }
}

bool is_small(const ir::Operand& operand) {
  return !operand.is_variable && operand.value == static_cast<int32_t>(operand.value);
}

class Generator : Emitter {
 public:
  using Emitter::Emitter;

  Result<Assembled> generate() {
    for (size_t i = 0; i < layout.regions.size(); ++i) functions_.push_back(out.label());
    for (size_t i = 0; i < layout.regions.size(); ++i) emit_region(i);
    emit_row_visitors(*this);
    emit_mapping_visitor(*this);
    return out.finish();
  }

 private:
  void emit_region(size_t index) {
    region = &layout.regions[index];
    labels.clear();
    out.begin_function(functions_[index]);
    const CodeLabel leave = out.label();
    if (index == 0) {
      begin_handler(leave);
    } else {
      begin_body();
    }
    for (uint32_t at = region->first; at < region->end; ++at) {
      if (layout.region_of[at] != index) continue;
      out.place(label_for(at));
      emit(program.instructions[at], at);
    }
    if (index == 0) {
      out.place(label_for(region->end));
      if (layout.scratch_size != 0) out.store(kScratchInUse, 0);
      out.place(leave);
      if (forbids_preemption()) out.call_kernel_function(linkage.preemption->enable);
      if (linkage.returns) emit_emulated_return(out, *linkage.returns);
      // A tracepoint's program must return 1, or every other perf event there loses the hit. So must a
      // program that adds to a sample, or the kernel would drop the sample.
      const bool keeps_hit = linkage.hook == Hook::tracepoint || is_system_call_event(linkage.hook) ||
                             linkage.records_are_samples;
      out.move(r0, int64_t{keeps_hit ? 1 : 0});
      return out.exit();
    }
    // A loop's body cannot jump out of its function. It leaves the target for emit_loop(), and stops.
    for (const auto& [target, label] : labels) {
      if (region->holds(target)) continue;
      out.place(label);
      out.store(kLoopExit, static_cast<int32_t>(target));
      out.move(r0, int64_t{1});
      out.exit();
    }
  }

  bool forbids_preemption() const { return program.holds_locks && linkage.preemption; }

  void begin_handler(CodeLabel leave) {
    out.store(kContextSlot, r1);
    if (linkage.hook == Hook::probe || linkage.hook == Hook::uprobe_multi) avoid_private_stack();
    if (forbids_preemption()) out.call_kernel_function(linkage.preemption->disable);
    if (layout.scratch_size != 0) claim_scratch(leave);
    if (program.event_limit != 0) out.store(layout.event_buffer + -8, 0);
    for (const uint32_t variable : layout.read_unset) {
      out.move(r0, int64_t{0});
      const int capacity = program.frame[variable].capacity;
      if (capacity != 0) {
        zero(home_of(variable).memory, capacity);
      } else {
        put(variable, r0);
      }
    }
  }

  // Since Linux 6.13 a program may get a private stack, one for each CPU, though a uprobe's handler can be
  // preempted by another run of itself. A program with a tail call gets none, even if the call is never made.
  void avoid_private_stack() {
    const CodeLabel past = out.label();
    out.move(r0, int64_t{0});
    out.jump_if(r0, BPF_JEQ, 0, past);
    out.call(BPF_FUNC_tail_call);
    out.place(past);
  }

  // Takes the first free scratch area of this CPU by atomic exchange, or counts a miss and leaves. A nesting
  // counter would not do, because a preempted handler may finish after a later one.
  void claim_scratch(CodeLabel leave) {
    const CodeLabel claimed = out.label();
    const int slots = linkage.slots();
    for (int slot = 0; slot < slots; ++slot) {
      if (layout.has_scratch_per_cpu()) {
        out.store(kWordSlot, slot, BPF_W);
      } else {
        out.call(BPF_FUNC_get_smp_processor_id);
        out.compute(BPF_MUL, r0, slots);
        out.compute(BPF_ADD, r0, slot);
        out.store(kWordSlot, r0, BPF_W);
      }
      out.load_map(r1, linkage.scratch);
      out.address(r2, kWordSlot);
      out.call(BPF_FUNC_map_lookup_elem);
      out.jump_if(r0, BPF_JEQ, 0, leave);
      out.move(kScratch, r0);
      out.move(r1, int64_t{1});
      out.atomic(BPF_XCHG, kScratchInUse, r1);
      out.jump_if(r1, BPF_JEQ, 0, claimed);
    }
    out.move(r1, int64_t{1});
    out.atomic(BPF_ADD, kScratchMisses, r1);
    out.jump(leave);
    out.place(claimed);
    out.store(kScratchSlot, kScratch);
  }

  // bpf_loop passes the iteration's index in r1, and in r2 the address of the caller's kScratchSlot.
  void begin_body() {
    out.load(kScratch, {r2, 0});
    out.store(kScratchSlot, kScratch);
    out.load(r0, {r2, kContextSlot.offset - kScratchSlot.offset});
    out.store(kContextSlot, r0);
    if (const uint32_t round = program.instructions[region->first - 1].to; layout.shared.contains(round))
      put(round, r1);
  }

  void emit(const ir::Instruction& insn, uint32_t at) {
    switch (insn.op) {
      case Op::move: return put(insn.to, get(insn.a, r0));
      case Op::divide:
      case Op::remainder: return emit_signed_division(insn);
      case Op::jump: return out.jump(label_for(insn.target));
      case Op::branch: {
        const Register a = get(insn.a, r0);
        if (!is_small(insn.b))
          return out.jump_if(a, kJumps[insn.detail], get(insn.b, r1), label_for(insn.target));
        return out.jump_if(a, kJumps[insn.detail], static_cast<int32_t>(insn.b.value),
                           label_for(insn.target));
      }
      case Op::loop: return emit_loop(insn, layout.region_of[at + 1]);
      case Op::end_loop: out.move(r0, int64_t{0}); return out.exit();
      case Op::input: return emit_input(*this, insn);
      case Op::read: return emit_read(insn);
      case Op::page_in: return emit_page_in(insn);
      case Op::table_word:
        copy_at_most(r1, insn.b, static_cast<int32_t>(insn.c.value - 1));
        out.compute(BPF_LSH, r1, 3);
        out.load_map_value(r0, linkage.constants, static_cast<int32_t>(insn.a.value * 8));
        out.compute(BPF_ADD, r0, r1);
        out.load(r0, {r0});
        return put(insn.to, r0);
      default:
        if (insn.op >= Op::put_word) return emit_event_operation(*this, insn);
        if (insn.op >= Op::find) return emit_table_operation(*this, insn);
        if (insn.op >= Op::text_constant) return emit_text_operation(*this, insn);
        return emit_arithmetic(insn);
    }
  }

  void emit_arithmetic(const ir::Instruction& insn) {
    const uint8_t operation = operation_of(insn.op);
    const bool shifts = insn.op >= Op::shift_left;
    copy(r0, insn.a);
    // The verifier refuses a constant divisor of zero.
    if (is_small(insn.b) && insn.b.value != 0) {
      out.compute(operation, r0, static_cast<int32_t>(shifts ? insn.b.value & 63 : insn.b.value));
    } else {
      copy(r1, insn.b);
      if (shifts) out.compute(BPF_AND, r1, 63);
      out.compute(operation, r0, r1);
    }
    put(insn.to, r0);
  }

  // Before Linux 6.6, BPF divides only unsigned numbers.
  void emit_signed_division(const ir::Instruction& insn) {
    const auto negate_by = [&](Register value, Register sign) {
      out.compute(BPF_XOR, value, sign);
      out.compute(BPF_SUB, value, sign);
    };
    const auto magnitude = [&](Register value, Register sign, const ir::Operand& operand) {
      copy(value, operand);
      out.move(sign, value);
      out.compute(BPF_ARSH, sign, 63);
      negate_by(value, sign);
    };
    magnitude(r0, r2, insn.a);
    magnitude(r1, r3, insn.b);
    out.compute(operation_of(insn.op), r0, r1);
    if (insn.op == Op::divide) out.compute(BPF_XOR, r2, r3);
    negate_by(r0, r2);
    put(insn.to, r0);
  }

  void emit_read(const ir::Instruction& insn) {
    out.store(kWordSlot, 0);
    copy(r3, insn.a);
    out.address(r1, kWordSlot);
    out.move(r2, int64_t{insn.detail});
    call_probe_read(BPF_FUNC_probe_read_user, BPF_FUNC_probe_read_kernel);
    out.load(r1, kWordSlot);
    put(insn.to, r1);
    out.jump_if(r0, BPF_JNE, 0, label_for(insn.target));
  }

  // Copying one byte makes the kernel handle the page fault. The null page and kernel addresses are skipped.
  void emit_page_in(const ir::Instruction& insn) {
    constexpr int32_t kPageSize = port::kPageSize;
    const CodeLabel past = out.label();
    copy(r3, insn.a);
    out.jump_if(r3, BPF_JSLT, kPageSize, past);
    out.compute(BPF_ADD, r3, static_cast<int32_t>(insn.b.value) * kPageSize);
    out.address(r1, kWordSlot);
    out.move(r2, int64_t{1});
    out.call(BPF_FUNC_copy_from_user);
    out.place(past);
  }

  // Calls bpf_loop, and then makes the jump out of the loop that the body left in kLoopExit, if any.
  void emit_loop(const ir::Instruction& insn, uint32_t body_index) {
    const Region& body = layout.regions[body_index];
    copy(r1, insn.a);
    out.move(r0, int64_t{0});
    put(insn.to, r0);
    out.jump_if(r1, BPF_JSLE, 0, label_for(insn.target));
    out.store(kLoopExit, 0);
    out.load_function(r2, functions_[body_index]);
    out.address(r3, kScratchSlot);
    out.move(r4, int64_t{0});
    out.call(BPF_FUNC_loop);
    out.load(r0, kLoopExit);
    out.store(kLoopExit, 0);
    std::set<uint32_t> exits;
    for (uint32_t at = body.first; at < body.end; ++at) {
      const ir::Instruction& inner = program.instructions[at];
      if (ir::may_go_to_target(inner.op) && inner.target > body.end) exits.insert(inner.target);
    }
    for (const uint32_t target : exits)
      out.jump_if(r0, BPF_JEQ, static_cast<int32_t>(target), label_for(target));
  }

  std::vector<CodeLabel> functions_;  // By region.
};

}  // namespace

Result<Assembled> generate(const ir::Program& program, const Layout& layout, const Linkage& linkage) {
  return Generator{program, layout, linkage}.generate();
}

}  // namespace sonde::bpf
