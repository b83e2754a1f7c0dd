// Writes a handler's shortcut.
#include <array>

#include "arch/x86_64/ir/instruction_writer.h"
#include "port/agent.h"

namespace sonde::ir {
namespace {

constexpr ZydisRegister kRbx = ZYDIS_REGISTER_RBX;

// The shortcut's part of the stack has these words, then its variables, and at the top what the stub has put
// there.
enum Slot : int64_t { kSavedRbx, kSavedRcx, kSavedRdx, kSavedRsi, kState, kAddress, kFirstVariable };
constexpr int64_t kShortcutStackSize = 248;
constexpr int64_t kEntryStack = kShortcutStackSize + kWord;  // Where the stack pointer was in the stub.
constexpr int64_t kSlots = (kEntryStack - agent::kSavedRaxDepth) / kWord;

constexpr Memory slot(int64_t number) { return {kRsp, number * kWord}; }
constexpr Memory member(size_t offset) { return {kRcx, static_cast<int64_t>(offset)}; }

// By DWARF's numbers.
constexpr std::array kGeneralRegisters = {kRax,
                                          kRdx,
                                          kRcx,
                                          kRbx,
                                          kRsi,
                                          kRdi,
                                          ZYDIS_REGISTER_RBP,
                                          kRsp,
                                          ZYDIS_REGISTER_R8,
                                          ZYDIS_REGISTER_R9,
                                          ZYDIS_REGISTER_R10,
                                          ZYDIS_REGISTER_R11,
                                          ZYDIS_REGISTER_R12,
                                          ZYDIS_REGISTER_R13,
                                          ZYDIS_REGISTER_R14,
                                          ZYDIS_REGISTER_R15};

class ShortcutWriter final : InstructionWriter {
 public:
  ShortcutWriter(const Program& program, const ShortcutRules& rules, std::span<const TableLayout> tables)
      : InstructionWriter(program), rules_(rules), tables_(tables) {}

  std::optional<NativeCode> write() {
    for (const Instruction& one : code_) {
      if (one.op == Op::table_word)
        tables_of_words_[&one] = out_.put_data(&program_.constants[static_cast<size_t>(one.a.value)],
                                               static_cast<size_t>(one.c.value * kWord));
    }
    out_.align(kCacheLineSize);
    made_.entry = out_.size();
    out_.put(ZYDIS_MNEMONIC_SUB, {kRsp, kShortcutStackSize});
    note_stack(kShortcutStackSize);
    out_.put(ZYDIS_MNEMONIC_MOV, {slot(kSavedRcx), kRcx});
    out_.put(ZYDIS_MNEMONIC_MOV, {slot(kSavedRdx), kRdx});
    out_.put(ZYDIS_MNEMONIC_MOV, {slot(kState), kRax});
    for (const uint32_t index : read_unset_) {
      if (program_.frame[index].kind == Kind::integer) put_word_at(index, 0);
    }
    put_instructions();
    put_outcomes();
    if (kFirstVariable + std::ssize(slots_) > kSlots) return std::nullopt;
    made_.bytes = out_.finish();
    return std::move(made_);
  }

 private:
  // What a variable that holds a row says about it.
  struct KnownRow {
    uint32_t table;
    std::optional<Operand> hash;  // Set if the row has been found by that.
  };

  Memory variable(int64_t index) override {
    return slot(slots_.try_emplace(index, kFirstVariable + std::ssize(slots_)).first->second);
  }

  void note_stack(int64_t size, bool has_saved_base = false) {
    made_.stack.push_back({out_.size(), static_cast<uint8_t>(size), has_saved_base});
  }

  void put_return() {
    out_.put(ZYDIS_MNEMONIC_MOV, {kRcx, slot(kSavedRcx)});
    out_.put(ZYDIS_MNEMONIC_MOV, {kRdx, slot(kSavedRdx)});
    out_.put(ZYDIS_MNEMONIC_ADD, {kRsp, kShortcutStackSize});
    note_stack(0);
    out_.put(ZYDIS_MNEMONIC_RET);
    note_stack(kShortcutStackSize);
  }

  void put_return(ShortcutOutcome outcome) {
    out_.put(ZYDIS_MNEMONIC_MOV, {ZYDIS_REGISTER_EAX, static_cast<int64_t>(outcome)});
    put_return();
  }

  void put_outcomes() {
    static_assert(ShortcutOutcome::passes_filter == ShortcutOutcome{1} &&
                  ShortcutOutcome::done == ShortcutOutcome{0});
    if (rules_.is_filter) {
      load_index({0, 0, true}, 1);
      put_return();
    } else {
      put_return(ShortcutOutcome::done);
    }
    place(unknown_page_);
    out_.put(ZYDIS_MNEMONIC_MOV, {member(offsetof(ShortcutState, page_being_read)), 0});
    place(give_up_);
    put_return(ShortcutOutcome::gave_up);
  }

  void give_up_if(ZydisMnemonic jump) { out_.jump(jump, give_up_); }

  // Loads a member of the state, which rcx is left pointing at, and gives up if it is zero.
  void load_member(ZydisRegister to, size_t offset) {
    out_.put(ZYDIS_MNEMONIC_MOV, {kRcx, slot(kState)});
    out_.put(ZYDIS_MNEMONIC_MOV, {to, member(offset)});
    out_.put(ZYDIS_MNEMONIC_TEST, {to, to});
    give_up_if(ZYDIS_MNEMONIC_JZ);
  }

  void put(const Instruction& one) override {
    if (one.op <= Op::shift_right_signed) return put_arithmetic(one);
    if (one.op == Op::jump || one.op == Op::branch) return put_control(one);
    if (one.op == Op::table_word) return put_table_word(one, tables_of_words_.at(&one));
    if (!try_to_put(one)) jump_away(give_up_);
  }

  bool try_to_put(const Instruction& one) {
    switch (one.op) {
      case Op::input: return put_input(one);
      case Op::read: return put_read(one);
      case Op::find: return put_array_row(one);
      case Op::find_hashed: return put_hashed_row(one);
      case Op::load: return put_load(one);
      case Op::increase: return put_increase(one);
      // The event matters only if it is sent, and the shortcut gives up at that.
      case Op::put_word:
      case Op::discard_event: return true;
      default: return false;
    }
  }

  bool put_input(const Instruction& one) {
    const auto input = static_cast<Input>(one.detail);
    const int64_t number = one.a.value;
    if (input == Input::site) {
      out_.put(
          ZYDIS_MNEMONIC_MOV,
          {ZYDIS_REGISTER_EAX, Memory{.base = kRsp, .offset = kEntryStack - agent::kSiteDepth, .size = 4}});
    } else if (input == Input::ids) {
      load_member(kRax, offsetof(ShortcutState, ids));
    } else if (input != Input::machine_register || number >= std::ssize(kGeneralRegisters)) {
      return false;
    } else if (const ZydisRegister name = kGeneralRegisters.at(static_cast<size_t>(number)); name == kRsp) {
      out_.put(ZYDIS_MNEMONIC_LEA, {kRax, Memory{kRsp, kEntryStack}});
    } else if (name == kRax) {
      out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kRsp, kEntryStack - agent::kSavedRaxDepth}});
    } else if (name == kRcx || name == kRdx) {
      out_.put(ZYDIS_MNEMONIC_MOV, {kRax, slot(name == kRcx ? kSavedRcx : kSavedRdx)});
    } else {
      out_.put(ZYDIS_MNEMONIC_MOV, {kRax, name});
    }
    set_from_rax(one.to);
    return true;
  }

  // This is read_directly() of agent/handlers/program_memory.cc. The page's place is found by the first byte,
  // and its entry is made from the last, so a read that crosses into another page does not match.
  bool put_read(const Instruction& one) {
    if (!std::has_single_bit(one.detail)) return false;
    const Memory being_read = member(offsetof(ShortcutState, page_being_read));
    load(kRax, one.a);
    out_.put(ZYDIS_MNEMONIC_MOV, {slot(kAddress), kRax});
    load_member(kRdx, offsetof(ShortcutState, readable_pages));
    out_.put(ZYDIS_MNEMONIC_CMP, {being_read, 0});
    give_up_if(ZYDIS_MNEMONIC_JNZ);
    out_.put(ZYDIS_MNEMONIC_SHR, {kRax, std::countr_zero(port::kPageSize)});
    out_.put(ZYDIS_MNEMONIC_AND, {kRax, member(offsetof(ShortcutState, page_mask))});
    out_.put(ZYDIS_MNEMONIC_LEA, {kRdx, Memory{kRdx, 0, kRax, kWord}});
    out_.put(ZYDIS_MNEMONIC_MOV, {kRax, slot(kAddress)});
    out_.put(ZYDIS_MNEMONIC_ADD, {kRax, one.detail - 1});
    out_.put(ZYDIS_MNEMONIC_AND, {kRax, -static_cast<int64_t>(port::kPageSize)});
    out_.put(ZYDIS_MNEMONIC_OR, {kRax, int64_t{ShortcutState::kReadable}});
    out_.put(ZYDIS_MNEMONIC_MOV, {variable(one.to), kRax});
    out_.put(ZYDIS_MNEMONIC_XCHG, {being_read, kRax});
    out_.put(ZYDIS_MNEMONIC_MOV, {kRax, variable(one.to)});
    out_.put(ZYDIS_MNEMONIC_CMP, {kRax, Memory{kRdx}});
    out_.jump(ZYDIS_MNEMONIC_JNZ, unknown_page_);
    out_.put(ZYDIS_MNEMONIC_MOV, {kRax, slot(kAddress)});
    out_.put(one.detail < 4 ? ZYDIS_MNEMONIC_MOVZX : ZYDIS_MNEMONIC_MOV,
             {one.detail == kWord ? kRax : ZYDIS_REGISTER_EAX, Memory{.base = kRax, .size = one.detail}});
    out_.put(ZYDIS_MNEMONIC_MOV, {being_read, 0});
    set_from_rax(one.to);
    return true;
  }

  // Here a row's variable holds the offset of the whole row, and not of its values.
  bool put_array_row(const Instruction& one) {
    const auto number = static_cast<uint32_t>(one.a.value);
    const TableLayout& table = tables_[number];
    if (table.is_hash != 0) return false;
    rows_[one.to] = {number};
    const Operand index{one.b.value, 0, true};
    if (const std::optional<int64_t> known = constant_of(index);
        known && holds(Condition::below, *known, table.capacity)) {
      set_to_constant(one.to, table.rows + *known * table.row_size);
      return true;
    }
    load(kRax, index);
    put_row_offset(one, table);
    return true;
  }

  // rax has the row's index, counting from zero.
  void put_row_offset(const Instruction& one, const TableLayout& table) {
    out_.put(ZYDIS_MNEMONIC_CMP, {kRax, int64_t{table.capacity}});
    give_up_if(ZYDIS_MNEMONIC_JNB);
    out_.put(ZYDIS_MNEMONIC_IMUL, {kRax, kRax, int64_t{table.row_size}});
    out_.put(ZYDIS_MNEMONIC_ADD, {kRax, int64_t{table.rows}});
    set_from_rax(one.to);
  }

  // This takes the first row of the bucket. Whether it is the right one is checked as it is changed.
  bool put_hashed_row(const Instruction& one) {
    const auto number = static_cast<uint32_t>(one.a.value);
    const TableLayout& table = tables_[number];
    rows_[one.to] = {number, one.b};
    load(kRax, one.b);
    load_member(kRdx, offsetof(ShortcutState, cells));
    out_.put(ZYDIS_MNEMONIC_AND, {kRax, int64_t{table.bucket_mask}});
    out_.put(ZYDIS_MNEMONIC_IMUL, {kRax, kRax, int64_t{sizeof(Cell)}});
    out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kRdx, table.buckets, kRax, 1}});
    out_.put(ZYDIS_MNEMONIC_SUB, {kRax, 1});
    put_row_offset(one, table);
    return true;
  }

  void give_up_if_held(ZydisRegister base, int64_t cell) {
    out_.put(ZYDIS_MNEMONIC_TEST,
             {Memory{base, cell + int64_t{offsetof(Cell, stamp)}}, int64_t{Cell::kHeld}});
    give_up_if(ZYDIS_MNEMONIC_JNZ);
  }

  // Returns the distance of the instruction's cell from the start of its row's first stripe.
  std::optional<int64_t> cell_in_row(const Instruction& one) const {
    const std::optional<int64_t> word = constant_of(one.b);
    if (!word || !holds(Condition::below, *word, one.target) || !rows_.contains(one.a.value))
      return std::nullopt;
    return tables_[rows_.at(one.a.value).table].values + *word * int64_t{sizeof(Cell)};
  }

  bool put_load(const Instruction& one) {
    const std::optional<int64_t> cell = cell_in_row(one);
    if (!cell) return false;
    const KnownRow& row = rows_.at(one.a.value);
    if (row.hash || tables_[row.table].stripe_mask != 0) return false;
    if (row.table != rules_.control_table && std::exchange(has_loaded_, true)) return false;
    load(kRax, one.a);
    load_member(kRdx, offsetof(ShortcutState, cells));
    out_.put(ZYDIS_MNEMONIC_ADD, {kRax, kRdx});
    give_up_if_held(kRax, *cell);
    out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kRax, *cell}});
    set_from_rax(one.to);
    return true;
  }

  bool is_last_step(const Instruction& one) const {
    auto next = static_cast<size_t>(&one - code_.data()) + 1;
    while (next < code_.size() && code_[next].op == Op::jump) next = code_[next].target;
    return next == code_.size();
  }

  // This is a one-step commit (ir/core/transaction.h). The stamp is read before the row's hash is checked,
  // since erasing the row changes the stamp.
  bool put_increase(const Instruction& one) {
    const std::optional<int64_t> cell = cell_in_row(one);
    if (!cell || !rules_.is_one_step || !is_last_step(one)) return false;
    const KnownRow& row = rows_.at(one.a.value);
    const TableLayout& table = tables_[row.table];
    forget_rax();
    load_member(kRdx, offsetof(ShortcutState, cells));
    out_.put(ZYDIS_MNEMONIC_CMP, {Memory{kRdx, offsetof(CellsHeader, precedence_until)}, 0});
    give_up_if(ZYDIS_MNEMONIC_JNZ);
    load(kRax, one.a);
    out_.put(ZYDIS_MNEMONIC_ADD, {kRax, kRdx});
    out_.put(ZYDIS_MNEMONIC_MOV, {kRcx, member(offsetof(ShortcutState, stripe))});
    out_.put(ZYDIS_MNEMONIC_AND, {kRcx, int64_t{table.stripe_mask}});
    out_.put(ZYDIS_MNEMONIC_IMUL, {kRcx, kRcx, int64_t{table.stripe_size}});
    out_.put(ZYDIS_MNEMONIC_LEA, {kRcx, Memory{kRax, *cell, kRcx, 1}});
    out_.put(ZYDIS_MNEMONIC_MOV, {kRdx, Memory{kRcx, offsetof(Cell, stamp)}});
    out_.put(ZYDIS_MNEMONIC_TEST, {kRdx, int64_t{Cell::kHeld}});
    give_up_if(ZYDIS_MNEMONIC_JNZ);
    if (row.hash) put_check_of_hash(*row.hash);
    put_swap(one.c);
    give_up_if(ZYDIS_MNEMONIC_JNZ);
    put_return(ShortcutOutcome::done);
    end_path();
    return true;
  }

  // rax has the row's address.
  void put_check_of_hash(const Operand& hash) {
    static_assert(SharedTable::kHash == 0 && SharedTable::kInUse == INT64_MIN);
    give_up_if_held(kRax, 0);
    out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kRax}});
    out_.put(ZYDIS_MNEMONIC_MOV, {slot(kAddress), kRax});
    load(kRax, hash);
    out_.put(ZYDIS_MNEMONIC_BTS, {kRax, 63});
    out_.put(ZYDIS_MNEMONIC_CMP, {kRax, slot(kAddress)});
    give_up_if(ZYDIS_MNEMONIC_JNZ);
  }

  // rcx has the cell's address, and rdx its stamp. Leaves the zero flag set if the cell has been changed.
  void put_swap(const Operand& amount) {
    out_.put(ZYDIS_MNEMONIC_MOV, {slot(kSavedRsi), kRsi});
    out_.put(ZYDIS_MNEMONIC_MOV, {slot(kSavedRbx), kRbx});
    note_stack(kShortcutStackSize, true);
    out_.put(ZYDIS_MNEMONIC_MOV, {kRsi, kRcx});
    load(kRbx, amount);
    out_.put(ZYDIS_MNEMONIC_MOV, {kRax, Memory{kRsi}});
    out_.put(ZYDIS_MNEMONIC_ADD, {kRbx, kRax});
    out_.put(ZYDIS_MNEMONIC_LEA, {kRcx, Memory{kRdx, Cell::kNextVersion}});
    out_.put_locked(ZYDIS_MNEMONIC_CMPXCHG16B, {Memory{.base = kRsi, .size = sizeof(Cell)}});
    out_.put(ZYDIS_MNEMONIC_MOV, {kRsi, slot(kSavedRsi)});
    out_.put(ZYDIS_MNEMONIC_MOV, {kRbx, slot(kSavedRbx)});
    note_stack(kShortcutStackSize);
  }

  const ShortcutRules& rules_;
  std::span<const TableLayout> tables_;
  NativeCode made_;
  const Encoder::Label give_up_ = out_.label();
  const Encoder::Label unknown_page_ = out_.label();
  std::map<const Instruction*, uint32_t> tables_of_words_;
  std::map<int64_t, int64_t> slots_;  // By variable.
  std::map<int64_t, KnownRow> rows_;  // By variable.
  bool has_loaded_ = false;
};

}  // namespace

std::optional<NativeCode> compile_shortcut(const Program& program, const ShortcutRules& rules,
                                           std::span<const TableLayout> tables) {
  return ShortcutWriter{program, rules, tables}.write();
}

}  // namespace sonde::ir
