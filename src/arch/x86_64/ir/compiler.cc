// Each instruction of a handler becomes a few of the machine's, which work in rax and rcx, or a call of a
// routine.
#include "ir/native/compiler.h"

#include <array>
#include <map>

#include "arch/x86_64/ir/encoder.h"
#include "base/result.h"
#include "ir/liveness.h"
#include "port/agent.h"

namespace sonde::ir {
namespace {

constexpr ZydisRegister kRax = ZYDIS_REGISTER_RAX;
constexpr ZydisRegister kRcx = ZYDIS_REGISTER_RCX;
constexpr ZydisRegister kRdx = ZYDIS_REGISTER_RDX;
constexpr ZydisRegister kRsi = ZYDIS_REGISTER_RSI;
constexpr ZydisRegister kRdi = ZYDIS_REGISTER_RDI;
constexpr ZydisRegister kRsp = ZYDIS_REGISTER_RSP;
constexpr std::array kArgumentRegisters = {kRdi, kRsi, kRdx, kRcx, ZYDIS_REGISTER_R8};

// The handler's two arguments stay in these registers. A routine overwrites them, so the stack has copies.
constexpr ZydisRegister kContext = ZYDIS_REGISTER_R10;
constexpr ZydisRegister kFrame = ZYDIS_REGISTER_R11;
constexpr Memory kSavedContext{kRsp, 0};
constexpr Memory kSavedFrame{kRsp, 8};
constexpr uint8_t kStackSize = 24;

constexpr Memory kEvent{kContext, offsetof(NativeContext, event)};
constexpr Memory kEventWords{kContext, offsetof(NativeContext, event_words)};

constexpr int64_t kWord = sizeof(int64_t);
constexpr int64_t kMostWordsInLine = 4;

// In the order of ir::Condition.
constexpr std::array kJumps = {ZYDIS_MNEMONIC_JZ,   ZYDIS_MNEMONIC_JNZ, ZYDIS_MNEMONIC_JL, ZYDIS_MNEMONIC_JNL,
                               ZYDIS_MNEMONIC_JNLE, ZYDIS_MNEMONIC_JLE, ZYDIS_MNEMONIC_JB, ZYDIS_MNEMONIC_JNB,
                               ZYDIS_MNEMONIC_JNBE, ZYDIS_MNEMONIC_JBE};

bool fits_32_bits(int64_t value) { return value == static_cast<int32_t>(value); }

Memory variable(int64_t index) { return {kFrame, index * kWord}; }

// An argument of a routine: a value, the address of some memory, or the contents of a register.
struct Passed {
  Passed(Operand given) : value(given) {}
  Passed(int64_t constant) : value{constant} {}
  Passed(Memory given) : address(given) {}
  Passed(ZydisRegister given) : from(given) {}

  Operand value;
  std::optional<Memory> address;
  ZydisRegister from = ZYDIS_REGISTER_NONE;
};

class MachineCodeWriter {
 public:
  MachineCodeWriter(const Program& program, std::span<const TableLayout> tables)
      : program_(program), code_(program.instructions), tables_(tables) {}

  NativeCode write() {
    NativeCode made;
    put_constants();
    made.entry = out_.size();
    out_.put(ZYDIS_MNEMONIC_SUB, {kRsp, int64_t{kStackSize}});
    made.stack_taken_from = out_.size();
    put_prologue();
    for (const Instruction& one : code_) {
      if (may_go_to_target(one.op)) labels_.try_emplace(one.target, out_.label());
      if (one.op == Op::end_loop) labels_.try_emplace(one.target + 1, out_.label());
    }
    for (uint32_t at = 0; at <= code_.size(); ++at) {
      if (const auto label = labels_.find(at); label != labels_.end()) place(label->second);
      if (at < code_.size() && !(code_[at].op == Op::jump && code_[at].target == at + 1)) put(code_[at]);
    }
    out_.put(ZYDIS_MNEMONIC_ADD, {kRsp, int64_t{kStackSize}});
    made.stack_taken_to = out_.size();
    out_.put(ZYDIS_MNEMONIC_RET);
    made.bytes = out_.finish();
    made.stack_size = kStackSize;
    made.frame_words = frame_words_;
    return made;
  }

 private:
  void put_constants() {
    const int64_t empty_text = 0;
    out_.put_data(program_.constants.data(), program_.constants.size() * kWord);
    empty_text_ = out_.put_data(&empty_text, sizeof empty_text);
    const auto add_layout = [&](const Operand& table) {
      if (layouts_.contains(table.value)) return;
      layouts_[table.value] = out_.put_data(&table_of(table), sizeof(TableLayout));
    };
    for (const Instruction& one : code_) {
      if (one.op >= Op::find && one.op <= Op::erase_rows) add_layout(one.a);
      if (one.op == Op::copy_rows) add_layout(one.b);
    }
    out_.align(16);
  }

  // Only the variables that may be read before they are set need clearing. Those that are set just once, to a
  // constant, are noted as that.
  void put_prologue() {
    out_.put(ZYDIS_MNEMONIC_MOV, {kContext, kRdi});
    out_.put(ZYDIS_MNEMONIC_MOV, {kFrame, kRsi});
    out_.put(ZYDIS_MNEMONIC_MOV, {kSavedContext, kRdi});
    out_.put(ZYDIS_MNEMONIC_MOV, {kSavedFrame, kRsi});
    if (program_.event_limit != 0) out_.put(ZYDIS_MNEMONIC_MOV, {kEventWords, 0});
    const Liveness liveness{program_};
    for (const uint32_t index : liveness.live_at(0)) {
      ++assignments_[index];
      put_empty(index, std::max(program_.frame[index].capacity / kWord, int64_t{1}));
    }
    for (const Instruction& one : code_) {
      if (sets_variable(one.op)) assignments_[one.to] += one.op == Op::loop ? 2 : 1;
    }
  }

  const TableLayout& table_of(const Operand& number) const {
    return tables_[static_cast<size_t>(number.value)];
  }
  Memory layout_of(const Operand& number) const { return own_bytes(layouts_.at(number.value)); }

  void place(Encoder::Label label) {
    out_.place(label);
    in_rax_.reset();
  }

  std::optional<int64_t> constant_of(const Operand& operand) const {
    if (!operand.is_variable) return operand.value;
    const auto known = constants_.find(operand.value);
    return known != constants_.end() ? std::optional{known->second} : std::nullopt;
  }

  void load(ZydisRegister to, const Operand& operand) {
    if (const std::optional<int64_t> constant = constant_of(operand)) {
      out_.put(ZYDIS_MNEMONIC_MOV, {to, *constant});
    } else if (in_rax_ != operand.value) {
      out_.put(ZYDIS_MNEMONIC_MOV, {to, variable(operand.value)});
    } else if (to != kRax) {
      out_.put(ZYDIS_MNEMONIC_MOV, {to, kRax});
    }
    if (to == kRax) in_rax_.reset();
  }

  // Loads the left operand into rax, and returns where the right one is.
  Argument load_both(const Operand& left, const Operand& right) {
    const std::optional<int64_t> constant = constant_of(right);
    const bool is_immediate = constant && fits_32_bits(*constant);
    if (!is_immediate) load(kRcx, right);
    load(kRax, left);
    return is_immediate ? Argument{*constant} : Argument{kRcx};
  }

  // Loads the unsigned lesser of the index and `last` into rax.
  void load_index(const Operand& index, int64_t last) {
    load(kRax, index);
    out_.put(ZYDIS_MNEMONIC_MOV, {kRcx, last});
    out_.put(ZYDIS_MNEMONIC_CMP, {kRax, kRcx});
    out_.put(ZYDIS_MNEMONIC_CMOVNBE, {kRax, kRcx});
  }

  void set_from_rax(uint32_t index) {
    out_.put(ZYDIS_MNEMONIC_MOV, {variable(index), kRax});
    in_rax_ = index;
  }

  void set_to_constant(uint32_t index, int64_t value) {
    if (assignments_[index] == 1) constants_[index] = value;
    put_word_at(index, value);
  }

  void put_word_at(int64_t index, int64_t value) {
    if (in_rax_ == index) in_rax_.reset();
    if (!fits_32_bits(value)) out_.put(ZYDIS_MNEMONIC_MOV, {kRcx, value});
    out_.put(ZYDIS_MNEMONIC_MOV, {variable(index), fits_32_bits(value) ? Argument{value} : Argument{kRcx}});
  }

  // `routine` is its offset in ir::Routines. rax is the only register that an argument may be computed in.
  void call(size_t routine, std::initializer_list<Passed> arguments) {
    for (const ZydisRegister* to = kArgumentRegisters.data(); const Passed& argument : arguments) {
      if (argument.address) {
        out_.put(ZYDIS_MNEMONIC_LEA, {*to, *argument.address});
      } else if (argument.from != ZYDIS_REGISTER_NONE) {
        out_.put(ZYDIS_MNEMONIC_MOV, {*to, argument.from});
      } else {
        load(*to, argument.value);
      }
      ++to;
    }
    out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kContext, offsetof(NativeContext, routines)}});
    out_.put(ZYDIS_MNEMONIC_CALL, {Memory{kRax, static_cast<int64_t>(routine)}});
    out_.put(ZYDIS_MNEMONIC_MOV, {kContext, kSavedContext});
    out_.put(ZYDIS_MNEMONIC_MOV, {kFrame, kSavedFrame});
    in_rax_.reset();
  }

  void go_to_target_if_zero(ZydisRegister outcome, const Instruction& one) {
    out_.put(ZYDIS_MNEMONIC_TEST, {outcome, outcome});
    out_.jump(ZYDIS_MNEMONIC_JZ, labels_.at(one.target));
  }

  void put(const Instruction& one) {
    if (one.op <= Op::shift_right_signed) return put_arithmetic(one);
    if (one.op <= Op::end_loop) return put_control(one);
    if (one.op <= Op::page_in) return put_fetch(one);
    if (one.op <= Op::text_name) return put_on_texts(one);
    if (one.op <= Op::erase_rows) return put_on_table(one);
    if (one.op <= Op::store_text) return put_on_row(one);
    put_on_event(one);
  }

  void put_arithmetic(const Instruction& one) {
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

  void put_binary(ZydisMnemonic mnemonic, const Instruction& one) {
    const Argument right = load_both(one.a, one.b);
    out_.put(mnemonic, {kRax, right});
  }

  void put_shift(ZydisMnemonic mnemonic, const Instruction& one) {
    const std::optional<int64_t> count = constant_of(one.b);
    if (!count) load(kRcx, one.b);
    load(kRax, one.a);
    out_.put(mnemonic, {kRax, count ? Argument{*count & 63} : Argument{ZYDIS_REGISTER_CL}});
  }

  // The processor traps at a divisor of zero, and at the least number divided by -1.
  void put_division(const Instruction& one) {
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

  void put_branch(const Operand& a, Condition condition, const Operand& b, Encoder::Label label) {
    const Argument right = load_both(a, b);
    out_.put(ZYDIS_MNEMONIC_CMP, {kRax, right});
    out_.jump(kJumps.at(static_cast<size_t>(condition)), label);
  }

  void put_control(const Instruction& one) {
    if (one.op == Op::jump) return out_.jump(ZYDIS_MNEMONIC_JMP, labels_.at(one.target));
    if (one.op == Op::branch)
      return put_branch(one.a, static_cast<Condition>(one.detail), one.b, labels_.at(one.target));
    if (one.op == Op::loop) {
      put_word_at(one.to, 0);
      return put_branch(one.a, Condition::at_most, {0}, labels_.at(one.target));
    }
    const Operand round{one.to, 0, true};
    load(kRax, round);
    out_.put(ZYDIS_MNEMONIC_ADD, {kRax, 1});
    set_from_rax(one.to);
    put_branch(round, Condition::less, code_[one.target].a, labels_.at(one.target + 1));
  }

  void put_fetch(const Instruction& one) {
    if (one.op == Op::page_in) return;
    if (one.op == Op::input) put_input(static_cast<Input>(one.detail), one.a);
    if (one.op == Op::read) call(offsetof(Routines, read), {kContext, one.a, int64_t{one.detail}});
    if (one.op == Op::table_word) {
      load_index(one.b, one.c.value - 1);
      out_.put(ZYDIS_MNEMONIC_LEA, {kRcx, own_bytes(static_cast<size_t>(one.a.value * kWord))});
      out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kRcx, 0, kRax, kWord}});
    }
    set_from_rax(one.to);
    if (one.op == Op::read) go_to_target_if_zero(kRdx, one);
  }

  void put_input(Input input, const Operand& which) {
    const auto load_through = [&](size_t pointer, int64_t word) {
      out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kContext, static_cast<int64_t>(pointer)}});
      out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kRax, word * kWord}});
    };
    const int64_t number = input == Input::result ? port::kResultRegister : which.value;
    const bool is_register = input == Input::machine_register || input == Input::result;
    const int64_t vector = number - port::kFirstVectorRegister;
    if (input == Input::word) {
      load_through(offsetof(NativeContext, words), number);
    } else if (input == Input::site) {
      out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kContext, offsetof(NativeContext, site)}});
    } else if (const std::optional<int> word =
                   is_register ? agent::Registers::word_of(number) : std::nullopt) {
      load_through(offsetof(NativeContext, registers), *word);
    } else if (is_register && vector >= 0 && vector < 16) {
      // Nothing in the agent changes a vector register.
      out_.put(ZYDIS_MNEMONIC_MOVQ, {kRax, static_cast<ZydisRegister>(ZYDIS_REGISTER_XMM0 + vector)});
    } else {
      call(offsetof(Routines, input), {kContext, static_cast<int64_t>(input), which});
    }
  }

  void put_empty(int64_t first, int64_t words) {
    if (words > kMostWordsInLine)
      return call(offsetof(Routines, copy_text), {variable(first), words, own_bytes(empty_text_)});
    for (int64_t word = 0; word < words; ++word) put_word_at(first + word, 0);
  }

  void put_text_constant(const Instruction& one, int64_t words) {
    const auto first = static_cast<size_t>(one.a.value);
    if (one.b.value == 0) return put_empty(one.to, words);
    if (words > kMostWordsInLine)
      return call(offsetof(Routines, copy_text), {variable(one.to), words, own_bytes(first * kWord)});
    for (int64_t word = 0; word < words; ++word)
      put_word_at(one.to + word, program_.constants[first + static_cast<size_t>(word)]);
  }

  void put_text_move(const Instruction& one, int64_t words) {
    const int64_t given = one.a.capacity / kWord;
    if (words > kMostWordsInLine || given > words)
      return call(offsetof(Routines, copy_text), {variable(one.to), words, variable(one.a.value)});
    for (int64_t word = 0; word < given; ++word) {
      out_.put(ZYDIS_MNEMONIC_MOV, {kRcx, variable(one.a.value + word)});
      out_.put(ZYDIS_MNEMONIC_MOV, {variable(one.to + word), kRcx});
    }
    put_empty(one.to + given, words - given);
  }

  void put_on_texts(const Instruction& one) {
    const Memory to = variable(one.to);
    const Memory text = variable(one.a.value);
    const int64_t words = one.capacity / kWord;
    switch (one.op) {
      case Op::text_constant: return put_text_constant(one, words);
      case Op::text_pick:
        load_index(one.b, one.c.value - 1);
        out_.put(ZYDIS_MNEMONIC_IMUL, {kRax, kRax, int64_t{one.capacity}});
        out_.put(ZYDIS_MNEMONIC_LEA, {kRcx, own_bytes(static_cast<size_t>(one.a.value * kWord))});
        out_.put(ZYDIS_MNEMONIC_ADD, {kRax, kRcx});
        return call(offsetof(Routines, copy_text), {to, words, kRax});
      case Op::text_move: return put_text_move(one, words);
      case Op::text_append: return call(offsetof(Routines, append_text), {to, words, text});
      case Op::text_slice: return call(offsetof(Routines, slice_text), {to, words, text, one.b, one.c});
      case Op::text_length: call(offsetof(Routines, text_length), {text, one.a.capacity / kWord}); break;
      case Op::text_byte:
        load_index(one.b, one.a.capacity - 1);
        out_.put(ZYDIS_MNEMONIC_MOVZX, {kRax, Memory{kFrame, text.offset, kRax, 1, 1}});
        break;
      case Op::text_compare: call(offsetof(Routines, compare_texts), {text, variable(one.b.value)}); break;
      case Op::text_read:
        call(offsetof(Routines, read_text), {kContext, to, words, one.a});
        return go_to_target_if_zero(kRax, one);
      case Op::text_read_all:
        call(offsetof(Routines, read_all), {kContext, to, words, one.a, one.b});
        return go_to_target_if_zero(kRax, one);
      default: return call(offsetof(Routines, read_name), {kContext, to, words});
    }
    set_from_rax(one.to);
  }

  void put_on_table(const Instruction& one) {
    const TableLayout& table = table_of(one.a);
    const Memory layout = layout_of(one.a);
    const Memory key = variable(one.b.value);
    switch (one.op) {
      case Op::erase: return call(offsetof(Routines, erase), {kContext, layout, key});
      case Op::erase_rows: return call(offsetof(Routines, erase_rows), {kContext, layout});
      case Op::copy_rows:
        frame_words_ = std::max(frame_words_, static_cast<uint32_t>(program_.frame.size()) + table.key_words);
        return call(offsetof(Routines, copy_rows),
                    {kContext, layout, layout_of(one.b), variable(std::ssize(program_.frame))});
      case Op::find_hashed: call(offsetof(Routines, find_hashed), {kContext, layout, one.b}); break;
      case Op::insert: call(offsetof(Routines, insert), {kContext, layout, key}); break;
      default:
        if (const std::optional<int64_t> index = constant_of({one.b.value, 0, true});
            index && table.is_hash == 0 && table.stripe_mask == 0 &&
            holds(Condition::below, *index, table.capacity))
          return set_to_constant(one.to, table.rows + *index * table.row_size);
        call(offsetof(Routines, find), {kContext, layout, key});
    }
    set_from_rax(one.to);
    go_to_target_if_zero(kRax, one);
  }

  // Loads the offset of the instruction's cell into rax.
  void load_cell(const Instruction& one) {
    const int64_t last = one.target - 1;
    if (const std::optional<int64_t> word = constant_of(one.b)) {
      load(kRax, one.a);
      const auto offset = static_cast<int64_t>(std::min<uint64_t>(*word, last) * sizeof(Cell));
      if (offset != 0) out_.put(ZYDIS_MNEMONIC_ADD, {kRax, offset});
      return;
    }
    load_index(one.b, last);
    out_.put(ZYDIS_MNEMONIC_IMUL, {kRax, kRax, int64_t{sizeof(Cell)}});
    out_.put(ZYDIS_MNEMONIC_ADD, {kRax, variable(one.a.value)});
  }

  void put_on_row(const Instruction& one) {
    load_cell(one);
    switch (one.op) {
      case Op::load: call(offsetof(Routines, load), {kContext, kRax}); break;
      case Op::store: return call(offsetof(Routines, store), {kContext, kRax, one.c});
      case Op::increase: return call(offsetof(Routines, fetch_add), {kContext, kRax, one.c});
      case Op::fetch_add: call(offsetof(Routines, fetch_add), {kContext, kRax, one.c}); break;
      case Op::raise: return call(offsetof(Routines, raise), {kContext, kRax, one.c});
      case Op::load_text:
        return call(offsetof(Routines, load_text), {kContext, kRax, variable(one.to), one.capacity / kWord});
      default:
        return call(offsetof(Routines, store_text),
                    {kContext, kRax, variable(one.c.value), one.c.capacity / kWord});
    }
    set_from_rax(one.to);
  }

  void put_on_event(const Instruction& one) {
    if (one.op == Op::discard_event) return out_.put(ZYDIS_MNEMONIC_MOV, {kEventWords, 0});
    if (one.op == Op::emit) {
      call(offsetof(Routines, emit), {kContext, variable(one.b.value), one.c});
      return go_to_target_if_zero(kRax, one);
    }
    if (one.op == Op::send) {
      out_.put(ZYDIS_MNEMONIC_MOV, {kRsi, kEvent});
      out_.put(ZYDIS_MNEMONIC_MOV, {kRax, kEventWords});
      out_.put(ZYDIS_MNEMONIC_MOV, {kEventWords, 0});
      call(offsetof(Routines, emit), {kContext, kRsi, kRax});
      return go_to_target_if_zero(kRax, one);
    }
    // A hook has no kernel stack, so that is an empty one.
    if (one.op == Op::put_kernel_stack) put_word_at(one.to, 0);
    const Encoder::Label full = out_.label();
    out_.put(ZYDIS_MNEMONIC_MOV, {kRcx, kEventWords});
    out_.put(ZYDIS_MNEMONIC_CMP, {kRcx, int64_t{program_.event_limit}});
    out_.jump(ZYDIS_MNEMONIC_JNB, full);
    put_piece(one);
    place(full);
  }

  // rcx has the event's size so far.
  void put_piece(const Instruction& one) {
    const Memory text = variable(one.a.value);
    switch (one.op) {
      case Op::put_text: return call(offsetof(Routines, put_words), {kContext, text, one.a.capacity / kWord});
      case Op::put_short_text:
        return call(offsetof(Routines, put_short_text), {kContext, text, one.a.capacity / kWord});
      case Op::put_bytes:
        call(offsetof(Routines, put_bytes), {kContext, one.a, one.b, one.c});
        return go_to_target_if_zero(kRax, one);
      case Op::put_string:
        call(offsetof(Routines, put_string), {kContext, one.a, one.c});
        return go_to_target_if_zero(kRax, one);
      default:
        load(kRax, one.a);
        out_.put(ZYDIS_MNEMONIC_MOV, {kRdx, kEvent});
        out_.put(ZYDIS_MNEMONIC_MOV, {Memory{kRdx, 0, kRcx, kWord}, kRax});
        out_.put(ZYDIS_MNEMONIC_ADD, {kRcx, 1});
        out_.put(ZYDIS_MNEMONIC_MOV, {kEventWords, kRcx});
    }
  }

  const Program& program_;
  const std::vector<Instruction>& code_;
  std::span<const TableLayout> tables_;
  Encoder out_;
  uint32_t frame_words_ = static_cast<uint32_t>(program_.frame.size());
  uint32_t empty_text_ = 0;
  std::map<int64_t, uint32_t> layouts_;        // By table.
  std::map<uint32_t, Encoder::Label> labels_;  // By instruction.
  std::map<uint32_t, int> assignments_;        // By variable.
  std::map<int64_t, int64_t> constants_;       // By variable.
  std::optional<int64_t> in_rax_;              // The variable whose value rax still has.
};

}  // namespace

NativeCode compile_to_machine_code(const Program& program, std::span<const TableLayout> tables) {
  return MachineCodeWriter{program, tables}.write();
}

}  // namespace sonde::ir
