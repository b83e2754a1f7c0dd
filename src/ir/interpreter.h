// The interpreter of the handler language. It filters recorded events and system calls under ptrace, and it
// is the model that the tests hold both compilers to.
#pragma once

#include <atomic>
#include <cstddef>

#include "ir/core/code.h"

namespace sonde::ir {

struct Code {
  const Instruction* instructions;
  uint32_t size;
  const int64_t* constants;
  uint32_t event_limit = 0;  // In words.
};

namespace detail {

inline uint64_t lesser(uint64_t a, uint64_t b) { return a < b ? a : b; }

inline uint64_t length_of(const char* text) {
  uint64_t length = 0;
  while (text[length] != '\0') ++length;
  return length;
}

// Copies at most `most` bytes of a string, and fills the rest of `to` with zeros.
inline void copy_text(char* to, uint64_t capacity, const char* from, uint64_t most) {
  uint64_t at = 0;
  for (most = lesser(most, capacity - 1); at < most && from[at] != '\0'; ++at) to[at] = from[at];
  for (; at < capacity; ++at) to[at] = '\0';
}

inline int64_t compare_texts(const char* a, const char* b) {
  for (; *a == *b; ++a, ++b) {
    if (*a == '\0') return 0;
  }
  return static_cast<uint8_t>(*a) < static_cast<uint8_t>(*b) ? -1 : 1;
}

// Copies the bytes of a put_bytes or put_string. Returns their size, or -1 if they cannot be read.
template <typename World>
int64_t put_memory(const Instruction& insn, uint64_t address, uint64_t size, char* to, World& world) {
  const auto most = static_cast<uint64_t>(insn.c.value);
  if (insn.op == Op::put_bytes) {
    size = lesser(size, most);
    if (size != 0 && !world.read(address, to, size)) return -1;
  } else {
    if (!world.read_text(address, to, most + 1)) return -1;
    for (size = 0; size < most && to[size] != '\0';) ++size;
  }
  for (uint64_t at = size; at % 8 != 0; ++at) to[at] = '\0';
  return static_cast<int64_t>(size);
}

}  // namespace detail

// Runs a handler on `frame`, which must be all zeros. The world is its environment, with these members:
//   int64_t input(Input, int64_t);
//   bool read(uint64_t address, void* to, size_t size);
//   bool read_text(uint64_t address, char* to, size_t capacity);   Need not pad or terminate.
//   void read_name(char* to);                                      Likewise.
//   int64_t* find(size_t table, const int64_t* key, size_t words, bool make);
//   void erase(size_t table, const int64_t* key, size_t words);
//   bool emit(const int64_t* words, size_t count);                 Serves both Op::emit and Op::send.
//   int64_t* event_buffer();                                       Holds Program::event_room() words.
template <typename World>
void interpret(const Code& code, int64_t* frame, World& world) {
  using detail::copy_text;
  using detail::lesser;
  const auto value = [&](const Operand& operand) {
    return operand.is_variable ? frame[operand.value] : operand.value;
  };
  const auto text = [&](const Operand& operand) {
    return reinterpret_cast<const char*>(frame + operand.value);
  };
  uint64_t event_words = 0;
  for (uint32_t next = 0; next < code.size;) {
    const Instruction& insn = code.instructions[next++];
    int64_t& to = frame[insn.to];
    char* const to_text = reinterpret_cast<char*>(&to);
    const int64_t a = value(insn.a);
    const int64_t b = value(insn.b);
    const auto word = [&]() -> int64_t& { return reinterpret_cast<int64_t*>(a)[lesser(b, insn.target - 1)]; };
    const auto go_if = [&](bool condition) { next = condition ? insn.target : next; };
    switch (insn.op) {
      case Op::jump: next = insn.target; break;
      case Op::branch: go_if(holds(static_cast<Condition>(insn.detail), a, b)); break;
      case Op::loop:
        to = 0;
        go_if(a <= 0);
        break;
      case Op::end_loop:
        if (to + 1 >= value(code.instructions[insn.target].a)) break;
        ++to;
        next = insn.target + 1;
        break;
      case Op::input: to = world.input(static_cast<Input>(insn.detail), a); break;
      case Op::read: {
        int64_t bytes = 0;
        const bool could = world.read(a, &bytes, insn.detail);
        to = could ? bytes : 0;
        go_if(!could);
        break;
      }
      case Op::table_word: to = code.constants[a + lesser(b, insn.c.value - 1)]; break;
      case Op::text_constant:
        copy_text(to_text, insn.capacity, reinterpret_cast<const char*>(code.constants + a), b);
        break;
      case Op::text_pick: {
        const int64_t* const words = code.constants + a + lesser(b, insn.c.value - 1) * (insn.capacity / 8);
        copy_text(to_text, insn.capacity, reinterpret_cast<const char*>(words), insn.capacity);
        break;
      }
      case Op::text_move: copy_text(to_text, insn.capacity, text(insn.a), insn.a.capacity); break;
      case Op::text_append: {
        const uint64_t length = detail::length_of(to_text);
        copy_text(to_text + length, insn.capacity - length, text(insn.a), insn.a.capacity);
        break;
      }
      case Op::text_slice:
        copy_text(to_text, insn.capacity, text(insn.a) + lesser(b, insn.a.capacity - 1), value(insn.c));
        break;
      case Op::text_length: to = static_cast<int64_t>(detail::length_of(text(insn.a))); break;
      case Op::text_byte: to = static_cast<uint8_t>(text(insn.a)[lesser(b, insn.a.capacity - 1)]); break;
      case Op::text_compare: to = detail::compare_texts(text(insn.a), text(insn.b)); break;
      case Op::text_read: {
        const bool could = world.read_text(a, to_text, insn.capacity);
        copy_text(to_text, insn.capacity, to_text, could ? insn.capacity : 0);
        go_if(!could);
        break;
      }
      case Op::text_read_all: {
        const uint64_t size = lesser(b, insn.capacity - 1);
        const bool could = size == 0 || world.read(a, to_text, size);
        for (uint64_t at = could ? size : 0; at < insn.capacity; ++at) to_text[at] = '\0';
        go_if(!could);
        break;
      }
      case Op::text_name:
        world.read_name(to_text);
        copy_text(to_text, insn.capacity, to_text, kNameCapacity - 1);
        break;
      case Op::find_hashed: next = insn.target; break;
      case Op::find:
      case Op::insert:
        to = reinterpret_cast<int64_t>(world.find(a, frame + b, insn.c.value, insn.op == Op::insert));
        go_if(to == 0);
        break;
      case Op::erase: world.erase(a, frame + b, insn.c.value); break;
      case Op::page_in:
      case Op::copy_rows:
      case Op::erase_rows: break;
      case Op::load: to = word(); break;
      case Op::store: word() = value(insn.c); break;
      case Op::increase: std::atomic_ref{word()}.fetch_add(value(insn.c)); break;
      case Op::fetch_add: to = std::atomic_ref{word()}.fetch_add(value(insn.c)); break;
      case Op::raise: {
        const std::atomic_ref shared{word()};
        for (int64_t seen = shared.load(); holds(Condition::below, seen, value(insn.c)) &&
                                           !shared.compare_exchange_weak(seen, value(insn.c));) {
        }
        break;
      }
      case Op::load_text:
        copy_text(to_text, insn.capacity, reinterpret_cast<const char*>(&word()), insn.capacity);
        break;
      case Op::store_text:
        copy_text(reinterpret_cast<char*>(&word()), insn.c.capacity, text(insn.c), insn.c.capacity);
        break;
      case Op::emit: go_if(!world.emit(frame + b, insn.c.value)); break;
      case Op::put_word:
        if (event_words < code.event_limit) world.event_buffer()[event_words++] = a;
        break;
      case Op::put_stack:
        to = 0;
        if (event_words < code.event_limit) world.event_buffer()[event_words++] = 0;
        break;
      case Op::put_text:
        if (event_words >= code.event_limit) break;
        for (int i = 0; i < insn.a.capacity / 8; ++i)
          world.event_buffer()[event_words++] = frame[insn.a.value + i];
        break;
      case Op::put_short_text: {
        if (event_words >= code.event_limit) break;
        const uint64_t length = detail::length_of(text(insn.a));
        world.event_buffer()[event_words++] = static_cast<int64_t>(length);
        for (uint64_t i = 0; i * 8 < length; ++i)
          world.event_buffer()[event_words++] = frame[insn.a.value + i];
        break;
      }
      case Op::discard_event: event_words = 0; break;
      case Op::put_bytes:
      case Op::put_string: {
        if (event_words >= code.event_limit) break;
        int64_t* const size = world.event_buffer() + event_words;
        *size = detail::put_memory(insn, a, b, reinterpret_cast<char*>(size + 1), world);
        event_words += 1 + (*size + 7) / 8;
        go_if(*size < 0);
        break;
      }
      case Op::send:
        go_if(!world.emit(world.event_buffer(), event_words));
        event_words = 0;
        break;
      default: to = compute(insn.op, a, b);
    }
  }
}

}  // namespace sonde::ir
