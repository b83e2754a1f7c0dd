// Emits the handler code that builds records (ir/core/record.h) in the event buffer.
#pragma once

#include "ir/builder.h"
#include "ir/core/record.h"
#include "model/events/snapshot.h"

namespace sonde {
class Binaries;
}

namespace sonde::ir {

// How much each record holds.
struct RecordOptions {
  uint32_t buffer_limit = 32;  // The bytes of a system call's buffer, and the elements of its arrays.
  uint32_t text_limit = 128;   // The bytes of a function's string.
  bool values = true;          // Otherwise events are only counted.
  bool descriptors = false;    // Record the file or socket behind each descriptor.
  bool names = false;          // Record the thread's name.
  bool times = true;
  bool entries_only = false;  // No call's end is sent.
  // If this is set, each call is recorded with its stack. The objects that hooks are in get added to it.
  Binaries* binaries = nullptr;
  bool unwinds = true;         // Otherwise only the program's innermost frame.
  bool counts_stacks = false;  // Each distinct stack is sent once, and after that the engine counts it.
  bool weighs = false;         // Predicate::shows holds the call's weight, and not values to show.

  bool has_stacks() const { return binaries != nullptr; }
};

// `head` is the kind and flags, and `lost` the count of events lost so far.
void begin_record(Builder& builder, Int head, Int lost, Int ids, Int time);

void add_chunk(Builder& builder, Int key, std::initializer_list<Int> words);
// Adds a chunk with the memory at `address`, cut to `most` bytes. Its size is -1 if it cannot be read.
void add_memory(Builder& builder, Int key, Int address, Int size, size_t most);
void add_string(Builder& builder, Int key, Int address, size_t most);
void add_thread_name(Builder& builder, const RecordOptions& options);

}  // namespace sonde::ir
