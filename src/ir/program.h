// A whole handler, and the tables that handlers share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/core/interpreter.h"

namespace sonde::ir {

// Rows of `words` words, all zero at first.
struct Table {
  enum class Kind {
    array,  // Its key is one integer below its capacity, and it has every row from the start.
    hash,
  };

  uint32_t number = 0;  // Among a run's tables.
  std::string name;
  Kind kind = Kind::array;
  uint32_t capacity = 1;
  uint32_t words = 1;
  std::vector<uint16_t> key{0};  // Each part's capacity if it is a text, or else zero.
  bool per_cpu = false;          // Each CPU has its own copy of every row, where that is cheaper.
  bool evicts = false;           // A hash that is nearly full lets go of rows that have lain unused.

  uint32_t key_words() const;
};

enum class Kind : uint8_t { rest_of_text, integer, text, row };

struct VariableType {
  Kind kind = Kind::rest_of_text;
  uint16_t capacity = 0;
};

struct Program {
  std::vector<Instruction> instructions;
  std::vector<VariableType> frame;  // For each word.
  std::vector<int64_t> constants;
  uint32_t event_limit = 0;    // In words,
  uint32_t longest_piece = 0;  // as is the most that one instruction adds.
  bool holds_locks = false;    // Other handlers may be waiting for it, so it should not be preempted.

  Code code() const {
    return {instructions.data(), static_cast<uint32_t>(instructions.size()), constants.data(), event_limit};
  }
  uint32_t event_room() const { return event_limit == 0 ? 0 : event_limit + longest_piece + 2; }
  // The same for two programs that do the same.
  std::string fingerprint() const;
};

// As the detail of a rehearsal's insert: in place of a missing row it yields zeros, which must not be
// changed.
constexpr uint8_t kInsertsNothing = 1;

bool may_go_to_target(Op op);
bool may_fall_through(Op op);

// The variables that an instruction reads, and then the one that it sets.
void for_each_use(const Instruction& instruction, const Program& program,
                  const std::function<void(uint32_t)>& visit);
bool sets_variable(Op op);

// The program with a copy of the routine in place of each call.
Program without_calls(const Program& program);

}  // namespace sonde::ir
