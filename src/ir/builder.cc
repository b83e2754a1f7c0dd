#include "ir/builder.h"

#include <algorithm>
#include <cstring>

#include "base/result.h"

namespace sonde::ir {
namespace {

Operand operand_of(Text text) { return {text.index, text.capacity, true}; }
Operand constant(size_t value) { return {static_cast<int64_t>(value)}; }

}  // namespace

uint32_t Int::index() const {
  INVARIANT(operand_.is_variable);
  return static_cast<uint32_t>(operand_.value);
}

Int apply(Op op, Int a, Int b) {
  Builder* builder = a.builder_ != nullptr ? a.builder_ : b.builder_;
  return builder != nullptr ? builder->add_integer(op, a.operand_, b.operand_)
                            : Int{compute(op, a.operand_.value, b.operand_.value)};
}

uint32_t Builder::allocate(Kind kind, uint16_t capacity) {
  const size_t index = program_.frame.size();
  program_.frame.resize(index + std::max(capacity / 8, 1));
  program_.frame[index] = {kind, capacity};
  return static_cast<uint32_t>(index);
}

Text Builder::new_text(size_t length) {
  constexpr size_t kLongest = 4095;
  INVARIANT(length <= kLongest);
  const auto capacity = static_cast<uint16_t>(length / 8 * 8 + 8);
  return {allocate(Kind::text, capacity), capacity};
}

Instruction& Builder::add(Op op, Operand a, Operand b, Operand c) {
  return program_.instructions.emplace_back(Instruction{op, 0, 0, 0, 0, false, a, b, c});
}

Int Builder::add_integer(Op op, Operand a, Operand b, Operand c) {
  const uint32_t result = allocate(Kind::integer);
  add(op, a, b, c).to = result;
  return {*this, result};
}

Text Builder::add_text(Text to, Op op, Operand a, Operand b, Operand c) {
  Instruction& instruction = add(op, a, b, c);
  instruction.to = to.index;
  instruction.capacity = to.capacity;
  return to;
}

void Builder::set_last_target(Label label) {
  INVARIANT(!labels_[label.number]);
  fixups_.emplace_back(program_.instructions.size() - 1, label);
}

Int Builder::variable(Int initial) { return add_integer(Op::move, initial.operand_); }
void Builder::set(Int variable, Int value) { add(Op::move, value.operand_).to = variable.index(); }

Label Builder::label() {
  labels_.emplace_back();
  return {static_cast<uint32_t>(labels_.size() - 1)};
}

void Builder::place(Label label) {
  INVARIANT(!labels_[label.number]);
  labels_[label.number] = program_.instructions.size();
}

void Builder::jump(Label label) {
  add(Op::jump);
  set_last_target(label);
}

void Builder::branch(Int a, Condition condition, Int b, Label label) {
  if (!a.operand_.is_variable && !b.operand_.is_variable) {
    if (holds(condition, a.operand_.value, b.operand_.value)) jump(label);
    return;
  }
  add(Op::branch, a.operand_, b.operand_).detail = static_cast<uint8_t>(condition);
  set_last_target(label);
}

void Builder::when(Int a, Condition condition, Int b, const std::function<void()>& body) {
  if (!a.operand_.is_variable && !b.operand_.is_variable &&
      !holds(condition, a.operand_.value, b.operand_.value))
    return;
  const Label past = label();
  branch(a, opposite(condition), b, past);
  body();
  place(past);
}

Int Builder::test(Int a, Condition condition, Int b) {
  const Int outcome = variable(0);
  when(a, condition, b, [&] { set(outcome, 1); });
  return outcome;
}

void Builder::loop(Int rounds, const std::function<void(Int round)>& body) {
  Int limit = std::min(rounds.constant().value_or(0), kMostRounds);
  if (!rounds.constant()) {
    limit = variable(rounds);
    when(limit, Condition::greater, kMostRounds, [&] { set(limit, kMostRounds); });
  }
  const auto head = static_cast<uint32_t>(program_.instructions.size());
  const Int round = add_integer(Op::loop, limit.operand_);
  body(round);
  Instruction& last = add(Op::end_loop);
  last.to = round.index();
  last.target = head;
  program_.instructions[head].target = static_cast<uint32_t>(program_.instructions.size());
}

Int Builder::input(Input input, int64_t which) {
  const Int value = add_integer(Op::input, {which});
  program_.instructions.back().detail = static_cast<uint8_t>(input);
  return value;
}

Int Builder::mapping_at(Int address) {
  const Int value = add_integer(Op::input, address.operand_);
  program_.instructions.back().detail = static_cast<uint8_t>(Input::mapping);
  return value;
}

Int Builder::read(Int address, size_t size, Label fault) {
  INVARIANT(size >= 1 && size <= sizeof(int64_t));
  const Int value = add_integer(Op::read, address.operand_);
  program_.instructions.back().detail = static_cast<uint8_t>(size);
  set_last_target(fault);
  return value;
}

Int Builder::table_word(std::span<const int64_t> words, Int index) {
  INVARIANT(!words.empty());
  const size_t first = program_.constants.size();
  program_.constants.insert(program_.constants.end(), words.begin(), words.end());
  return add_integer(Op::table_word, constant(first), index.operand_, constant(words.size()));
}

Text Builder::text(size_t length) { return add_text(new_text(length), Op::text_constant); }

Text Builder::text(std::string_view bytes) {
  bytes = bytes.substr(0, bytes.find('\0'));
  const size_t first = program_.constants.size();
  program_.constants.resize(first + bytes.size() / 8 + 1);
  bytes.copy(reinterpret_cast<char*>(&program_.constants[first]), bytes.size());
  return add_text(new_text(bytes.size()), Op::text_constant, constant(first), constant(bytes.size()));
}

Text Builder::pick(std::span<const std::string> texts, Int index) {
  if (const std::optional<int64_t> known = index.constant())
    return text(texts[std::min(static_cast<size_t>(*known), texts.size() - 1)]);
  const Text picked = new_text(std::ranges::max(texts, {}, &std::string::size).size());
  const size_t first = program_.constants.size();
  program_.constants.resize(first + texts.size() * picked.capacity / 8);
  char* const bytes = reinterpret_cast<char*>(&program_.constants[first]);
  for (size_t i = 0; i < texts.size(); ++i) std::strcpy(bytes + i * picked.capacity, texts[i].c_str());
  return add_text(picked, Op::text_pick, constant(first), index.operand_, constant(texts.size()));
}

void Builder::set(Text to, Text from) { add_text(to, Op::text_move, operand_of(from)); }

void Builder::append(Text to, Text from) {
  if (to.index == from.index) from = add_text(new_text(from.capacity - 1), Op::text_move, operand_of(from));
  add_text(to, Op::text_append, operand_of(from));
}

Text Builder::slice(Text text, Int start, Int length) {
  return add_text(new_text(text.capacity - 1), Op::text_slice, operand_of(text), start.operand_,
                  length.operand_);
}

Int Builder::length(Text text) { return add_integer(Op::text_length, operand_of(text)); }
Int Builder::byte(Text text, Int index) {
  return add_integer(Op::text_byte, operand_of(text), index.operand_);
}
Int Builder::compare(Text a, Text b) { return add_integer(Op::text_compare, operand_of(a), operand_of(b)); }

Text Builder::read_text(Int address, size_t length, Label fault) {
  const Text text = add_text(new_text(length), Op::text_read, address.operand_);
  set_last_target(fault);
  return text;
}

Text Builder::read_text(Int address, Int size, size_t length, Label fault) {
  const Text bytes = add_text(new_text(length), Op::text_read_all, address.operand_, size.operand_);
  set_last_target(fault);
  return slice(bytes, 0, size);
}

Text Builder::thread_name() { return add_text(new_text(kNameCapacity - 1), Op::text_name); }

// Copies the parts to consecutive new variables. Returns the index of their first word, and the word count.
std::pair<Operand, Operand> Builder::pack_into_frame(std::span<const Part> parts,
                                                     std::span<const uint16_t> capacities) {
  INVARIANT(parts.size() == capacities.size());
  const size_t first = program_.frame.size();
  for (size_t i = 0; i < parts.size(); ++i) {
    INVARIANT(std::holds_alternative<Text>(parts[i]) == (capacities[i] != 0));
    if (const Text* text = std::get_if<Text>(&parts[i])) set(new_text(capacities[i] - 1), *text);
    if (const Int* integer = std::get_if<Int>(&parts[i])) variable(*integer);
  }
  return {constant(first), constant(program_.frame.size() - first)};
}

Row Builder::look_up(Op op, const Table& table, std::span<const Part> key, Label failure) {
  const auto [first, words] = pack_into_frame(key, table.key);
  const Row found{allocate(Kind::row), table.words};
  add(op, constant(table.number), first, words).to = found.index;
  set_last_target(failure);
  return found;
}

Row Builder::find(const Table& table, std::span<const Part> key, Label missing) {
  return look_up(Op::find, table, key, missing);
}

Row Builder::insert(const Table& table, std::span<const Part> key, Label full) {
  return look_up(table.kind == Table::Kind::hash ? Op::insert : Op::find, table, key, full);
}

Row Builder::find_hashed(const Table& table, Int hash, const std::function<Row()>& look_up) {
  const Label missed = label();
  const Label found = label();
  const size_t short_cut = size();
  add(Op::find_hashed, constant(table.number), hash.operand_);
  set_last_target(missed);
  jump(found);
  place(missed);
  const Row row = look_up();
  program_.instructions[short_cut].to = row.index;
  place(found);
  return row;
}

void Builder::erase(const Table& table, std::span<const Part> key) {
  INVARIANT(table.kind == Table::Kind::hash);
  const auto [first, words] = pack_into_frame(key, table.key);
  add(Op::erase, constant(table.number), first, words);
}

void Builder::copy_rows(const Table& from, const Table& to) {
  INVARIANT(from.key == to.key && from.words == to.words);
  add(Op::copy_rows, constant(from.number), constant(to.number));
}

void Builder::erase_rows(const Table& table) { add(Op::erase_rows, constant(table.number)); }

Row Builder::row(const Table& table, Int index) {
  const Part key = index;
  return find(table, {&key, 1}, end());
}

void Builder::add_on_row(Op op, Row row, Int word, Operand value) {
  add(op, {row.index, 0, true}, word.operand_, value).target = row.words;
}

Int Builder::load(Row row, Int word) {
  const Int value = add_integer(Op::load, {row.index, 0, true}, word.operand_);
  program_.instructions.back().target = row.words;
  return value;
}

void Builder::store(Row row, Int word, Int value) { add_on_row(Op::store, row, word, value.operand_); }
void Builder::increase(Row row, Int word, Int amount) {
  add_on_row(Op::increase, row, word, amount.operand_);
}
Int Builder::fetch_add(Row row, Int word, Int amount) {
  const Int old = add_integer(Op::fetch_add, {row.index, 0, true}, word.operand_, amount.operand_);
  program_.instructions.back().target = row.words;
  return old;
}
void Builder::raise(Row row, Int word, Int value) { add_on_row(Op::raise, row, word, value.operand_); }

Text Builder::load_text(Row row, uint32_t word, size_t length) {
  const Text text = add_text(new_text(length), Op::load_text, {row.index, 0, true}, constant(word));
  INVARIANT(word + text.capacity / 8 <= row.words);
  program_.instructions.back().target = row.words;
  return text;
}

void Builder::store_text(Row row, uint32_t word, Text text) {
  INVARIANT(word + text.capacity / 8 <= row.words);
  add_on_row(Op::store_text, row, word, operand_of(text));
}

void Builder::emit(std::span<const Part> parts, Label full) {
  std::vector<uint16_t> capacities;
  for (const Part& part : parts)
    capacities.push_back(std::holds_alternative<Text>(part) ? std::get<Text>(part).capacity : 0);
  const auto [first, words] = pack_into_frame(parts, capacities);
  add(Op::emit, {}, first, words);
  set_last_target(full);
}

void Builder::limit_event(size_t bytes) {
  program_.event_limit = std::max(program_.event_limit, static_cast<uint32_t>(bytes / 8));
}

void Builder::add_put(Op op, size_t most, Operand a, Operand b) {
  INVARIANT(program_.event_limit != 0);
  program_.longest_piece = std::max(program_.longest_piece, static_cast<uint32_t>(most / 8 + 2));
  add(op, a, b, constant(most));
}

void Builder::put(Int word) { add_put(Op::put_word, 0, word.operand_); }
void Builder::put(Text text) { add_put(Op::put_text, text.capacity, operand_of(text)); }
void Builder::put_short(Text text) { add_put(Op::put_short_text, text.capacity - 1, operand_of(text)); }

void Builder::put_bytes(Int address, Int size, size_t most, Label fault) {
  add_put(Op::put_bytes, most, address.operand_, size.operand_);
  set_last_target(fault);
}

void Builder::put_string(Int address, size_t most, Label fault) {
  add_put(Op::put_string, most, address.operand_);
  set_last_target(fault);
}

Int Builder::put_stack(size_t most_frames) {
  const Int hash = variable();
  add_put(Op::put_stack, most_frames * 8, {});
  program_.instructions.back().to = hash.index();
  return hash;
}

void Builder::send(Label full) {
  add_put(Op::send, 0, {});
  set_last_target(full);
}

void Builder::prefault_reads_since(size_t start) {
  for (Instruction& one : std::span{program_.instructions}.subspan(start)) {
    one.needs_prefault = one.op == Op::read || one.op == Op::text_read || one.op == Op::text_read_all ||
                         one.op == Op::put_bytes || one.op == Op::put_string;
  }
}

Program Builder::finish() {
  place(end());
  if (program_.frame.empty()) allocate(Kind::integer);
  for (const auto& [instruction, label] : fixups_) {
    const std::optional<uint32_t> place = labels_[label.number];
    INVARIANT(place);
    program_.instructions[instruction].target = *place;
  }
  return std::move(program_);
}

}  // namespace sonde::ir
