#pragma once

#include "base/files/sink.h"
#include "model/counts.h"

namespace sonde {

// Writes the lines of perf stat -x, whose fields depend on the options.
void write_separated_counts(Sink& out, const CountTable& table, std::string_view separator);

// These two write a table whose columns are always the same.
void write_count_csv_heading(Sink& out);
void write_count_csv(Sink& out, const CountTable& table);

}  // namespace sonde
