// sonde-parquet: turns the batches that sonde sends into Parquet files, and sends those back. It is a program
// and not a library because Arrow's builds need a newer libstdc++ than sonde has loaded.
#include <arrow/api.h>
#include <arrow/io/api.h>
#include <arrow/ipc/writer.h>
#include <arrow/util/base64.h>
#include <parquet/arrow/writer.h>

#include <cstdio>
#include <cstring>
#include <map>

#include "format/parquet/module/arrays.h"

namespace sonde::parquet_module {
namespace {

using arrow::Status;
using parquet_wire::Head;
using parquet_wire::Message;

Status send(Message message, uint32_t table, std::string_view bytes) {
  const Head head{message, table, bytes.size()};
  const bool is_sent = std::fwrite(&head, sizeof head, 1, stdout) == 1 &&
                       std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() &&
                       std::fflush(stdout) == 0;
  return is_sent ? Status::OK() : Status::IOError("sonde has gone");
}

// Holds what is written until it is taken.
class Outbox final : public arrow::io::OutputStream {
 public:
  using OutputStream::Write;
  Status Write(const void* data, int64_t size) override {
    held_.append(static_cast<const char*>(data), static_cast<size_t>(size));
    position_ += size;
    return Status::OK();
  }
  arrow::Result<int64_t> Tell() const override { return position_; }
  Status Close() override { return Status::OK(); }
  bool closed() const override { return false; }

  std::string take() { return std::exchange(held_, {}); }

 private:
  std::string held_;
  int64_t position_ = 0;
};

class Table {
 public:
  Status begin(Pieces& pieces) {
    while (!pieces.at_end()) {
      ARROW_ASSIGN_OR_RAISE(const auto name, pieces.take());
      ARROW_ASSIGN_OR_RAISE(const auto kind, pieces.take());
      if (kind->size() != 2) return Status::Invalid("a column has no type");
      columns_.push_back({name->ToString(), ColumnType{kind->data()[0]}, Column::Form{kind->data()[1]}});
    }
    parquet::WriterProperties::Builder properties;
    properties.compression(parquet::Compression::ZSTD)
        ->max_row_group_length(INT32_MAX)
        ->write_batch_size(1 << 16);
    for (const Column& column : columns_) {
      if (column.name == "time_ns")
        properties.disable_dictionary(column.name)
            ->encoding(column.name, parquet::Encoding::DELTA_BINARY_PACKED);
    }
    schema_ = schema_of(columns_, Dictionaries::all_texts);
    ARROW_ASSIGN_OR_RAISE(writer_, parquet::arrow::FileWriter::Open(*schema_, arrow::default_memory_pool(),
                                                                    outbox_, properties.build()));
    return Status::OK();
  }

  // Writes the batch as one row group.
  Status add_rows(Pieces& pieces) {
    ARROW_ASSIGN_OR_RAISE(const auto count, pieces.take());
    int64_t rows = 0;
    std::memcpy(&rows, count->data(), std::min<size_t>(sizeof rows, count->size()));
    arrow::ArrayVector arrays;
    for (const Column& column : columns_) {
      ARROW_ASSIGN_OR_RAISE(arrays.emplace_back(), read_array(column, rows, pieces));
    }
    return writer_->WriteTable(*arrow::Table::Make(schema_, arrays, rows), rows);
  }

  // The schema tells Arrow's readers to keep enumerators, and only those, as categories.
  Status end(const std::string& facts) {
    ARROW_ASSIGN_OR_RAISE(const auto schema,
                          arrow::ipc::SerializeSchema(*schema_of(columns_, Dictionaries::enumerators)));
    ARROW_RETURN_NOT_OK(writer_->AddKeyValueMetadata(arrow::key_value_metadata(
        {"sonde", "ARROW:schema"}, {facts, arrow::util::base64_encode(schema->ToString())})));
    return writer_->Close();
  }

  Status send_output(uint32_t number) { return send(Message::output, number, outbox_->take()); }

 private:
  std::vector<Column> columns_;
  std::shared_ptr<arrow::Schema> schema_;
  std::shared_ptr<Outbox> outbox_ = std::make_shared<Outbox>();
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
};

Status serve() {
  std::map<uint32_t, Table> tables;
  for (Head head{}; std::fread(&head, sizeof head, 1, stdin) == 1;) {
    ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::Buffer> body,
                          arrow::AllocateBuffer(static_cast<int64_t>(head.size)));
    if (std::fread(body->mutable_data(), 1, head.size, stdin) != head.size) break;
    Pieces pieces{body};
    if (head.message == Message::table) {
      ARROW_RETURN_NOT_OK(tables[head.table].begin(pieces));
    } else if (head.message == Message::rows && tables.contains(head.table)) {
      ARROW_RETURN_NOT_OK(tables[head.table].add_rows(pieces));
      ARROW_RETURN_NOT_OK(tables[head.table].send_output(head.table));
    } else {
      ARROW_ASSIGN_OR_RAISE(const auto facts, pieces.take());
      for (auto& [number, table] : tables) {
        ARROW_RETURN_NOT_OK(table.end(facts->ToString()));
        ARROW_RETURN_NOT_OK(table.send_output(number));
      }
      return Status::OK();
    }
  }
  return Status::IOError("its input ended early");
}

// Parts of the library report by throwing.
Status serve_to_the_end() {
  try {
    return serve();
  } catch (const std::exception& failure) {
    return Status::UnknownError(failure.what());
  }
}

}  // namespace
}  // namespace sonde::parquet_module

int main(int count, char** words) {
  using namespace sonde;
  const arrow::Status status =
      count == 2 && std::string_view{words[1]} == parquet_wire::kVersion
          ? parquet_module::serve_to_the_end()
          : arrow::Status::Invalid("it is run only by the sonde that it was built with");
  if (!status.ok()) std::ignore = parquet_module::send(parquet_wire::Message::failure, 0, status.message());
  return status.ok() ? 0 : 1;
}
