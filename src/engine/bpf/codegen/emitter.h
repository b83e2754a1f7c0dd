// The state that the code generator's files share, and helpers that move operands in and out of registers. r0
// to r5 are temporaries: they hold nothing from one instruction of the handler to the next.
#pragma once

#include "engine/bpf/codegen/codegen.h"

namespace sonde::bpf {

class Emitter {
 public:
  Emitter(const ir::Program& handler, const Layout& homes, const Linkage& links)
      : program(handler), layout(homes), linkage(links) {}

  Home home_of(uint32_t variable) const {
    const std::optional<Home> home = layout.home_of(variable, *region);
    INVARIANT(home);
    return *home;
  }

  Memory text(const ir::Operand& operand) const {
    return home_of(static_cast<uint32_t>(operand.value)).memory;
  }

  // Returns a register with the operand's value: its home, which must not be changed, or else `spare`.
  Register get(const ir::Operand& operand, Register spare) {
    if (!operand.is_variable) {
      out.move(spare, operand.value);
      return spare;
    }
    const Home home = home_of(static_cast<uint32_t>(operand.value));
    if (!home.in_register) out.load(spare, home.memory);
    return home.in_register.value_or(spare);
  }

  void copy(Register to, const ir::Operand& operand) { out.move(to, get(operand, to)); }

  // Loads the unsigned minimum of the operand and `most`, which gives the verifier a bound.
  void copy_at_most(Register to, const ir::Operand& operand, int32_t most) {
    const Assembler::Label within = out.label();
    copy(to, operand);
    out.jump_if(to, BPF_JLE, most, within);
    out.move(to, int64_t{most});
    out.place(within);
  }

  void put(uint32_t variable, Register from) {
    const Home home = home_of(variable);
    if (home.in_register) {
      out.move(*home.in_register, from);
    } else {
      out.store(home.memory, from);
    }
  }

  void zero(Memory memory, int bytes) {
    for (int at = 0; at < bytes; at += 8) out.store(memory + at, 0);
  }

  // Clobbers r0.
  void copy_words(Memory to, Memory from, int bytes) {
    for (int at = 0; at < bytes; at += 8) {
      out.load(r0, from + at);
      out.store(to + at, r0);
    }
  }

  // Calls one of two read helpers, with the arguments in r1 to r3. A negative address is the kernel's.
  void call_probe_read(bpf_func_id for_user, bpf_func_id for_kernel) {
    const Assembler::Label kernel = out.label();
    const Assembler::Label done = out.label();
    out.jump_if(r3, BPF_JSLT, 0, kernel);
    out.call(for_user);
    out.jump(done);
    out.place(kernel);
    out.call(for_kernel);
    out.place(done);
  }

  // Returns the label by which the current region jumps to a handler instruction, inside the region or not.
  Assembler::Label label_for(uint32_t instruction) {
    const auto [label, added] = labels.try_emplace(instruction);
    if (added) label->second = out.label();
    return label->second;
  }

  const ir::Program& program;
  const Layout& layout;
  const Linkage& linkage;
  Assembler out;
  const Region* region = nullptr;
  std::map<uint32_t, Assembler::Label> labels;
  // Each operation on a whole table, with the function that the kernel is to call for every row.
  std::vector<std::pair<ir::Instruction, Assembler::Label>> row_visitors;
  std::optional<Assembler::Label> mapping_visitor;  // The function that bpf_find_vma is to call.
};

void emit_text_operation(Emitter& emitter, const ir::Instruction& instruction);
void emit_table_operation(Emitter& emitter, const ir::Instruction& instruction);
void emit_row_visitors(Emitter& emitter);
void emit_event_operation(Emitter& emitter, const ir::Instruction& instruction);
void emit_input(Emitter& emitter, const ir::Instruction& instruction);
void emit_mapping_visitor(Emitter& emitter);

}  // namespace sonde::bpf
