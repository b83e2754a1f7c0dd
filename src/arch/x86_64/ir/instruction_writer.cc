#include "arch/x86_64/ir/instruction_writer.h"

#include <array>

#include "ir/liveness.h"

namespace sonde::ir {
namespace {

// In the order of ir::Condition.
constexpr std::array kJumps = {ZYDIS_MNEMONIC_JZ,   ZYDIS_MNEMONIC_JNZ, ZYDIS_MNEMONIC_JL, ZYDIS_MNEMONIC_JNL,
                               ZYDIS_MNEMONIC_JNLE, ZYDIS_MNEMONIC_JLE, ZYDIS_MNEMONIC_JB, ZYDIS_MNEMONIC_JNB,
                               ZYDIS_MNEMONIC_JNBE, ZYDIS_MNEMONIC_JBE};

bool fits_32_bits(int64_t value) { return value == static_cast<int32_t>(value); }

}  // namespace

InstructionWriter::InstructionWriter(const Program& program)
    : program_(program), code_(program.instructions) {
  const Liveness liveness{program};
  read_unset_.assign(liveness.live_at(0).begin(), liveness.live_at(0).end());
  for (const uint32_t index : read_unset_) ++assignments_[index];
  for (const Instruction& one : code_) {
    if (sets_variable(one.op)) assignments_[one.to] += one.op == Op::loop ? 2 : 1;
  }
}

void InstructionWriter::put_instructions() {
  for (uint32_t at = 0; at <= code_.size(); ++at) {
    if (const auto label = labels_.find(at); label != labels_.end()) {
      place(label->second);
      is_reached_ = true;
    }
    if (is_reached_ && at < code_.size() && !(code_[at].op == Op::jump && code_[at].target == at + 1))
      put(code_[at]);
  }
}

Encoder::Label InstructionWriter::label_at(uint32_t index) {
  const auto [place, is_new] = labels_.try_emplace(index);
  if (is_new) place->second = out_.label();
  return place->second;
}

void InstructionWriter::jump_away(Encoder::Label label) {
  out_.jump(ZYDIS_MNEMONIC_JMP, label);
  is_reached_ = false;
}

void InstructionWriter::put_table_word(const Instruction& one, size_t words) {
  if (const std::optional<int64_t> index = constant_of(one.b)) {
    const size_t at = static_cast<size_t>(one.a.value) + std::min<uint64_t>(*index, one.c.value - 1);
    return set_to_constant(one.to, program_.constants[at]);
  }
  load_index(one.b, one.c.value - 1);
  out_.put(ZYDIS_MNEMONIC_LEA, {kRcx, own_bytes(words)});
  out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kRcx, 0, kRax, kWord}});
  set_from_rax(one.to);
}

void InstructionWriter::place(Encoder::Label label) {
  out_.place(label);
  in_rax_.reset();
}

std::optional<int64_t> InstructionWriter::constant_of(const Operand& operand) const {
  if (!operand.is_variable) return operand.value;
  const auto known = constants_.find(operand.value);
  return known != constants_.end() ? std::optional{known->second} : std::nullopt;
}

void InstructionWriter::load(ZydisRegister to, const Operand& operand) {
  if (const std::optional<int64_t> constant = constant_of(operand)) {
    out_.put(ZYDIS_MNEMONIC_MOV, {to, *constant});
  } else if (in_rax_ != operand.value) {
    out_.put(ZYDIS_MNEMONIC_MOV, {to, variable(operand.value)});
  } else if (to != kRax) {
    out_.put(ZYDIS_MNEMONIC_MOV, {to, kRax});
  }
  if (to == kRax) in_rax_.reset();
}

Argument InstructionWriter::load_both(const Operand& left, const Operand& right) {
  const std::optional<int64_t> constant = constant_of(right);
  const bool is_immediate = constant && fits_32_bits(*constant);
  if (!is_immediate) load(kRcx, right);
  load(kRax, left);
  return is_immediate ? Argument{*constant} : Argument{kRcx};
}

void InstructionWriter::load_index(const Operand& index, int64_t last) {
  load(kRax, index);
  out_.put(ZYDIS_MNEMONIC_MOV, {kRcx, last});
  out_.put(ZYDIS_MNEMONIC_CMP, {kRax, kRcx});
  out_.put(ZYDIS_MNEMONIC_CMOVNBE, {kRax, kRcx});
}

void InstructionWriter::set_from_rax(uint32_t index) {
  out_.put(ZYDIS_MNEMONIC_MOV, {variable(index), kRax});
  in_rax_ = index;
}

void InstructionWriter::set_to_constant(uint32_t index, int64_t value) {
  if (assignments_[index] == 1) constants_[index] = value;
  put_word_at(index, value);
}

void InstructionWriter::put_word_at(int64_t index, int64_t value) {
  if (in_rax_ == index) in_rax_.reset();
  if (!fits_32_bits(value)) out_.put(ZYDIS_MNEMONIC_MOV, {kRcx, value});
  out_.put(ZYDIS_MNEMONIC_MOV, {variable(index), fits_32_bits(value) ? Argument{value} : Argument{kRcx}});
}

void InstructionWriter::put_arithmetic(const Instruction& one) {
  const std::optional<int64_t> a = constant_of(one.a);
  const std::optional<int64_t> b = constant_of(one.b);
  if (a && b) return set_to_constant(one.to, compute(one.op, *a, *b));
  switch (one.op) {
    case Op::move: load(kRax, one.a); break;
    case Op::add: put_binary(ZYDIS_MNEMONIC_ADD, one); break;
    case Op::subtract: put_binary(ZYDIS_MNEMONIC_SUB, one); break;
    case Op::bit_and: put_binary(ZYDIS_MNEMONIC_AND, one); break;
    case Op::bit_or: put_binary(ZYDIS_MNEMONIC_OR, one); break;
    case Op::bit_xor: put_binary(ZYDIS_MNEMONIC_XOR, one); break;
    case Op::multiply:
      load(kRcx, one.b);
      load(kRax, one.a);
      out_.put(ZYDIS_MNEMONIC_IMUL, {kRax, kRcx});
      break;
    case Op::shift_left: put_shift(ZYDIS_MNEMONIC_SHL, one); break;
    case Op::shift_right: put_shift(ZYDIS_MNEMONIC_SHR, one); break;
    case Op::shift_right_signed: put_shift(ZYDIS_MNEMONIC_SAR, one); break;
    default: put_division(one);
  }
  set_from_rax(one.to);
}

void InstructionWriter::put_binary(ZydisMnemonic mnemonic, const Instruction& one) {
  const Argument right = load_both(one.a, one.b);
  out_.put(mnemonic, {kRax, right});
}

void InstructionWriter::put_shift(ZydisMnemonic mnemonic, const Instruction& one) {
  const std::optional<int64_t> count = constant_of(one.b);
  if (!count) load(kRcx, one.b);
  load(kRax, one.a);
  out_.put(mnemonic, {kRax, count ? Argument{*count & 63} : Argument{ZYDIS_REGISTER_CL}});
}

// The processor traps at a divisor of zero, and at the least number divided by -1.
void InstructionWriter::put_division(const Instruction& one) {
  const bool is_signed = one.op == Op::divide || one.op == Op::remainder;
  const bool wants_quotient = one.op == Op::divide || one.op == Op::divide_unsigned;
  const Encoder::Label done = out_.label();
  load(kRcx, one.b);
  load(kRax, one.a);
  for (int64_t divisor = 0; divisor >= (is_signed ? -1 : 0); --divisor) {
    const Encoder::Label other = out_.label();
    out_.put(ZYDIS_MNEMONIC_CMP, {kRcx, divisor});
    out_.jump(ZYDIS_MNEMONIC_JNZ, other);
    if (wants_quotient) out_.put(ZYDIS_MNEMONIC_IMUL, {kRax, kRcx});
    if (!wants_quotient && divisor != 0) out_.put(ZYDIS_MNEMONIC_MOV, {kRax, 0});
    out_.jump(ZYDIS_MNEMONIC_JMP, done);
    place(other);
  }
  if (is_signed) {
    out_.put(ZYDIS_MNEMONIC_CQO);
  } else {
    out_.put(ZYDIS_MNEMONIC_MOV, {kRdx, 0});
  }
  out_.put(is_signed ? ZYDIS_MNEMONIC_IDIV : ZYDIS_MNEMONIC_DIV, {kRcx});
  if (!wants_quotient) out_.put(ZYDIS_MNEMONIC_MOV, {kRax, kRdx});
  place(done);
}

void InstructionWriter::put_branch(const Operand& a, Condition condition, const Operand& b,
                                   Encoder::Label label) {
  const Argument right = load_both(a, b);
  out_.put(ZYDIS_MNEMONIC_CMP, {kRax, right});
  out_.jump(kJumps.at(static_cast<size_t>(condition)), label);
}

void InstructionWriter::put_control(const Instruction& one) {
  if (one.op == Op::jump) return jump_away(label_at(one.target));
  if (one.op == Op::branch)
    return put_branch(one.a, static_cast<Condition>(one.detail), one.b, label_at(one.target));
  if (one.op == Op::loop) {
    put_word_at(one.to, 0);
    put_branch(one.a, Condition::at_most, {0}, label_at(one.target));
    // The loop's end jumps back to its next instruction.
    label_at(static_cast<uint32_t>(&one - code_.data()) + 1);
    return;
  }
  const Operand round{one.to, 0, true};
  load(kRax, round);
  out_.put(ZYDIS_MNEMONIC_ADD, {kRax, 1});
  set_from_rax(one.to);
  put_branch(round, Condition::less, code_[one.target].a, label_at(one.target + 1));
}

}  // namespace sonde::ir
