// A whole handler, and the tables that handlers share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/interpreter.h"

namespace sonde::ir {

// Describes a table, whose rows have `words` words each and start as zeros. In BPF a table is a map.
struct Table {
  enum class Kind {
    array,  // Its key is one integer below its capacity, and it has every row from the start.
    hash,
  };

  uint32_t number = 0;  // Its index among the run's tables.
  std::string name;
  Kind kind = Kind::array;
  uint32_t capacity = 1;
  uint32_t words = 1;
  std::vector<uint16_t> key{0};  // Each part's capacity if it is a text, or else zero.
  bool per_cpu = false;          // Each CPU has its own copy of every row, where that is cheaper.
  bool evicts = false;           // When a hash table is full, its least recently used rows are dropped.
  bool keeps_rows = false;       // No row of the hash table is erased while handlers can take effect.

  uint32_t key_words() const;
};

enum class Kind : uint8_t { rest_of_text, integer, text, row };

struct VariableType {
  Kind kind = Kind::rest_of_text;
  uint16_t capacity = 0;
};

struct Program {
  std::vector<Instruction> instructions;
  std::vector<VariableType> frame;  // The type of each word of the frame.
  std::vector<int64_t> constants;
  uint32_t event_limit = 0;    // In words. Nothing is added to an event buffer that is this long.
  uint32_t longest_piece = 0;  // The most words that one instruction adds to the event buffer.
  bool holds_locks = false;    // Other handlers may be waiting for it, so it should not be preempted.

  Code code() const {
    return {instructions.data(), static_cast<uint32_t>(instructions.size()), constants.data(), event_limit};
  }
  // The size of the event buffer in words. The last piece may begin just below the limit.
  uint32_t event_room() const { return event_limit == 0 ? 0 : event_limit + longest_piece + 2; }
  // Programs with equal fingerprints behave alike, so that one can stand in for the other.
  std::string fingerprint() const;
};

// As an insert's `detail`, in a prefault program: a missing row is not made, and reads as shared zeros.
constexpr uint8_t kInsertsNothing = 1;

bool may_go_to_target(Op op);
bool may_fall_through(Op op);

// Visits each variable that an instruction reads.
void for_each_use(const Instruction& instruction, const Program& program,
                  const std::function<void(uint32_t)>& visit);
bool sets_variable(Op op);

}  // namespace sonde::ir
