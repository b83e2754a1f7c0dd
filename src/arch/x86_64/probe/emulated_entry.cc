#include "probe/emulated_entry.h"

#include <Zydis/Zydis.h>

#include <algorithm>
#include <array>

#include "symbols/code/instruction.h"
#include "target/process.h"

namespace sonde {
namespace {

constexpr int64_t kStackWord = 8;
constexpr uint8_t kDirectCall = 0xe8;

// Most kernels emulate a call without pushing its return address on the thread's shadow stack, and the
// callee's return then kills the program.
bool may_have_shadow_stacks() {
  static const bool may_have = [] {
    const std::vector<std::string> flags = values_of("/proc/cpuinfo", "flags");
    return flags.empty() || std::ranges::count(flags, "user_shstk") > 0;
  }();
  return may_have;
}

// Whether the instruction only computes a value, on any x86-64 processor, with no fault of its own to raise.
bool only_computes(const ZydisDecodedInstruction& in) {
  constexpr std::array kBaseline = {ZYDIS_ISA_EXT_BASE, ZYDIS_ISA_EXT_LONGMODE, ZYDIS_ISA_EXT_SSE,
                                    ZYDIS_ISA_EXT_SSE2};
  constexpr std::array kCategories = {
      ZYDIS_CATEGORY_BINARY,   ZYDIS_CATEGORY_BITBYTE, ZYDIS_CATEGORY_CMOV,
      ZYDIS_CATEGORY_DATAXFER, ZYDIS_CATEGORY_SETCC,   ZYDIS_CATEGORY_LOGICAL_FP,
      ZYDIS_CATEGORY_ROTATE,   ZYDIS_CATEGORY_LOGICAL, ZYDIS_CATEGORY_SHIFT};
  constexpr std::array kOthers = {ZYDIS_MNEMONIC_LEA, ZYDIS_MNEMONIC_CDQ, ZYDIS_MNEMONIC_CDQE,
                                  ZYDIS_MNEMONIC_CQO};
  if (in.mnemonic == ZYDIS_MNEMONIC_DIV || in.mnemonic == ZYDIS_MNEMONIC_IDIV) return false;
  // The bit that these test in memory may lie any distance from the operand.
  if (in.meta.category == ZYDIS_CATEGORY_BITBYTE && in.raw.modrm.mod != 3) return false;
  if (std::ranges::count(kOthers, in.mnemonic) > 0) return true;
  return std::ranges::count(kBaseline, in.meta.isa_ext) > 0 &&
         std::ranges::count(kCategories, in.meta.category) > 0;
}

bool is_written(const ZydisDecodedOperand& operand) {
  return (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
}

bool spares_registers(const ZydisDecodedOperand& operand, RegisterSet wanted) {
  // These are DWARF's numbers for the general registers, in the order of their encodings.
  constexpr std::array<size_t, 16> kNumbers = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
  const ZydisRegisterClass kind = ZydisRegisterGetClass(operand.reg.value);
  if (kind == ZYDIS_REGCLASS_FLAGS || kind == ZYDIS_REGCLASS_XMM) return true;
  const ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand.reg.value);
  if (ZydisRegisterGetClass(whole) != ZYDIS_REGCLASS_GPR64) return false;
  if (!is_written(operand)) return true;
  return whole != ZYDIS_REGISTER_RSP && !wanted[kNumbers.at(whole - ZYDIS_REGISTER_RAX)];
}

// A pointer that the caller passed may be bad, and a call that crashes on one must still be seen. So memory
// may be read only on the stack, in the object's own data, and where the stack protector keeps its canary.
bool spares_memory(const ZydisDecodedOperand& operand, int64_t frame_size) {
  constexpr int64_t kCanary = 0x28;
  const ZydisDecodedOperandMem& memory = operand.mem;
  if (memory.type == ZYDIS_MEMOP_TYPE_AGEN) return true;
  if (memory.index != ZYDIS_REGISTER_NONE || memory.segment == ZYDIS_REGISTER_GS) return false;
  if (memory.segment == ZYDIS_REGISTER_FS)
    return !is_written(operand) && memory.base == ZYDIS_REGISTER_NONE && memory.disp.value == kCanary;
  if (!is_written(operand)) return memory.base == ZYDIS_REGISTER_RSP || memory.base == ZYDIS_REGISTER_RIP;
  return memory.base == ZYDIS_REGISTER_RSP && memory.disp.value + operand.size / 8 <= frame_size;
}

// Whether a probe sees the same calls and values after the code's first instruction as before it.
bool is_harmless(Bytes code, RegisterSet wanted, int64_t frame_size) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecodedInstruction in;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands{};
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &in, operands.data())) ||
      !only_computes(in))
    return false;
  return std::ranges::all_of(std::span{operands}.first(in.operand_count),
                             [&](const ZydisDecodedOperand& one) {
                               if (one.type == ZYDIS_OPERAND_TYPE_REGISTER)
                                 return spares_registers(one, wanted);
                               return one.type != ZYDIS_OPERAND_TYPE_MEMORY || spares_memory(one, frame_size);
                             });
}

// Whether the instruction is a `sub` of a whole number of words from rsp.
bool grows_stack(const Instruction& instruction, Bytes code) {
  constexpr uint8_t kWideOperand = 0x48;
  return instruction.role == Role::adjust_stack && code.front() == kWideOperand &&
         instruction.immediate < 0 && instruction.immediate % kStackWord == 0;
}

}  // namespace

// This follows branch_setup_xol_ops() and push_setup_xol_ops() in Linux's arch/x86/kernel/uprobes.c. The
// longer NOPs are left out. Linux 6.1 and 6.12 step them, and 6.18 to 7.2 replace one of five bytes with a
// call, which overwrites whatever the function keeps in its red zone.
bool is_emulated(const ElfFile& elf, uint64_t address) {
  const Bytes code = elf.bytes_at(address);
  if (code.size() < 2) return false;
  const bool is_push = (code[0] & 0xf8) == 0x50 || (code[0] == 0x41 && (code[1] & 0xf8) == 0x50);
  const bool is_conditional_jump = (code[0] & 0xf0) == 0x70 || (code[0] == 0x0f && (code[1] & 0xf0) == 0x80);
  const bool is_jump = code[0] == 0xe9 || code[0] == 0xeb;
  const bool is_short_nop = code[0] == 0x90;
  return is_push || is_conditional_jump || is_jump || is_short_nop || code[0] == kDirectCall;
}

std::optional<EntryShift> find_emulated_entry(const ElfFile& elf, uint64_t entry, uint64_t end,
                                              RegisterSet wanted) {
  constexpr uint64_t kLongestInstruction = 15;
  int64_t frame_size = 0;
  for (const Instruction& one : decode_range(elf, entry, end + kLongestInstruction)) {
    if (one.address >= end) break;
    const Bytes code = elf.bytes_at(one.address);
    if (is_emulated(elf, one.address)) {
      if (one.address == entry || (one.is_call() && may_have_shadow_stacks())) break;
      return EntryShift{one.address - entry, static_cast<uint64_t>(frame_size / kStackWord)};
    }
    if (grows_stack(one, code)) {
      frame_size -= one.immediate;
    } else if (one.role != Role::no_op && !is_harmless(code, wanted, frame_size)) {
      break;
    }
  }
  return std::nullopt;
}

}  // namespace sonde
