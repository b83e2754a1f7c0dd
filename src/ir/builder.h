// Builds a handler: each call appends instructions, to be run later at a probe hit. The handles (Int, Text,
// Row, Label) are typed, so what C++ accepts is a well-typed program. core/code.h defines the operations.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "ir/program.h"

namespace sonde::ir {

class Builder;

// A constant or a variable. Its operators write instructions; >> is unsigned, and / and % are signed.
class Int {
 public:
  Int(int64_t constant = 0) : operand_{constant} {}

  std::optional<int64_t> constant() const {
    return operand_.is_variable ? std::nullopt : std::optional{operand_.value};
  }
  // Where a variable is in the frame.
  uint32_t index() const;

  friend Int apply(Op op, Int a, Int b);

 private:
  friend class Builder;
  Int(Builder& builder, uint32_t index) : operand_{index, 0, true}, builder_(&builder) {}

  Operand operand_;
  Builder* builder_ = nullptr;
};

Int apply(Op op, Int a, Int b);
inline Int operator+(Int a, Int b) { return apply(Op::add, a, b); }
inline Int operator-(Int a, Int b) { return apply(Op::subtract, a, b); }
inline Int operator*(Int a, Int b) { return apply(Op::multiply, a, b); }
inline Int operator/(Int a, Int b) { return apply(Op::divide, a, b); }
inline Int operator%(Int a, Int b) { return apply(Op::remainder, a, b); }
inline Int operator&(Int a, Int b) { return apply(Op::bit_and, a, b); }
inline Int operator|(Int a, Int b) { return apply(Op::bit_or, a, b); }
inline Int operator^(Int a, Int b) { return apply(Op::bit_xor, a, b); }
inline Int operator<<(Int a, Int b) { return apply(Op::shift_left, a, b); }
inline Int operator>>(Int a, Int b) { return apply(Op::shift_right, a, b); }

struct Text {
  uint32_t index;
  uint16_t capacity;  // In bytes, with the terminator.
};

// A pointer to a table's row. It is valid to the end of the loop body that found it, but not in a nested
// loop.
struct Row {
  uint32_t index;
  uint32_t words;
};

struct Label {
  uint32_t number;
};

using Part = std::variant<Int, Text>;

class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Int variable(Int initial = 0);
  void set(Int variable, Int value);
  // These emit no instruction. The variable is zero or empty until it is first set.
  Int declare() { return {*this, allocate(Kind::integer)}; }
  Text declare_text(size_t length) { return new_text(length); }

  // A label is placed once, after every jump to it. No jump may lead into a loop from outside.
  Label label();
  void place(Label label);
  void jump(Label label);
  void branch(Int a, Condition condition, Int b, Label label);
  // The end of the handler.
  Label end() const { return {0}; }

  void when(Int a, Condition condition, Int b, const std::function<void()>& body);
  void when(Int nonzero, const std::function<void()>& body) { when(nonzero, Condition::not_equal, 0, body); }
  // Returns 1 if the condition holds, and otherwise 0.
  Int test(Int a, Condition condition, Int b);
  // Repeats the body `rounds` times, up to kMostRounds. The body may jump out, and must not set `round`.
  void loop(Int rounds, const std::function<void(Int round)>& body);

  Int input(Input input, int64_t which = 0);
  Int mapping_at(Int address);
  Int read(Int address, size_t size, Label fault);
  Int table_word(std::span<const int64_t> words, Int index);

  // Makes an empty text with room for at least `length` bytes.
  Text text(size_t length);
  Text text(std::string_view constant);
  // Returns texts[index], or the last text if the index is out of range.
  Text pick(std::span<const std::string> texts, Int index);
  void set(Text to, Text from);
  void append(Text to, Text from);
  Text slice(Text text, Int start, Int length);
  Int length(Text text);
  Int byte(Text text, Int index);
  Int compare(Text a, Text b);
  Text read_text(Int address, size_t length, Label fault);
  // Reads all `size` bytes, and so needs no terminator.
  Text read_text(Int address, Int size, size_t length, Label fault);
  Text thread_name();

  Row find(const Table& table, std::span<const Part> key, Label missing);
  Row insert(const Table& table, std::span<const Part> key, Label full);
  // Tries Op::find_hashed. Only if that misses does `look_up` run, which finds or inserts the row by its key.
  Row find_hashed(const Table& table, Int hash, const std::function<Row()>& look_up);
  void erase(const Table& table, std::span<const Part> key);
  void copy_rows(const Table& from, const Table& to);
  void erase_rows(const Table& table);
  // Returns a row of an array. The handler ends if the index is out of range.
  Row row(const Table& table, Int index = 0);
  Int load(Row row, Int word);
  void store(Row row, Int word, Int value);
  void increase(Row row, Int word, Int amount);
  Int fetch_add(Row row, Int word, Int amount);
  void raise(Row row, Int word, Int value);
  Text load_text(Row row, uint32_t word, size_t length);
  void store_text(Row row, uint32_t word, Text text);

  void emit(std::span<const Part> parts, Label full);

  // These fill the event buffer (see Op::put_word). limit_event() or widen_event() must come first.
  void limit_event(size_t bytes);
  void widen_event(size_t bytes) { program_.event_limit += static_cast<uint32_t>(bytes / 8); }
  void put(Int word);
  void put(Text text);
  void put_short(Text text);
  void discard_event() { add_put(Op::discard_event, 0, {}); }
  void put_bytes(Int address, Int size, size_t most, Label fault);
  void put_string(Int address, size_t most, Label fault);
  Int put_stack(size_t most_frames);
  void send(Label full);

  // Marks the reads emitted since `start`, an earlier size(), as needing their pages faulted in (prefault.h).
  size_t size() const { return program_.instructions.size(); }
  void prefault_reads_since(size_t start);
  void mark_as_holding_locks() { program_.holds_locks = true; }

  Program finish();

 private:
  friend Int apply(Op op, Int a, Int b);

  uint32_t allocate(Kind kind, uint16_t capacity = 0);
  Text new_text(size_t length);
  Instruction& add(Op op, Operand a = {}, Operand b = {}, Operand c = {});
  Int add_integer(Op op, Operand a = {}, Operand b = {}, Operand c = {});
  Text add_text(Text to, Op op, Operand a = {}, Operand b = {}, Operand c = {});
  void add_put(Op op, size_t most, Operand a, Operand b = {});
  void set_last_target(Label label);
  void add_on_row(Op op, Row row, Int word, Operand value);
  std::pair<Operand, Operand> pack_into_frame(std::span<const Part> parts,
                                              std::span<const uint16_t> capacities);
  Row look_up(Op op, const Table& table, std::span<const Part> key, Label failure);

  Program program_;
  std::vector<std::optional<uint32_t>> labels_{std::nullopt};  // The instruction that each label is at.
  std::vector<std::pair<size_t, Label>> fixups_;  // The instructions whose targets finish() fills in.
};

}  // namespace sonde::ir
