// What a handler that has been compiled to machine code (ir/native/compiler.h) is given when it runs.
//
// The code itself computes, branches, reads saved registers and builds events. For everything longer it calls
// a *routine*. The routines are the same wherever the handler runs, except for a few that depend on its
// *world*: a hook in the target, or sonde. This header is freestanding, so the agent compiles its own copy of
// them.
#pragma once

#include "ir/core/code.h"
#include "ir/core/shared_table.h"

namespace sonde::ir {

struct Routines;

// A world derives from this.
struct NativeContext {
  const Routines* routines;
  const void* registers;     // A hook's agent::Registers, or null.
  const int64_t* words;      // What Input::word yields.
  int64_t site;              // What Input::site yields.
  int64_t* event;            // The event buffer, of Program::event_room() words.
  uint64_t event_words;      // How much of it is in use. The handler begins by clearing this.
  Transaction* transaction;  // Null if the handler has no tables.
};

// The frame need not be cleared.
using NativeHandler = void (*)(NativeContext* context, int64_t* frame);

// What a shortcut (ir/native/compiler.h) knows of its thread. It gives up where it needs a member that is
// zero.
struct ShortcutState {
  // These three are as agent/handlers/program_memory.cc keeps them.
  static constexpr uintptr_t kReadable = 1;
  std::atomic<uintptr_t> page_being_read;
  const std::atomic<uintptr_t>* readable_pages;
  size_t page_mask;

  int64_t ids;
  char* cells;
  uint64_t stripe;
};

enum class ShortcutOutcome : uint8_t { done, passes_filter, gave_up };

struct ReadWord {
  int64_t value;
  uint64_t is_read;
};

// The routines take a text as its address and its size in words, and a row as the offset of its first cell.
// Those that may make the handler go to an instruction's `target` return zero if so.
struct Routines {
  int64_t (*input)(NativeContext*, Input, int64_t which);  // Any but the time.
  int64_t (*time)(NativeContext*);
  ReadWord (*read)(NativeContext*, uint64_t address, uint64_t size);
  uint64_t (*read_text)(NativeContext*, int64_t* to, uint64_t size, uint64_t address);
  uint64_t (*read_all)(NativeContext*, int64_t* to, uint64_t size, uint64_t address, uint64_t bytes);
  void (*read_name)(NativeContext*, int64_t* to, uint64_t size);

  void (*copy_text)(int64_t* to, uint64_t size, const int64_t* from);
  void (*append_text)(int64_t* to, uint64_t size, const int64_t* from);
  void (*slice_text)(int64_t* to, uint64_t size, const int64_t* from, uint64_t start, uint64_t most);
  uint64_t (*text_length)(const int64_t* text, uint64_t size);
  int64_t (*compare_texts)(const int64_t*, const int64_t*);

  uint64_t (*find)(NativeContext*, const TableLayout*, const int64_t* key);
  uint64_t (*insert)(NativeContext*, const TableLayout*, const int64_t* key);
  uint64_t (*find_hashed)(NativeContext*, const TableLayout*, int64_t hash);
  uint64_t (*find_kept)(NativeContext*, const TableLayout*, int64_t hash);
  void (*erase)(NativeContext*, const TableLayout*, const int64_t* key);
  void (*copy_rows)(NativeContext*, const TableLayout* from, const TableLayout* to, int64_t* room_for_key);
  void (*erase_rows)(NativeContext*, const TableLayout*);
  int64_t (*load)(NativeContext*, uint32_t cell);
  void (*store)(NativeContext*, uint32_t cell, int64_t value);
  int64_t (*fetch_add)(NativeContext*, uint32_t cell, int64_t amount);
  void (*raise)(NativeContext*, uint32_t cell, int64_t value);
  void (*load_text)(NativeContext*, uint32_t cell, int64_t* to, uint64_t size);
  void (*store_text)(NativeContext*, uint32_t cell, const int64_t* from, uint64_t size);

  void (*put_words)(NativeContext*, const int64_t* words, uint64_t count);
  void (*put_short_text)(NativeContext*, const int64_t* text, uint64_t size);
  uint64_t (*put_bytes)(NativeContext*, uint64_t address, uint64_t bytes, uint64_t most);
  uint64_t (*put_string)(NativeContext*, uint64_t address, uint64_t most);
  void (*put_stack)(NativeContext*, uint64_t most_bytes);
  uint64_t (*emit)(NativeContext*, const int64_t* words, uint64_t count);
};

namespace routines {

inline uint64_t row_or_zero(const SharedTable& table, uint32_t row) {
  return row != 0 ? table.values_of(row) : 0;
}

inline uint64_t find(NativeContext* context, const TableLayout* layout, const int64_t* key) {
  SharedTable table{*layout, *context->transaction};
  return row_or_zero(table, table.find(key));
}

inline uint64_t insert(NativeContext* context, const TableLayout* layout, const int64_t* key) {
  SharedTable table{*layout, *context->transaction};
  return row_or_zero(table, table.insert(key));
}

inline uint64_t find_hashed(NativeContext* context, const TableLayout* layout, int64_t hash) {
  SharedTable table{*layout, *context->transaction};
  return row_or_zero(table, table.find_hashed(hash));
}

inline uint64_t find_kept(NativeContext* context, const TableLayout* layout, int64_t hash) {
  const SharedTable table{*layout, *context->transaction};
  return row_or_zero(table, table.find_kept(hash));
}

inline void erase(NativeContext* context, const TableLayout* layout, const int64_t* key) {
  SharedTable{*layout, *context->transaction}.erase(key);
}

inline void copy_rows(NativeContext* context, const TableLayout* from, const TableLayout* to, int64_t* key) {
  Transaction& cells = *context->transaction;
  SharedTable source{*from, cells};
  SharedTable copy{*to, cells};
  for (uint32_t row = source.rows_made(); row != 0; --row) {
    if (!source.is_in_use(row)) continue;
    source.read_key(row, key);
    const uint32_t made = copy.insert(key);
    for (uint32_t at = 0; made != 0 && at < from->words * sizeof(Cell); at += sizeof(Cell))
      cells.change(copy.values_of(made) + at, cells.load(source.values_of(row) + at));
  }
}

inline void erase_rows(NativeContext* context, const TableLayout* layout) {
  SharedTable{*layout, *context->transaction}.erase_rows();
}

inline int64_t load(NativeContext* context, uint32_t cell) { return context->transaction->load(cell); }

inline void store(NativeContext* context, uint32_t cell, int64_t value) {
  context->transaction->store(cell, value);
}

inline int64_t fetch_add(NativeContext* context, uint32_t cell, int64_t amount) {
  return context->transaction->fetch_add(cell, amount);
}

inline void raise(NativeContext* context, uint32_t cell, int64_t value) {
  if (holds(Condition::below, load(context, cell), value)) store(context, cell, value);
}

inline void load_text(NativeContext* context, uint32_t cell, int64_t* to, uint64_t size) {
  texts::fill(to, size,
              [&](uint64_t at) { return load(context, cell + static_cast<uint32_t>(at * sizeof(Cell))); });
}

inline void store_text(NativeContext* context, uint32_t cell, const int64_t* from, uint64_t size) {
  for (uint32_t at = 0; at < size; ++at) context->transaction->change(cell + at * sizeof(Cell), from[at]);
}

inline void put_words(NativeContext* context, const int64_t* words, uint64_t count) {
  int64_t* to = context->event + context->event_words;
  for (uint64_t at = 0; at < count; ++at) to[at] = words[at];
  context->event_words += count;
}

inline void put_short_text(NativeContext* context, const int64_t* text, uint64_t size) {
  const uint64_t length = texts::length_of(text, size);
  context->event[context->event_words++] = static_cast<int64_t>(length);
  put_words(context, text, (length + 7) / 8);
}

// Completes a piece of an event, whose bytes are in place. A `length` of -1 says that they could not be read.
inline uint64_t end_piece(NativeContext* context, int64_t length) {
  int64_t* piece = context->event + context->event_words;
  piece[0] = length;
  if (length > 0 && length % 8 != 0)
    piece[1 + length / 8] = texts::first_bytes(piece[1 + length / 8], static_cast<uint64_t>(length % 8));
  context->event_words += static_cast<uint64_t>(1 + (length + 7) / 8);
  return length >= 0;
}

// A world has these members:
//   int64_t input(Input, int64_t which);
//   int64_t now_ns();
//   bool read(uint64_t address, void* to, size_t bytes);
//   int64_t read_string(uint64_t address, char* to, size_t most);   Returns its length, up to `most`, or -1.
//   void read_name(char* to);                                       Need not pad or terminate.
//   size_t read_stack(int64_t* to, size_t most);                    Returns the number of frames.
//   bool emit(const int64_t* words, size_t count);
template <typename World>
struct OfWorld {
  static World& world(NativeContext* context) { return static_cast<World&>(*context); }

  static int64_t input(NativeContext* context, Input kind, int64_t which) {
    return world(context).input(kind, which);
  }

  static int64_t time(NativeContext* context) { return world(context).now_ns(); }

  static ReadWord read(NativeContext* context, uint64_t address, uint64_t size) {
    int64_t value = 0;
    if (!world(context).read(address, &value, size)) return {0, 0};
    return {value, 1};
  }

  static uint64_t read_text(NativeContext* context, int64_t* to, uint64_t size, uint64_t address) {
    const int64_t length = world(context).read_string(address, reinterpret_cast<char*>(to), 8 * size);
    texts::cut(to, size, length > 0 ? static_cast<uint64_t>(length) : 0);
    return length >= 0;
  }

  static uint64_t read_all(NativeContext* context, int64_t* to, uint64_t size, uint64_t address,
                           uint64_t bytes) {
    bytes = std::min(bytes, 8 * size - 1);
    const bool is_read = bytes == 0 || world(context).read(address, to, bytes);
    texts::cut(to, size, is_read ? bytes : 0);
    return is_read;
  }

  static void read_name(NativeContext* context, int64_t* to, uint64_t size) {
    int64_t name[kNameCapacity / 8] = {};
    world(context).read_name(reinterpret_cast<char*>(name));
    texts::cut(name, kNameCapacity / 8, kNameCapacity - 1);
    texts::copy(to, size, name);
  }

  static uint64_t put_bytes(NativeContext* context, uint64_t address, uint64_t bytes, uint64_t most) {
    bytes = std::min(bytes, most);
    const bool is_read =
        bytes == 0 || world(context).read(address, context->event + context->event_words + 1, bytes);
    return end_piece(context, is_read ? static_cast<int64_t>(bytes) : -1);
  }

  static uint64_t put_string(NativeContext* context, uint64_t address, uint64_t most) {
    char* to = reinterpret_cast<char*>(context->event + context->event_words + 1);
    return end_piece(context,
                     std::min(world(context).read_string(address, to, most + 1), static_cast<int64_t>(most)));
  }

  static void put_stack(NativeContext* context, uint64_t most_bytes) {
    const size_t frames =
        world(context).read_stack(context->event + context->event_words + 1, most_bytes / 8);
    end_piece(context, static_cast<int64_t>(8 * frames));
  }

  static uint64_t emit(NativeContext* context, const int64_t* words, uint64_t count) {
    return world(context).emit(words, count);
  }
};

}  // namespace routines

template <typename World>
constexpr Routines kRoutinesOf = {
    .input = routines::OfWorld<World>::input,
    .time = routines::OfWorld<World>::time,
    .read = routines::OfWorld<World>::read,
    .read_text = routines::OfWorld<World>::read_text,
    .read_all = routines::OfWorld<World>::read_all,
    .read_name = routines::OfWorld<World>::read_name,
    .copy_text = texts::copy,
    .append_text = texts::append,
    .slice_text = texts::slice,
    .text_length = texts::length_of,
    .compare_texts = texts::compare,
    .find = routines::find,
    .insert = routines::insert,
    .find_hashed = routines::find_hashed,
    .find_kept = routines::find_kept,
    .erase = routines::erase,
    .copy_rows = routines::copy_rows,
    .erase_rows = routines::erase_rows,
    .load = routines::load,
    .store = routines::store,
    .fetch_add = routines::fetch_add,
    .raise = routines::raise,
    .load_text = routines::load_text,
    .store_text = routines::store_text,
    .put_words = routines::put_words,
    .put_short_text = routines::put_short_text,
    .put_bytes = routines::OfWorld<World>::put_bytes,
    .put_string = routines::OfWorld<World>::put_string,
    .put_stack = routines::OfWorld<World>::put_stack,
    .emit = routines::OfWorld<World>::emit,
};

}  // namespace sonde::ir
