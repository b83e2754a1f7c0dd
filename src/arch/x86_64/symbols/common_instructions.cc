#include "arch/x86_64/symbols/common_instructions.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace sonde {
namespace {

constexpr unsigned kRspNumber = 4;
constexpr unsigned kRbpNumber = 5;
constexpr size_t kLongestInstruction = 15;

enum class Immediate : uint8_t {
  none,
  signed_byte,
  unsigned_byte,
  word,       // Two bytes after the operand-size prefix, and otherwise four.
  full_word,  // As `word`, but eight bytes after REX.W.
};

// The prefixes that an opcode may come with, as bits.
constexpr uint8_t kPlain = 1;
constexpr uint8_t kSized = 2;     // 0x66
constexpr uint8_t kRepeated = 4;  // 0xf3

struct Form {
  uint8_t prefixes = 0;  // Zero for an opcode that is left to Zydis.
  bool has_modrm = false;
  Immediate immediate = Immediate::none;
  Flow flow = Flow::next;
  Role role = Role::other;
};

// Opcodes that follow the byte 0x0f are numbered from here.
constexpr unsigned kEscaped = 0x100;

constexpr std::array<Form, 2 * kEscaped> kForms = [] {
  std::array<Form, 2 * kEscaped> forms{};
  const auto set = [&](unsigned first, unsigned last, Form form) {
    for (unsigned opcode = first; opcode <= last; ++opcode) forms[opcode] = form;
  };
  const auto set_each = [&](std::initializer_list<unsigned> opcodes, Form form) {
    for (const unsigned opcode : opcodes) forms[opcode] = form;
  };
  constexpr uint8_t kInteger = kPlain | kSized;
  for (unsigned operation = 0; operation < 0x40; operation += 8) {  // add, or, adc, sbb, and, sub, xor, cmp
    set(operation, operation + 3, {kInteger, true});
    forms[operation + 4] = {kPlain, false, Immediate::signed_byte};
    forms[operation + 5] = {kInteger, false, Immediate::word};
  }
  set(0x50, 0x57, {kPlain, false, Immediate::none, Flow::next, Role::push});
  set(0x58, 0x5f, {kPlain, false, Immediate::none, Flow::next, Role::pop});
  set(0x70, 0x7f, {kPlain, false, Immediate::signed_byte, Flow::conditional_jump});
  set_each({0x6b, 0x80, 0x83, 0xc6}, {kInteger, true, Immediate::signed_byte});  // imul, arithmetic, mov
  set_each({0x69, 0x81, 0xc7}, {kInteger, true, Immediate::word});
  set_each({0x63, 0x84, 0x85, 0x88, 0x89, 0x8a, 0x8b}, {kInteger, true});  // movsxd, test, mov
  set_each({0xd0, 0xd1, 0xd2, 0xd3, 0xf6, 0xf7, 0xff}, {kInteger, true});  // Shifts, and two groups.
  set_each({0xc0, 0xc1}, {kInteger, true, Immediate::unsigned_byte});      // Shifts.
  forms[0x8d] = {kPlain, true, Immediate::none, Flow::next, Role::load_address};
  forms[0xa8] = {kPlain, false, Immediate::signed_byte};     // test
  set(0xb0, 0xb7, {kPlain, false, Immediate::signed_byte});  // mov
  set(0xb8, 0xbf, {kInteger, false, Immediate::full_word});
  forms[0xc3] = {kPlain, false, Immediate::none, Flow::return_};
  forms[0xcc] = {kPlain, false, Immediate::none, Flow::trap};
  forms[0xe8] = {kPlain, false, Immediate::word, Flow::call};
  forms[0xe9] = {kPlain, false, Immediate::word, Flow::jump};
  forms[0xeb] = {kPlain, false, Immediate::signed_byte, Flow::jump};
  set(kEscaped + 0x40, kEscaped + 0x4f, {kInteger, true});  // cmovcc
  set(kEscaped + 0x80, kEscaped + 0x8f, {kPlain, false, Immediate::word, Flow::conditional_jump});
  set(kEscaped + 0x90, kEscaped + 0x9f, {kPlain, true});              // setcc
  for (const unsigned opcode : {0xa3, 0xaf, 0xb6, 0xb7, 0xbe, 0xbf})  // bt, imul, movzx, movsx
    forms[kEscaped + opcode] = {kInteger, true};
  forms[kEscaped + 0x1f] = {kInteger, true, Immediate::none, Flow::next, Role::no_op};
  // Moves of vectors, and the ways to clear one.
  set(kEscaped + 0x10, kEscaped + 0x11, {kPlain | kSized | kRepeated, true});
  set_each({kEscaped + 0x28, kEscaped + 0x29, kEscaped + 0x57}, {kPlain | kSized, true});
  set_each({kEscaped + 0x6f, kEscaped + 0x7e, kEscaped + 0x7f}, {kSized | kRepeated, true});
  set_each({kEscaped + 0x6e, kEscaped + 0xd6, kEscaped + 0xef}, {kSized, true});
  return forms;
}();

// The decoder checks no bounds, so `code` must have kLongestInstruction readable bytes.
class CommonDecoder {
 public:
  CommonDecoder(const uint8_t* code, Instruction& out) : start_(code), next_(code), out_(out) {}

  bool decode() {
    if (*next_ == 0x66 || *next_ == 0xf3) prefix_ = *next_++ == 0x66 ? kSized : kRepeated;
    if ((*next_ & 0xf0) == 0x40) rex_ = *next_++;
    opcode_ = *next_++;
    if (opcode_ == 0x0f) opcode_ = kEscaped + *next_++;
    Form form = kForms[opcode_];
    if ((form.prefixes & prefix_) == 0) return false;
    out_.flow = form.flow;
    out_.role = form.role;
    if (form.has_modrm) {
      read_modrm();
      if (!refine(form)) return false;
    }
    read_immediate(form.immediate);
    out_.size = static_cast<uint8_t>(next_ - start_);
    if (out_.role == Role::adjust_stack && operation() == kSubtract) out_.immediate = -out_.immediate;
    if (out_.is_direct_branch()) {
      out_.target = out_.end() + out_.immediate;
      out_.short_form = form.immediate == Immediate::signed_byte;
      out_.condition = opcode_ & 0x0f;
    }
    return true;
  }

 private:
  static constexpr unsigned kSubtract = 5;

  bool is_wide() const { return (rex_ & 8) != 0; }
  bool names_register() const { return modrm_ >> 6 == 3; }
  unsigned operation() const { return modrm_ >> 3 & 7; }
  unsigned reg() const { return operation() | (rex_ & 4) << 1; }
  unsigned extended(unsigned base) const { return base | (rex_ & 1) << 3; }

  template <typename Number>
  int64_t read() {
    Number number;
    std::memcpy(&number, next_, sizeof number);
    next_ += sizeof number;
    return number;
  }

  void read_modrm() {
    out_.modrm_offset = static_cast<uint8_t>(next_ - start_);
    modrm_ = *next_++;
    if (names_register()) return;
    const unsigned mod = modrm_ >> 6;
    unsigned base = modrm_ & 7;
    const bool has_sib = base == kRspNumber;
    if (has_sib) {
      const unsigned sib = *next_++;
      base = sib & 7;
      out_.indexed = ((sib >> 3 & 7) | (rex_ & 2) << 2) != kRspNumber;
    }
    const bool has_no_base = mod == 0 && base == kRbpNumber;
    if (has_no_base)
      out_.base = has_sib ? Base::absolute : Base::rip;
    else if (extended(base) == kRspNumber)
      out_.base = Base::rsp;
    else
      out_.base = extended(base) == kRbpNumber ? Base::rbp : Base::other;
    if (mod == 0 && !has_no_base) return;
    out_.displacement_offset = static_cast<uint8_t>(next_ - start_);
    out_.displacement = mod == 1 ? read<int8_t>() : read<int32_t>();
  }

  // Handles the opcodes whose meaning depends on their ModRM byte. Returns false for an uncommon form.
  bool refine(Form& form) {
    switch (opcode_) {
      case 0x81:
      case 0x83:
        if (names_register() && extended(modrm_ & 7) == kRspNumber &&
            (operation() == 0 || operation() == kSubtract))
          out_.role = Role::adjust_stack;
        return true;
      case 0x89:
      case 0x8b:
        if (is_wide())
          describe_move(opcode_ == 0x8b, reg(), names_register() ? extended(modrm_ & 7) : kMemoryOperand,
                        out_);
        return true;
      case 0x8d: return !names_register();
      case 0xc6:
      case 0xc7: return operation() == 0;
      case 0xf6:
      case 0xf7:
        if (operation() == 0) form.immediate = opcode_ == 0xf6 ? Immediate::signed_byte : Immediate::word;
        return operation() != 1;
      case 0xff:
        if (operation() == 2) out_.flow = Flow::indirect_call;
        if (operation() == 4) out_.flow = Flow::indirect_jump;
        return operation() <= 2 || operation() == 4;
      default: return true;
    }
  }

  void read_immediate(Immediate kind) {
    switch (kind) {
      case Immediate::none: return;
      case Immediate::signed_byte: out_.immediate = read<int8_t>(); return;
      case Immediate::unsigned_byte: out_.immediate = read<uint8_t>(); return;
      case Immediate::word:
      case Immediate::full_word:
        if (kind == Immediate::full_word && is_wide()) {
          out_.immediate = read<int64_t>();
        } else {
          out_.immediate = prefix_ == kSized && !is_wide() ? read<int16_t>() : read<int32_t>();
        }
    }
  }

  const uint8_t* start_;
  const uint8_t* next_;
  Instruction& out_;
  uint8_t prefix_ = kPlain;
  unsigned rex_ = 0;
  unsigned opcode_ = 0;
  unsigned modrm_ = 0;
};

}  // namespace

void describe_move(bool loads, unsigned reg, unsigned rm, Instruction& out) {
  const auto [to, from] = loads ? std::pair{reg, rm} : std::pair{rm, reg};
  out.moved_register = static_cast<uint8_t>(to == kRspNumber ? from : to);
  if (from == kRspNumber && to != kMemoryOperand) {
    out.role = to == kRbpNumber ? Role::set_frame : Role::save_stack;
  } else if (to == kRspNumber && from != kRbpNumber) {
    out.role = Role::load_stack;
  }
}

bool decode_common_instruction(Bytes code, uint64_t address, Instruction& out) {
  std::array<uint8_t, kLongestInstruction> padded;
  const uint8_t* bytes = code.data();
  if (code.size() < padded.size()) {
    padded.fill(0);
    std::ranges::copy(code, padded.begin());
    bytes = padded.data();
  }
  out.address = address;
  return CommonDecoder{bytes, out}.decode() && out.size <= code.size();
}

}  // namespace sonde
