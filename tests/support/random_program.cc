#include "random_program.h"

#include <array>
#include <random>

#include "ir/library.h"
#include "statistics.h"

namespace sonde::ir {
namespace {

constexpr uint32_t kTextWord = Statistics::kWords + 2;

class Generator {
 public:
  Generator(uint64_t seed, std::span<const Table> tables, std::span<const char> memory)
      : random_(seed), tables_(tables), memory_(memory) {}

  Program generate() {
    // The largest events need scratch space of another kind.
    builder_.limit_event(below(4) == 0 ? 40'000 : 8 + below(200));
    // Some have more variables than the registers and the stack together can hold.
    for (size_t i = below(8) == 0 ? 90 : 2 + below(10); i > 0; --i)
      integers_.push_back(
          builder_.variable(builder_.input(Input::word, static_cast<int64_t>(below(kRandomInputs)))));
    const bool has_texts = below(4) != 0;
    for (size_t i = has_texts ? 1 + below(4) : 0; i > 0; --i)
      texts_.push_back(builder_.text(below(4) == 0 ? 255 : below(30)));
    block(0, {});
    block(0, {});
    builder_.put(1);
    builder_.send(builder_.end());
    std::vector<Part> all{integers_.begin(), integers_.end()};
    all.insert(all.end(), texts_.begin(), texts_.end());
    builder_.emit(all, builder_.end());
    return builder_.finish();
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }

  template <typename Items>
  auto one_of(const Items& items) {
    return items[below(std::size(items))];
  }

  Int operand() {
    constexpr std::array<int64_t, 12> kEdges = {
        0, 1, -1, 2, 7, 63, 64, 255, INT32_MAX, int64_t{INT32_MAX} + 1, INT64_MIN, INT64_MAX};
    return below(3) != 0   ? one_of(integers_)
           : below(2) == 0 ? one_of(kEdges)
                           : static_cast<int64_t>(random_()) >> below(64);
  }

  Int small() { return below(5) == 0 ? operand() : operand() & 7; }
  Condition condition() { return static_cast<Condition>(below(10)); }
  void keep(Int value) { builder_.set(one_of(integers_), value); }

  Text some_text() {
    constexpr std::array kTexts = {"",         "a",        "ab",        "abcdefg",
                                   "abcdefgh", "abcdefgi", "\xff\x80z", "a rather longer text than fits"};
    return below(3) == 0 ? builder_.text(one_of(kTexts)) : one_of(texts_);
  }

  Int address() {
    const Int inside = (operand() & static_cast<int64_t>(memory_.size() / 2 - 1)) +
                       reinterpret_cast<int64_t>(memory_.data());
    return below(6) == 0 ? operand() & 0xfff : inside;
  }

  // `exits` are the labels that the block may leave by.
  void block(int depth, std::vector<Label> exits) {
    exits.push_back(builder_.label());
    for (size_t i = 1 + below(depth == 0 ? 14 : 5); i > 0; --i) statement(depth, exits);
    builder_.place(exits.back());
  }

  // Usually the nearest, or most of a program would be skipped.
  Label exit_among(const std::vector<Label>& exits) { return below(3) == 0 ? one_of(exits) : exits.back(); }

  void statement(int depth, const std::vector<Label>& exits) {
    const size_t choice = below(depth >= 4 ? 14 : 20);
    if (choice < 6) {
      const Int a = operand();
      const Int b = operand();
      return keep(apply(static_cast<Op>(static_cast<size_t>(Op::add) + below(13)), a, b));
    }
    if (choice < 12)
      return may_fail(exits, [&](Label failed) {
        if (choice < 9 && !texts_.empty()) return text_statement(failed, depth);
        table_statement(failed);
      });
    if (choice == 12) return may_fail(exits, [&](Label failed) { other_statement(failed); });
    const Int a = operand();
    const Int b = operand();
    if (choice == 13) return builder_.branch(a, condition(), b, exit_among(exits));
    if (choice < 17) return builder_.when(a, condition(), b, [&] { block(depth + 1, exits); });
    builder_.loop((a & 7) - 1, [&](Int round) {
      keep(one_of(integers_) + round);
      block(depth + 2, exits);
    });
  }

  void may_fail(const std::vector<Label>& exits, const std::function<void(Label)>& body) {
    const Label past = builder_.label();
    body(below(4) == 0 ? exit_among(exits) : past);
    builder_.place(past);
  }

  void text_statement(Label failed, int depth) {
    const Text to = one_of(texts_);
    const Text from = some_text();
    const Int index = small();
    switch (below(11)) {
      case 9:
        return builder_.set(to, builder_.pick(std::array<std::string, 3>{"one", "", "a third text"}, index));
      case 10: {
        const Int where = address();
        return builder_.set(to, builder_.read_text(where, index, below(40), failed));
      }
      case 0: return builder_.set(to, from);
      case 1:
      case 2: return builder_.append(to, from);
      case 3: return builder_.set(to, builder_.slice(from, index, small()));
      case 4: return keep(builder_.length(from) + builder_.byte(from, index));
      case 5: return keep(builder_.compare(to, from));
      case 6: return builder_.set(to, builder_.thread_name());
      case 7:
        if (depth < 4) keep(*glob_match(builder_, from, one_of(std::array{"a*", "*b?", "[a-c]*g[!h]", ""})));
        return;
      default: {
        const Int where = address();
        builder_.set(to, builder_.read_text(where, below(40), failed));
      }
    }
  }

  void table_statement(Label failed) {
    const Table& table = tables_[below(tables_.size() - (texts_.empty() ? 1 : 0))];
    std::vector<Part> key;
    for (const uint16_t capacity : table.key)
      key.push_back(capacity == 0 ? Part{table.capacity == 1 ? Int{} : small()} : Part{some_text()});
    if (table.kind == Table::Kind::hash && below(6) == 0) return builder_.erase(table, key);
    const Row row = below(4) == 0 ? builder_.find(table, key, failed) : builder_.insert(table, key, failed);
    for (size_t i = 1 + below(3); i > 0; --i) {
      const Int word = small();
      const Int value = operand();
      switch (below(texts_.empty() ? 5 : 7)) {
        case 0: keep(builder_.load(row, word)); break;
        case 1: builder_.store(row, word, value); break;
        case 2:
          if (below(2) == 0) {
            builder_.increase(row, word, value);
          } else {
            keep(builder_.fetch_add(row, word, value));
          }
          break;
        case 3: builder_.raise(row, word, value); break;
        case 4: Statistics::add_sample(builder_, row, 1, value); break;
        case 5:
          builder_.store_text(row, kTextWord, builder_.slice(builder_.text("stored text"), word, 9));
          break;
        default: builder_.set(one_of(texts_), builder_.load_text(row, kTextWord, 15));
      }
    }
  }

  void other_statement(Label failed) {
    const Int value = operand();
    switch (below(11)) {
      case 9:
        if (!texts_.empty()) builder_.put_short(some_text());
        return;
      case 10:
        if (below(4) == 0) builder_.discard_event();
        return;
      case 5: return builder_.put(value);
      case 6:
        if (!texts_.empty()) builder_.put(some_text());
        return;
      case 7:
      case 8: {
        const Int where = address();
        const size_t most = below(60);
        return most % 2 == 0 ? builder_.put_bytes(where, value, most, failed)
                             : builder_.put_string(where, most, failed);
      }
      case 0: return keep(bit_width(builder_, value));
      case 1:
        return keep(builder_.table_word(std::array<int64_t, 5>{3, -1, INT64_MIN, 0, 1LL << 40}, small()));
      case 2: return builder_.emit(std::array<Part, 2>{value, builder_.input(Input::user)}, failed);
      default: {
        const Int where = address();
        keep(builder_.read(where, 1 + below(8), failed));
      }
    }
  }

  std::mt19937_64 random_;
  std::span<const Table> tables_;
  std::span<const char> memory_;
  Builder builder_;
  std::vector<Int> integers_;
  std::vector<Text> texts_;
};

}  // namespace

std::vector<Table> random_program_tables() {
  constexpr uint32_t kWords = kTextWord + 2;
  return {{0, "row", Table::Kind::array, 1, kWords},
          {1, "array", Table::Kind::array, 5, kWords},
          {2, "by_cpu", Table::Kind::array, 3, kWords, {0}, true},
          {3, "hash", Table::Kind::hash, 4, kWords},
          {4, "wide", Table::Kind::hash, 64, kWords, {0, 0, 0, 0, 0}},
          {5, "by_text", Table::Kind::hash, 6, kWords, {16, 0, 40}}};
}

Program random_program(uint64_t seed, std::span<const Table> tables, std::span<const char> memory) {
  return Generator{seed, tables, memory}.generate();
}

}  // namespace sonde::ir
