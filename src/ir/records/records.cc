#include "ir/records/records.h"

namespace sonde::ir {

void begin_record(Builder& builder, Int head, Int lost, Int ids, Int time) {
  for (const Int word : {head | lost << record::kLostShift, ids, time}) builder.put(word);
}

void add_chunk(Builder& builder, Int key, std::initializer_list<Int> words) {
  builder.put(key);
  builder.put(std::ssize(words) * 8);
  for (const Int word : words) builder.put(word);
}

void add_memory(Builder& builder, Int key, Int address, Int size, size_t most) {
  const Label past = builder.label();
  builder.put(key);
  builder.put_bytes(address, size, most, past);
  builder.place(past);
}

void add_string(Builder& builder, Int key, Int address, size_t most) {
  const Label past = builder.label();
  builder.put(key);
  builder.put_string(address, most, past);
  builder.place(past);
}

void add_thread_name(Builder& builder, const RecordOptions& options) {
  if (!options.names) return;
  builder.put(chunk::kThreadName);
  builder.put(kNameCapacity);
  builder.put(builder.thread_name());
}

}  // namespace sonde::ir
