// Rows as Parquet: one type of them in a file, or every type in a dataset.
#pragma once

#include <memory>

#include "base/files/sink.h"
#include "model/rows/row.h"

namespace sonde::parquet_file {

struct Options {
  // Batches wait in a temporary file until the end, so that the module neither slows a live run nor shows in
  // it.
  bool is_live = false;
  std::string spool_folder = ".";
};

// A second type of row is an error; in a live run, whose rows cannot be had again, it is counted and left
// out.
Result<std::unique_ptr<RowSink>> open_file(std::unique_ptr<Sink> out, const Options& options);

// FOLDER/EVENT/host=HOST/part-ID.parquet. The files appear at the end.
Result<std::unique_ptr<RowSink>> open_dataset(const std::string& folder, const std::string& host,
                                              unsigned mode, const Options& options);

}  // namespace sonde::parquet_file
