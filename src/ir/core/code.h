// The handler language, as plain data that can be copied into another process.
//
// A handler's variables lie side by side in one frame of 64-bit words, all zero at its start, and each is
// known by the index of its first word. A text is zero-terminated and zero-padded to its capacity. Control
// only goes forward, except at the end of a loop, so every handler ends.
#pragma once

#include <cstdint>

namespace sonde::ir {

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

  jump,      // To `target`.
  branch,    // The same, if a CONDITION b.
  loop,      // Runs what follows `a` times, counting in `to`. `target` is just past its end_loop.
  end_loop,  // `target` is its loop.
  call,      // Runs the routine at `target`, keeping the way back in `to`.
  end_call,  // Goes back by `to`.

  input,       // to = the Input, which may take `a`.
  read,        // to = `detail` bytes at address a. If they cannot be read: 0, and goes to `target`.
  table_word,  // to = word b of the c constant words from a. An index past them means the last.
  page_in,     // Waits for the program's page that is b pages after address a. Only a rehearsal has it.

  text_constant,  // to = the b constant bytes from word a. Here and below, what does not fit is cut.
  text_pick,      // to = text b of the c constant ones from word a. An index past them means the last.
  text_move,      // to = a
  text_append,    // to += a
  text_slice,     // to = at most c bytes of a, from b
  text_length,    // to = that of a
  text_byte,      // to = byte b of a, or 0 past its end
  text_compare,   // to = -1, 0 or 1, as a sorts against b
  text_read,      // to = the text at address a. If it cannot be read: "", and goes to `target`.
  text_read_all,  // The same for b bytes, or as many as fit. What follows a terminator is left in.
  text_name,      // to = the running thread's name

  // The key is the c words of the frame from b, and the table is a.
  find,    // to = the key's row. Without one, goes to `target`.
  insert,  // The same, but makes a row of zeros. Goes to `target` if the table is full.
  erase,

  // These are on whole hash tables, and only the kernel runs them.
  copy_rows,   // Puts every row of table a in table b.
  erase_rows,  // Empties table a.

  // On word b of row a, which has `target` words. An index past them means the last.
  load,        // to = the word
  store,       // The word = c
  increase,    // The word += c, atomically
  fetch_add,   // The same, and to = what it was
  raise,       // The word = the unsigned greater of itself and c, atomically
  load_text,   // to = the text from that word on
  store_text,  // The text from that word on = c

  emit,  // Sends the c words of the frame from b as an event. Goes to `target` if there is no room.

  // These add to the draft, an event of any length, unless it has reached the handler's limit.
  put_word,          // a
  put_text,          // All the words of a
  put_short_text,    // The length of a, and then its bytes, padded
  discard_event,     // Empties the draft.
  put_kernel_stack,  // A size and then at most c bytes of return addresses. to = a hash of them.
  put_bytes,   // A size and then that many bytes from address a, padded: b, or the constant c if that is
               // less
  put_string,  // The same for at most c bytes of the text there. For both, if it cannot be read: only a
               // size of -1, and goes to `target`.
  send,        // Sends the draft and empties it. Goes to `target` if there is no room.
};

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
  machine_register,  // By DWARF's number.
  program_register,  // The same, of the program that has entered the kernel.
  word,              // The a-th that the event comes with, such as a raw tracepoint's argument.
  record,            // The address of a tracepoint's record.
  result,            // Of the function that is returning.
  site,              // The number that the site was attached with.
  ids,               // The process's, shifted up by 32, and the thread's.
  user,
  cpu,
  time,        // In nanoseconds, monotonic.
  task,        // The address of the kernel's task_struct.
  task_field,  // Its four bytes at offset a, which must be a field of that size. Cheaper than to read them.
  in_cgroup,   // 1 if the task is within the run's cgroup.
  // The address of the kernel's vm_area_struct that holds the program's address a, which may be a variable.
  // It is zero if there is none, and -1 while the mappings are being changed.
  mapping,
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
  bool is_rehearsed = false;  // It reads what may lie in a page that the program has yet to touch.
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
