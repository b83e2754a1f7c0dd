// What a whole handler and its shortcut have in common: variables, arithmetic, branches and loops. Each such
// instruction becomes a few of the machine's, which use no registers but rax, rcx and rdx.
#pragma once

#include <map>

#include "arch/x86_64/ir/encoder.h"
#include "ir/native/compiler.h"

namespace sonde::ir {

constexpr ZydisRegister kRax = ZYDIS_REGISTER_RAX;
constexpr ZydisRegister kRcx = ZYDIS_REGISTER_RCX;
constexpr ZydisRegister kRdx = ZYDIS_REGISTER_RDX;
constexpr ZydisRegister kRsi = ZYDIS_REGISTER_RSI;
constexpr ZydisRegister kRdi = ZYDIS_REGISTER_RDI;
constexpr ZydisRegister kRsp = ZYDIS_REGISTER_RSP;

constexpr int64_t kWord = sizeof(int64_t);

class InstructionWriter {
 protected:
  explicit InstructionWriter(const Program& program);
  ~InstructionWriter() = default;

  // Where the word of the frame with this index is kept.
  virtual Memory variable(int64_t index) = 0;
  virtual void put(const Instruction& one) = 0;

  // Writes each instruction that can be reached, and places the label of the handler's end.
  void put_instructions();
  // The label of the instruction with this index, which a jump is about to be written to.
  Encoder::Label label_at(uint32_t index);
  void place(Encoder::Label label);
  // After these two, the next instruction is not reached by falling through.
  void jump_away(Encoder::Label label);
  void end_path() { is_reached_ = false; }

  // A variable that is set only once, and to a constant, counts as that constant.
  std::optional<int64_t> constant_of(const Operand& operand) const;
  void load(ZydisRegister to, const Operand& operand);
  // Loads the unsigned lesser of the index and `last` into rax.
  void load_index(const Operand& index, int64_t last);
  void set_from_rax(uint32_t index);
  void set_to_constant(uint32_t index, int64_t value);
  void put_word_at(int64_t index, int64_t value);
  // Call it when rax has been overwritten by other means than these.
  void forget_rax() { in_rax_.reset(); }

  void put_arithmetic(const Instruction& one);
  void put_control(const Instruction& one);
  // `words` is the offset of the table's first word among the encoder's bytes.
  void put_table_word(const Instruction& one, size_t words);

  const Program& program_;
  const std::vector<Instruction>& code_;
  Encoder out_;
  std::vector<uint32_t>
      read_unset_;  // The variables that may be read before they are set, and so need clearing.

 private:
  // Loads the left operand into rax, and returns where the right one is.
  Argument load_both(const Operand& left, const Operand& right);
  void put_binary(ZydisMnemonic mnemonic, const Instruction& one);
  void put_shift(ZydisMnemonic mnemonic, const Instruction& one);
  void put_division(const Instruction& one);
  void put_branch(const Operand& a, Condition condition, const Operand& b, Encoder::Label label);

  std::map<uint32_t, Encoder::Label> labels_;  // By instruction.
  std::map<uint32_t, int> assignments_;        // By variable.
  std::map<int64_t, int64_t> constants_;       // By variable.
  std::optional<int64_t> in_rax_;              // The variable whose value rax still has.
  bool is_reached_ = true;
};

}  // namespace sonde::ir
