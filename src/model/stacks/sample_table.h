// Samples added up by the keys that perf report sorts by.
#pragma once

#include "model/stacks/branches.h"

namespace sonde {

enum class SampleKey { comm, pid, cpu, dso, symbol, srcline, trace };

struct SampleOrder {
  std::vector<SampleKey> keys;
  bool children = false;  // Each caller has a row too, for all that ran beneath it.
  Toward toward = Toward::callees;
};

struct SampleRow {
  std::vector<std::string> cells;  // By key.
  Amount self;                     // The samples in which this row was the innermost frame.
  Branch all;          // The same, with the samples of its callees if SampleOrder::children is set.
  int32_t height = 0;  // The row's depth in one of its stacks. Of rows that tie, the outer comes first.
};

// The heaviest first.
std::vector<SampleRow> sample_rows(const Stacks& stacks, const StackSet& set, const SampleOrder& order);

std::string_view heading_of(SampleKey key);

}  // namespace sonde
