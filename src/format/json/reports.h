// The JSON of `stat`, `list` and `doctor`.
#pragma once

#include <memory>

#include "base/files/sink.h"
#include "model/checks.h"
#include "model/counts.h"
#include "model/listing.h"

namespace sonde {

// The lines of perf stat -j.
void write_count_lines(Sink& out, const CountTable& table);

// One document for a whole run, with any number of tables.
class CountDocument {
 public:
  explicit CountDocument(Sink& out);
  void add(const CountTable& table);
  void finish(const CountCaveats& caveats, std::span<const std::string> command);

 private:
  Sink& out_;
  bool empty_ = true;
  CountTable last_;  // The times and the number of runs so far, without any counts.
};

void write_listing_json(Sink& out, const Listing& listing);
void write_checks_json(Sink& out, std::string_view kernel_release, std::span<const Check> checks);

}  // namespace sonde
