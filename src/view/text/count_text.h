// Counts for people, laid out as perf stat does.
#pragma once

#include "base/files/sink.h"
#include "model/counts.h"

namespace sonde {

// Whether digits are grouped as the user's locale groups them.
enum class Digits { plain, grouped };

// `subject` follows "Performance counter stats for".
void write_count_table(Sink& out, const CountTable& table, std::string_view subject, Digits digits);

void write_interval_heading(Sink& out, const CountTable& table);
void write_interval(Sink& out, const CountTable& table, Digits digits);

}  // namespace sonde
