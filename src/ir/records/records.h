// Handler code that drafts records.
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
  bool descriptors = false;    // What each descriptor leads to.
  bool names = false;          // The thread's.
  bool times = true;
  bool entries_only = false;  // No call's end is sent.
  // If this is set, each call has its stack. Hooks' objects are added to it.
  Binaries* binaries = nullptr;
  bool unwinds = true;         // Otherwise only the program's innermost frame.
  bool counts_stacks = false;  // Each is sent once, and then counted where it is taken.
  bool weighs = false;         // A test's value to show is the call's weight.

  bool has_stacks() const { return binaries != nullptr; }
};

// `head` is the kind and flags, and `lost` the count of events lost so far.
void begin_record(Builder& builder, Int head, Int lost, Int ids, Int time);

void add_chunk(Builder& builder, Int key, std::initializer_list<Int> words);
// A chunk of the memory at `address`, cut to `most` bytes. It is marked as absent if it cannot be read.
void add_memory(Builder& builder, Int key, Int address, Int size, size_t most);
void add_string(Builder& builder, Int key, Int address, size_t most);
void add_thread_name(Builder& builder, const RecordOptions& options);

}  // namespace sonde::ir
