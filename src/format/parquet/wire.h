// What sonde and its Parquet module say to each other, on the module's standard input and output.
//
// Each message is a Head and `size` bytes. Those to the module are made of pieces: each is a length of eight
// bytes and then its contents, padded to a multiple of eight.
#pragma once

#include <cstdint>

namespace sonde::parquet_wire {

// Both programs come from one build. This only catches a module that an upgrade left behind.
constexpr const char* kVersion = "wire-1";

enum class Message : uint32_t {
  table,    // For each column: its name; its ColumnType and Column::Form.
  rows,     // Their number. For each column: which rows are null, as bits; where each list ends; the values,
            // which for texts are numbers; where each distinct text ends; those texts.
  end,      // The run's facts as JSON, which go into every file's metadata.
  output,   // From the module: more of the table's file.
  failure,  // From the module: why it gives up.
};

struct Head {
  Message message;
  uint32_t table;
  uint64_t size;
};

constexpr uint64_t padded(uint64_t size) { return (size + 7) / 8 * 8; }

}  // namespace sonde::parquet_wire
