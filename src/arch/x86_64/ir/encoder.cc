#include "arch/x86_64/ir/encoder.h"

#include <array>
#include <cstring>

#include "base/result.h"
#include "port/machine.h"

namespace sonde::ir {

Argument::Argument(ZydisRegister name) {
  encoded.type = ZYDIS_OPERAND_TYPE_REGISTER;
  encoded.reg.value = name;
}

Argument::Argument(Memory memory) {
  encoded.type = ZYDIS_OPERAND_TYPE_MEMORY;
  encoded.mem = {memory.base, memory.index, memory.scale, memory.offset, memory.size};
}

Argument::Argument(int64_t immediate) {
  encoded.type = ZYDIS_OPERAND_TYPE_IMMEDIATE;
  encoded.imm.s = immediate;
}

uint32_t Encoder::put_data(const void* data, size_t size) {
  const uint32_t offset = this->size();
  if (size != 0) bytes_.append(static_cast<const char*>(data), size);
  return offset;
}

void Encoder::align(size_t unit) {
  bytes_.append(-bytes_.size() % unit, static_cast<char>(port::kBreakpoint));
}

// Zydis is told that the bytes begin at address zero, and works out the distances from the program counter.
void Encoder::encode(ZydisEncoderRequest request, std::initializer_list<Argument> arguments) {
  request.machine_mode = ZYDIS_MACHINE_MODE_LONG_64;
  for (const Argument& argument : arguments) request.operands[request.operand_count++] = argument.encoded;
  std::array<char, ZYDIS_MAX_INSTRUCTION_LENGTH> instruction{};
  ZyanUSize length = instruction.size();
  INVARIANT(
      ZYAN_SUCCESS(ZydisEncoderEncodeInstructionAbsolute(&request, instruction.data(), &length, size())));
  bytes_.append(instruction.data(), length);
}

void Encoder::put(ZydisMnemonic mnemonic, std::initializer_list<Argument> arguments) {
  encode({.mnemonic = mnemonic}, arguments);
}

Encoder::Label Encoder::label() {
  places_.emplace_back();
  return places_.size() - 1;
}

void Encoder::jump(ZydisMnemonic mnemonic, Label label) {
  encode({.mnemonic = mnemonic, .branch_type = ZYDIS_BRANCH_TYPE_NEAR, .branch_width = ZYDIS_BRANCH_WIDTH_32},
         {int64_t{size()}});
  jumps_.emplace_back(size(), label);
}

std::string Encoder::finish() {
  for (const auto& [end, label] : jumps_) {
    const std::optional<uint32_t> place = places_[label];
    INVARIANT(place);
    const uint32_t distance = *place - end;
    std::memcpy(&bytes_[end - sizeof distance], &distance, sizeof distance);
  }
  return std::move(bytes_);
}

}  // namespace sonde::ir
