// The handler language. A handler is the code that runs when a probe is hit. The same filter or capture may
// have to run in the kernel, inside the target, or in sonde, so it is written once in this small language,
// and then compiled to BPF or to machine code, or interpreted.
//
// A handler's variables lie side by side in one frame of 64-bit words, all zero at its start, and each is
// known by the index of its first word. A text is a string of fixed capacity, zero-terminated and
// zero-padded. Control only goes forward, except at the end of a bounded loop, so every handler ends.
#pragma once

#include <cstdint>

namespace sonde::ir {

// The comments name the fields of Instruction: the result `to`, the operands a, b and c, and `target`.
enum class Op : uint8_t {
  move,  // to = a

  // to = a OP b. All wrap. A division by zero gives 0, and its remainder is a. Shifts take b modulo 64.
  add,
  subtract,
  multiply,
  divide,
  remainder,
  divide_unsigned,
  remainder_unsigned,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  shift_right_signed,

  jump,      // Goes to `target`.
  branch,    // Goes to `target` if a CONDITION b.
  loop,      // Runs what follows `a` times, counting in `to`. `target` is just past its end_loop.
  end_loop,  // `target` is its loop.

  input,       // to = the Input, which may take `a`.
  read,        // to = `detail` bytes at address a. If they cannot be read: 0, and goes to `target`.
  table_word,  // to = word b of the c constant words from a. An index past them means the last.
  page_in,     // Faults in the user page that is b pages after address a. See ir/prefault.h.

  text_constant,  // to = the b constant bytes from word a. Here and below, what does not fit is cut.
  text_pick,      // to = text b of the c constant ones from word a. An index past them means the last.
  text_move,      // to = a
  text_append,    // to += a
  text_slice,     // to = at most c bytes of a, from b
  text_length,    // to = the length of a
  text_byte,      // to = byte b of a, or 0 past its end
  text_compare,   // to = -1, 0 or 1, as a sorts against b
  text_read,      // to = the text at address a. If it cannot be read: "", and goes to `target`.
  text_read_all,  // As text_read, for b bytes or as many as fit. Bytes after a terminator are kept.
  text_name,      // to = the running thread's name

  // Table operations. The table's number is a, and the key is the c words of the frame from b.
  find,    // to = the key's row. Without one, goes to `target`.
  insert,  // As find, but makes a missing row, of zeros. Goes to `target` if the table is full.
  erase,
  // A short cut for a key whose texts are known in advance: to = the row of table a whose key has the hash b
  // (ir/core/shared_table.h). It may miss a row that is there, and goes to `target` if it finds none. The
  // interpreter always misses, and BPF lacks it.
  find_hashed,

  // These work on whole hash tables. The interpreter ignores them.
  copy_rows,   // Puts every row of table a in table b.
  erase_rows,  // Empties table a.

  // These work on word b of row a, which has `target` words. An index past the end means the last word.
  load,        // to = the word
  store,       // The word = c
  increase,    // The word += c, atomically
  fetch_add,   // As increase, and to = the word's old value
  raise,       // The word = the unsigned greater of itself and c, atomically
  load_text,   // to = the text from that word on
  store_text,  // The text from that word on = c

  emit,  // Sends the c words of the frame from b as an event. Goes to `target` if there is no room.

  // A handler has one event buffer, in which it builds an event whose length is not known in advance. Each
  // put_* appends to the buffer, or does nothing once the buffer has reached Program::event_limit.
  put_word,        // Appends a.
  put_text,        // Appends the whole capacity of text a.
  put_short_text,  // Appends the length of text a, and then its bytes, padded to a word.
  discard_event,   // Empties the buffer.
  // Appends a size and at most c bytes of addresses in the stack that the handler runs on, which is the
  // kernel's or a hooked program's. Under BPF, to = their hash.
  put_stack,
  // If these two cannot read their memory, they append only a size of -1, and go to `target`.
  put_bytes,   // Appends the size min(b, c), and that many bytes from address a, padded. c is a constant.
  put_string,  // Appends the length of the string at address a, cut to c, and its bytes, padded.
  send,        // Sends the buffer and empties it. Goes to `target` if the ring has no room.
};

// Each condition is next to its opposite, which opposite() relies on.
enum class Condition : uint8_t {
  equal,
  not_equal,
  less,
  at_least,
  greater,
  at_most,
  below,  // These four are unsigned.
  not_below,
  above,
  not_above,
};

constexpr Condition opposite(Condition condition) {
  return static_cast<Condition>(static_cast<uint8_t>(condition) ^ 1);
}

enum class Input : uint8_t {
  machine_register,  // Register a, by its DWARF number, at the probe.
  program_register,  // Register a of the user program, as saved when it entered the kernel.
  word,              // The event's a-th argument, such as a raw tracepoint's.
  record,            // The address of a tracepoint's record.
  result,            // The value that the function is returning.
  site,              // The number that the site was attached with: BPF's attach cookie.
  ids,               // pid << 32 | tid
  user,
  cpu,
  time,        // In nanoseconds, monotonic.
  task,        // The address of the kernel's task_struct.
  task_field,  // The 32-bit field at offset a of the task_struct. This is cheaper than Op::read.
  in_cgroup,   // 1 if the task is within the run's cgroup.
  // The address of the kernel's vm_area_struct that holds the program's address a, which may be a variable.
  // It is zero if there is none, and -1 while the mappings are being changed.
  mapping,
  process_fact,  // The ProcessFact a. BPF lacks it, and reads the task instead.
};

// Numbers are those of sonde's namespaces. The last four bound the strings that the program was started with.
enum class ProcessFact : uint8_t {
  parent,
  process_group,
  session,
  user,
  effective_user,
  group,
  effective_group,
  arguments_start,
  arguments_end,
  environment_start,
  environment_end,
  kinds
};

struct ProcessFacts {
  int64_t& operator[](ProcessFact fact) { return values[static_cast<int>(fact)]; }
  int64_t operator[](ProcessFact fact) const { return values[static_cast<int>(fact)]; }

  int64_t values[static_cast<int>(ProcessFact::kinds)];
};

struct Operand {
  int64_t value = 0;      // A constant, or a variable's index.
  uint16_t capacity = 0;  // Of a text, in bytes.
  bool is_variable = false;
};

struct Instruction {
  Op op = Op::move;
  uint8_t detail = 0;     // A Condition, an Input or a size.
  uint16_t capacity = 0;  // Of `to`, if it is a text.
  uint32_t to = 0;
  uint32_t target = 0;
  bool needs_prefault = false;  // This read may meet a page that the program has yet to touch.
  Operand a;
  Operand b;
  Operand c;
};

constexpr int64_t kMostRounds = 1 << 23;
constexpr uint16_t kNameCapacity = 16;

constexpr bool holds(Condition condition, int64_t a, int64_t b) {
  switch (condition) {
    case Condition::equal: return a == b;
    case Condition::not_equal: return a != b;
    case Condition::less: return a < b;
    case Condition::at_least: return a >= b;
    case Condition::greater: return a > b;
    case Condition::at_most: return a <= b;
    case Condition::below: return static_cast<uint64_t>(a) < static_cast<uint64_t>(b);
    case Condition::not_below: return static_cast<uint64_t>(a) >= static_cast<uint64_t>(b);
    case Condition::above: return static_cast<uint64_t>(a) > static_cast<uint64_t>(b);
    case Condition::not_above: return static_cast<uint64_t>(a) <= static_cast<uint64_t>(b);
  }
  return false;
}

constexpr int64_t compute(Op op, int64_t left, int64_t right) {
  const auto a = static_cast<uint64_t>(left);
  const auto b = static_cast<uint64_t>(right);
  switch (op) {
    case Op::add: return static_cast<int64_t>(a + b);
    case Op::subtract: return static_cast<int64_t>(a - b);
    case Op::multiply: return static_cast<int64_t>(a * b);
    case Op::divide: return right == 0 ? 0 : right == -1 ? static_cast<int64_t>(-a) : left / right;
    case Op::remainder: return right == 0 ? left : right == -1 ? 0 : left % right;
    case Op::divide_unsigned: return b == 0 ? 0 : static_cast<int64_t>(a / b);
    case Op::remainder_unsigned: return b == 0 ? left : static_cast<int64_t>(a % b);
    case Op::bit_and: return left & right;
    case Op::bit_or: return left | right;
    case Op::bit_xor: return left ^ right;
    case Op::shift_left: return static_cast<int64_t>(a << b % 64);
    case Op::shift_right: return static_cast<int64_t>(a >> b % 64);
    case Op::shift_right_signed: return left >> b % 64;
    default: return left;
  }
}

}  // namespace sonde::ir
