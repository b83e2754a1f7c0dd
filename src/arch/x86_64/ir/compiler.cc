// Each instruction of a handler becomes a few of the machine's, which work in rax and rcx, or a call of a
// routine.
#include "ir/native/compiler.h"

#include <array>
#include <map>

#include "arch/x86_64/ir/instruction_writer.h"
#include "port/agent.h"

namespace sonde::ir {
namespace {

constexpr std::array kArgumentRegisters = {kRdi, kRsi, kRdx, kRcx, ZYDIS_REGISTER_R8};

// The handler's two arguments stay in these registers. A routine overwrites them, so the stack has copies.
constexpr ZydisRegister kContext = ZYDIS_REGISTER_R10;
constexpr ZydisRegister kFrame = ZYDIS_REGISTER_R11;
constexpr Memory kSavedContext{kRsp, 0};
constexpr Memory kSavedFrame{kRsp, 8};
constexpr uint8_t kStackSize = 24;

constexpr Memory kEvent{kContext, offsetof(NativeContext, event)};
constexpr Memory kEventWords{kContext, offsetof(NativeContext, event_words)};

constexpr int64_t kMostWordsInLine = 4;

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

class HandlerWriter final : InstructionWriter {
 public:
  HandlerWriter(const Program& program, std::span<const TableLayout> tables)
      : InstructionWriter(program), tables_(tables) {}

  NativeCode write() {
    NativeCode made;
    put_constants();
    made.entry = out_.size();
    out_.put(ZYDIS_MNEMONIC_SUB, {kRsp, int64_t{kStackSize}});
    made.stack.push_back({out_.size(), kStackSize});
    put_prologue();
    put_instructions();
    out_.put(ZYDIS_MNEMONIC_ADD, {kRsp, int64_t{kStackSize}});
    made.stack.push_back({out_.size(), 0});
    out_.put(ZYDIS_MNEMONIC_RET);
    made.bytes = out_.finish();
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

  void put_prologue() {
    out_.put(ZYDIS_MNEMONIC_MOV, {kContext, kRdi});
    out_.put(ZYDIS_MNEMONIC_MOV, {kFrame, kRsi});
    out_.put(ZYDIS_MNEMONIC_MOV, {kSavedContext, kRdi});
    out_.put(ZYDIS_MNEMONIC_MOV, {kSavedFrame, kRsi});
    if (program_.event_limit != 0) out_.put(ZYDIS_MNEMONIC_MOV, {kEventWords, 0});
    for (const uint32_t index : read_unset_)
      put_empty(index, std::max(program_.frame[index].capacity / kWord, int64_t{1}));
  }

  Memory variable(int64_t index) override { return {kFrame, index * kWord}; }
  const TableLayout& table_of(const Operand& number) const {
    return tables_[static_cast<size_t>(number.value)];
  }
  Memory layout_of(const Operand& number) const { return own_bytes(layouts_.at(number.value)); }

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
    forget_rax();
  }

  void go_to_target_if_zero(ZydisRegister outcome, const Instruction& one) {
    out_.put(ZYDIS_MNEMONIC_TEST, {outcome, outcome});
    out_.jump(ZYDIS_MNEMONIC_JZ, label_at(one.target));
  }

  void put(const Instruction& one) override {
    if (one.op <= Op::shift_right_signed) return put_arithmetic(one);
    if (one.op <= Op::end_loop) return put_control(one);
    if (one.op <= Op::page_in) return put_fetch(one);
    if (one.op <= Op::text_name) return put_on_texts(one);
    if (one.op <= Op::erase_rows) return put_on_table(one);
    if (one.op <= Op::store_text) return put_on_row(one);
    put_on_event(one);
  }

  void put_fetch(const Instruction& one) {
    if (one.op == Op::page_in) return;
    if (one.op == Op::table_word) return put_table_word(one, static_cast<size_t>(one.a.value * kWord));
    if (one.op == Op::input) put_input(static_cast<Input>(one.detail), one.a);
    if (one.op == Op::read) call(offsetof(Routines, read), {kContext, one.a, int64_t{one.detail}});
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
    } else if (input == Input::time) {
      call(offsetof(Routines, time), {kContext});
    } else if (input == Input::site) {
      out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kContext, offsetof(NativeContext, site)}});
    } else if (const std::optional<int> word =
                   is_register ? agent::Registers::word_of(number) : std::nullopt) {
      load_through(offsetof(NativeContext, registers), *word);
    } else if (is_register && port::is_vector_register(static_cast<uint64_t>(number))) {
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
    const auto text = [&] { return variable(one.a.value); };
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
      case Op::text_append: return call(offsetof(Routines, append_text), {to, words, text()});
      case Op::text_slice: return call(offsetof(Routines, slice_text), {to, words, text(), one.b, one.c});
      case Op::text_length: call(offsetof(Routines, text_length), {text(), one.a.capacity / kWord}); break;
      case Op::text_byte:
        load_index(one.b, one.a.capacity - 1);
        out_.put(ZYDIS_MNEMONIC_MOVZX, {kRax, Memory{kFrame, text().offset, kRax, 1, 1}});
        break;
      case Op::text_compare: call(offsetof(Routines, compare_texts), {text(), variable(one.b.value)}); break;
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
    switch (one.op) {
      case Op::erase: return call(offsetof(Routines, erase), {kContext, layout, variable(one.b.value)});
      case Op::erase_rows: return call(offsetof(Routines, erase_rows), {kContext, layout});
      case Op::copy_rows:
        frame_words_ = std::max(frame_words_, static_cast<uint32_t>(program_.frame.size()) + table.key_words);
        return call(offsetof(Routines, copy_rows),
                    {kContext, layout, layout_of(one.b), variable(std::ssize(program_.frame))});
      case Op::find_hashed:
        call(table.keeps_rows != 0 ? offsetof(Routines, find_kept) : offsetof(Routines, find_hashed),
             {kContext, layout, one.b});
        break;
      case Op::insert: call(offsetof(Routines, insert), {kContext, layout, variable(one.b.value)}); break;
      default:
        if (const std::optional<int64_t> index = constant_of({one.b.value, 0, true});
            index && table.is_hash == 0 && table.stripe_mask == 0 &&
            holds(Condition::below, *index, table.capacity))
          return set_to_constant(one.to, table.rows + *index * table.row_size);
        call(offsetof(Routines, find), {kContext, layout, variable(one.b.value)});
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
    if (one.op == Op::put_stack) put_word_at(one.to, 0);
    const Encoder::Label full = out_.label();
    out_.put(ZYDIS_MNEMONIC_MOV, {kRcx, kEventWords});
    out_.put(ZYDIS_MNEMONIC_CMP, {kRcx, int64_t{program_.event_limit}});
    out_.jump(ZYDIS_MNEMONIC_JNB, full);
    put_piece(one);
    place(full);
  }

  // rcx has the event's size so far.
  void put_piece(const Instruction& one) {
    const auto text = [&] { return variable(one.a.value); };
    switch (one.op) {
      case Op::put_text:
        return call(offsetof(Routines, put_words), {kContext, text(), one.a.capacity / kWord});
      case Op::put_short_text:
        return call(offsetof(Routines, put_short_text), {kContext, text(), one.a.capacity / kWord});
      case Op::put_bytes:
        call(offsetof(Routines, put_bytes), {kContext, one.a, one.b, one.c});
        return go_to_target_if_zero(kRax, one);
      case Op::put_string:
        call(offsetof(Routines, put_string), {kContext, one.a, one.c});
        return go_to_target_if_zero(kRax, one);
      case Op::put_stack: return call(offsetof(Routines, put_stack), {kContext, one.c});
      default:
        load(kRax, one.a);
        out_.put(ZYDIS_MNEMONIC_MOV, {kRdx, kEvent});
        out_.put(ZYDIS_MNEMONIC_MOV, {Memory{kRdx, 0, kRcx, kWord}, kRax});
        out_.put(ZYDIS_MNEMONIC_ADD, {kRcx, 1});
        out_.put(ZYDIS_MNEMONIC_MOV, {kEventWords, kRcx});
    }
  }

  std::span<const TableLayout> tables_;
  uint32_t frame_words_ = static_cast<uint32_t>(program_.frame.size());
  uint32_t empty_text_ = 0;
  std::map<int64_t, uint32_t> layouts_;  // By table.
};

}  // namespace

NativeCode compile_to_machine_code(const Program& program, std::span<const TableLayout> tables) {
  return HandlerWriter{program, tables}.write();
}

}  // namespace sonde::ir
