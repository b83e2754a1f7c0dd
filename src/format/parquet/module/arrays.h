// The columns of a batch as Arrow's arrays, over the bytes that sonde sent.
#pragma once

#include <arrow/api.h>

#include <span>

#include "format/parquet/wire.h"
#include "model/rows/column.h"

namespace sonde::parquet_module {

class Pieces {
 public:
  explicit Pieces(std::shared_ptr<arrow::Buffer> body) : body_(std::move(body)) {}

  bool at_end() const { return next_ >= body_->size(); }
  arrow::Result<std::shared_ptr<arrow::Buffer>> take();

 private:
  std::shared_ptr<arrow::Buffer> body_;
  int64_t next_ = 0;
};

enum class Dictionaries { all_texts, enumerators };
std::shared_ptr<arrow::Schema> schema_of(std::span<const Column> columns, Dictionaries which);

// All of its texts are in dictionaries.
arrow::Result<std::shared_ptr<arrow::Array>> read_array(const Column& column, int64_t rows, Pieces& pieces);

}  // namespace sonde::parquet_module
