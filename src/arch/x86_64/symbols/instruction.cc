#include "symbols/code/instruction.h"

#include <Zydis/Zydis.h>

#include <algorithm>
#include <array>

#include "arch/x86_64/symbols/common_instructions.h"

namespace sonde {
namespace {

constexpr unsigned kRsp = 4;
constexpr unsigned kRbp = 5;
constexpr uint8_t kLockPrefix = 0xf0;

// A minimal decoder is much quicker, and gives the mnemonic and the raw fields.
ZydisDecoder make_decoder(bool minimal) {
  ZydisDecoder made;
  ZydisDecoderInit(&made, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecoderEnableMode(&made, ZYDIS_DECODER_MODE_MINIMAL, minimal);
  return made;
}

bool decode(const ZydisDecoder& decoder, Bytes code, ZydisDecodedInstruction& in) {
  return ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, code.data(), code.size(), &in));
}

// The bits that extend the base, index and register fields. Vector encodings store them inverted.
struct Extension {
  unsigned base, index, reg;
};

Extension extension(const ZydisDecodedInstruction& in) {
  const auto bits = [](unsigned base, unsigned index, unsigned reg) {
    return Extension{base << 3, index << 3, reg << 3};
  };
  switch (in.encoding) {
    case ZYDIS_INSTRUCTION_ENCODING_VEX: return bits(!in.raw.vex.B, !in.raw.vex.X, !in.raw.vex.R);
    case ZYDIS_INSTRUCTION_ENCODING_EVEX: return bits(!in.raw.evex.B, !in.raw.evex.X, !in.raw.evex.R);
    case ZYDIS_INSTRUCTION_ENCODING_XOP: return bits(!in.raw.xop.B, !in.raw.xop.X, !in.raw.xop.R);
    default: return bits(in.raw.rex.B, in.raw.rex.X, in.raw.rex.R);
  }
}

void read_memory_operand(const ZydisDecodedInstruction& in, Instruction& out) {
  if (!(in.attributes & ZYDIS_ATTRIB_HAS_MODRM)) return;
  out.modrm_offset = in.raw.modrm.offset;
  if (in.raw.modrm.mod == 3) return;
  const Extension extended = extension(in);
  const bool has_sib = (in.attributes & ZYDIS_ATTRIB_HAS_SIB) != 0;
  const unsigned base = has_sib ? in.raw.sib.base : in.raw.modrm.rm;
  out.indexed = has_sib && (in.raw.sib.index | extended.index) != kRsp;
  out.displacement = in.raw.disp.value;
  out.displacement_offset = in.raw.disp.offset;
  if (in.raw.modrm.mod == 0 && base == kRbp)
    out.base = has_sib ? Base::absolute : Base::rip;
  else if ((base | extended.base) == kRsp)
    out.base = Base::rsp;
  else
    out.base = (base | extended.base) == kRbp ? Base::rbp : Base::other;
}

Flow flow_of(const ZydisDecodedInstruction& in) {
  const bool direct = in.raw.imm[0].is_relative;
  switch (in.mnemonic) {
    case ZYDIS_MNEMONIC_JMP: return direct ? Flow::jump : Flow::indirect_jump;
    case ZYDIS_MNEMONIC_CALL: return direct ? Flow::call : Flow::indirect_call;
    case ZYDIS_MNEMONIC_RET: return Flow::return_;
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_INT3: return Flow::trap;
    default: return direct ? Flow::conditional_jump : Flow::next;
  }
}

void read_move(const ZydisDecodedInstruction& in, Instruction& out) {
  if (in.mnemonic != ZYDIS_MNEMONIC_MOV || in.operand_width != 64 || (in.opcode != 0x89 && in.opcode != 0x8b))
    return;
  const Extension extended = extension(in);
  describe_move(in.opcode == 0x8b, in.raw.modrm.reg | extended.reg,
                in.raw.modrm.mod == 3 ? in.raw.modrm.rm | extended.base : kMemoryOperand, out);
}

Role role_of(const ZydisDecodedInstruction& in) {
  if (in.raw.prefix_count > 0 && in.raw.prefixes[0].value == kLockPrefix) return Role::fence;
  switch (in.mnemonic) {
    case ZYDIS_MNEMONIC_NOP: return Role::no_op;
    case ZYDIS_MNEMONIC_ENDBR64: return Role::branch_target_marker;
    case ZYDIS_MNEMONIC_LEA: return Role::load_address;
    case ZYDIS_MNEMONIC_PUSH: return Role::push;
    case ZYDIS_MNEMONIC_POP: return Role::pop;
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB: {
      const bool of_rsp = in.raw.modrm.mod == 3 && (in.raw.modrm.rm | extension(in).base) == kRsp;
      return of_rsp && (in.opcode == 0x81 || in.opcode == 0x83) ? Role::adjust_stack : Role::other;
    }
    case ZYDIS_MNEMONIC_LOOP:
    case ZYDIS_MNEMONIC_LOOPE:
    case ZYDIS_MNEMONIC_LOOPNE:
    case ZYDIS_MNEMONIC_JECXZ:
    case ZYDIS_MNEMONIC_JRCXZ:
    case ZYDIS_MNEMONIC_XBEGIN: return Role::unmovable;
    default: return in.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR ? Role::unmovable : Role::other;
  }
}

void describe(const ZydisDecodedInstruction& in, uint64_t address, Instruction& out) {
  out.address = address;
  out.size = in.length;
  out.flow = flow_of(in);
  out.role = role_of(in);
  read_move(in, out);
  read_memory_operand(in, out);
  out.immediate = in.raw.imm[0].value.s;
  if (out.role == Role::adjust_stack && in.mnemonic == ZYDIS_MNEMONIC_SUB) out.immediate = -out.immediate;
  if (!out.is_direct_branch()) return;
  out.target = out.end() + out.immediate;
  out.short_form = in.raw.imm[0].size != 32;
  out.condition = in.opcode & 0x0f;
}

}  // namespace

bool decode_any_instruction(Bytes code, uint64_t address, Instruction& out) {
  static const ZydisDecoder decoder = make_decoder(true);
  ZydisDecodedInstruction in;
  if (!decode(decoder, code, in)) return false;
  out = {};
  describe(in, address, out);
  return true;
}

std::vector<Instruction> decode_instructions(Bytes code, uint64_t address) {
  std::vector<Instruction> instructions;
  instructions.reserve(code.size() / 3);
  while (!code.empty()) {
    Instruction& next = instructions.emplace_back();
    if (!decode_common_instruction(code, address, next) && !decode_any_instruction(code, address, next)) {
      instructions.pop_back();
      break;
    }
    address += next.size;
    code = code.subspan(next.size);
  }
  return instructions;
}

std::vector<Instruction> decode_range(const ElfFile& elf, uint64_t start, uint64_t end) {
  const Bytes code = elf.bytes_at(start);
  return decode_instructions(code.first(std::min<uint64_t>(code.size(), end - start)), start);
}

bool writes_stack_pointer(Bytes code) {
  static const ZydisDecoder decoder = make_decoder(false);
  ZydisDecodedInstruction in;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands{};
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &in, operands.data())))
    return false;
  return std::ranges::any_of(
      std::span{operands}.first(in.operand_count), [](const ZydisDecodedOperand& operand) {
        return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && operand.reg.value == ZYDIS_REGISTER_RSP &&
               (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
      });
}

bool reads_flags_first(Bytes code) {
  constexpr ZydisAccessedFlagsMask kArithmetic =
      ZYDIS_CPUFLAG_CF | ZYDIS_CPUFLAG_PF | ZYDIS_CPUFLAG_ZF | ZYDIS_CPUFLAG_SF | ZYDIS_CPUFLAG_OF;
  static const ZydisDecoder decoder = make_decoder(false);
  for (ZydisDecodedInstruction in; decode(decoder, code, in); code = code.subspan(in.length)) {
    const ZydisAccessedFlags flags = in.cpu_flags != nullptr ? *in.cpu_flags : ZydisAccessedFlags{};
    if ((flags.tested & kArithmetic) != 0) return true;
    const ZydisAccessedFlagsMask written = flags.modified | flags.set_0 | flags.set_1 | flags.undefined;
    if ((written & kArithmetic) == kArithmetic || flow_of(in) != Flow::next) break;
  }
  return false;
}

}  // namespace sonde
