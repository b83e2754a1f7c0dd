// A small assembler, with Zydis as its encoder.
#pragma once

#include <Zydis/Zydis.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

namespace sonde::ir {

// [base + index * scale + offset]
struct Memory {
  ZydisRegister base;
  int64_t offset = 0;
  ZydisRegister index = ZYDIS_REGISTER_NONE;
  uint8_t scale = 0;
  uint16_t size = sizeof(uint64_t);
};

// The memory at this offset among the bytes that the encoder has written.
constexpr Memory own_bytes(size_t offset) { return {ZYDIS_REGISTER_RIP, static_cast<int64_t>(offset)}; }

struct Argument {
  Argument(ZydisRegister name);
  Argument(Memory memory);
  Argument(int64_t immediate);

  ZydisEncoderOperand encoded{};
};

class Encoder {
 public:
  using Label = size_t;

  uint32_t size() const { return static_cast<uint32_t>(bytes_.size()); }
  // Appends bytes that are no instructions, and returns their offset.
  uint32_t put_data(const void* data, size_t size);
  void align(size_t unit);
  void put(ZydisMnemonic mnemonic, std::initializer_list<Argument> arguments = {});
  void put_locked(ZydisMnemonic mnemonic, std::initializer_list<Argument> arguments) {
    encode({.mnemonic = mnemonic, .prefixes = ZYDIS_ATTRIB_HAS_LOCK}, arguments);
  }

  Label label();
  void place(Label label) { places_[label] = size(); }
  // `mnemonic` is that of a jump, with or without a condition.
  void jump(ZydisMnemonic mnemonic, Label label);

  // Every label that a jump leads to must have been placed.
  std::string finish();

 private:
  void encode(ZydisEncoderRequest request, std::initializer_list<Argument> arguments);

  std::string bytes_;
  std::vector<std::optional<uint32_t>> places_;
  std::vector<std::pair<uint32_t, Label>> jumps_;  // Where each ends.
};

}  // namespace sonde::ir
