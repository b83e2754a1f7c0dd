// The rows of one table, column by column, until they are sent.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "model/rows/row.h"

namespace sonde::parquet_file {

class Batch {
 public:
  explicit Batch(const RowType& type);

  // The row's own members come first. A field whose name is taken has "arg_" before it.
  const std::vector<Column>& columns() const { return columns_; }
  size_t rows() const { return rows_; }
  size_t bytes() const { return bytes_; }

  // Yields the number of bytes that the batch has grown by.
  size_t add(const Row& row);
  // Yields the pieces of a `rows` message, as wire.h describes it. They are valid until clear().
  std::vector<std::string_view> pieces() const;
  void clear();

 private:
  // The values of one column.
  class Store {
   public:
    explicit Store(const Column& column);

    void add_number(uint64_t number) {
      values_.put({reinterpret_cast<const char*>(&number), sizeof number});
      values_.cut(values_.size() - sizeof number + width_);
    }
    void add_text(std::string_view text);
    void add_null(size_t row);
    void add_cell(const Cells& cells, const Cell& cell, size_t row);
    void add_pieces(std::vector<std::string_view>& pieces) const;

   private:
    size_t width_;
    bool is_single_;
    bool is_textual_;
    std::string nulls_;
    std::vector<int32_t> ends_{0};
    TextBuffer values_;
    std::vector<int32_t> text_ends_{0};
    std::string texts_;
    absl::flat_hash_map<std::string, int32_t> numbers_;  // The number of each distinct text.
    std::pair<std::string, int32_t> latest_{"", -1};
  };

  RowType::Has has_;
  std::vector<Column> columns_;
  std::vector<Store> stores_;
  uint64_t rows_ = 0;
  size_t bytes_ = 0;
};

}  // namespace sonde::parquet_file
