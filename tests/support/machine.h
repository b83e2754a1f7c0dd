// Runs handlers in a test: tables in memory, events in a ring, and the test's own address space.
#pragma once

#include <map>
#include <span>

#include "ir/core/ring.h"
#include "ir/program.h"

namespace sonde::ir {

class Machine {
 public:
  using Rows = std::map<std::vector<int64_t>, std::vector<int64_t>>;

  Machine(std::vector<Table> tables, Ring events)
      : tables_(std::move(tables)), rows_(tables_.size()), events_(events) {}

  // `words` are what Input::word yields. Returns the handler's frame as it ended.
  std::vector<int64_t> run(const Program& program, std::span<const int64_t> words = {});

  // The rows by key. An array has only the rows that a handler has asked for.
  const Rows& rows(const Table& table) const { return rows_[table.number]; }

  // What interpret() asks of a world.
  int64_t input(Input input, int64_t which) const;
  static bool read(uint64_t address, void* to, size_t size);
  static bool read_text(uint64_t address, char* to, size_t capacity);
  static void read_name(char* to);
  int64_t* find(size_t table, const int64_t* key, size_t words, bool make);
  void erase(size_t table, const int64_t* key, size_t words) { rows_[table].erase({key, key + words}); }
  bool emit(const int64_t* words, size_t count) { return events_.write(words, count); }
  int64_t* event_buffer() { return event_buffer_.data(); }

 private:
  std::vector<Table> tables_;
  std::vector<Rows> rows_;
  Ring events_;
  std::span<const int64_t> words_;
  std::vector<int64_t> event_buffer_;
};

}  // namespace sonde::ir
