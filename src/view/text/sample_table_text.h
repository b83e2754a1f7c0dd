// Samples as perf report --stdio lays them out.
#pragma once

#include "base/files/sink.h"
#include "model/stacks/sample_table.h"

namespace sonde {

struct ChainStyle {
  enum class Layout { none, graph, fractal, flat, folded };
  enum class Value { percent, period, count };

  Layout layout = Layout::graph;
  double least_percent = 0.5;
  uint64_t most_chains = 0;  // The limit for each row's flat or folded chains. Zero for all.
  Value value = Value::percent;
  bool by_source = false;
};

struct SampleTableStyle {
  SampleOrder order;
  ChainStyle chains;
  double least_percent = 0;
  uint64_t most_rows = 0;  // Zero for all.
  bool shows_counts = false;
};

// The rows that are heavy enough to show, and their text. The browser uses this too.
class SampleTable {
 public:
  SampleTable(const Stacks& stacks, const StackSet& set, const SampleTableStyle& style);

  const std::vector<SampleRow>& rows() const { return rows_; }
  size_t rows_past_limit() const { return rows_past_limit_; }
  double percent(const Amount& amount) const {
    return total_ == 0 ? 0 : 100.0 * static_cast<double>(amount.weight) / static_cast<double>(total_);
  }
  // "Samples: 262  of event 'cpu-clock'".
  std::string title() const;
  std::string headings(bool as_rule = false) const;
  std::string line_of(const SampleRow& row) const;

 private:
  std::string join(const std::vector<std::string>& cells) const;

  const StackSet& set_;
  SampleTableStyle style_;
  uint64_t total_;
  std::vector<SampleRow> rows_;
  size_t rows_past_limit_ = 0;
  std::vector<size_t> widths_;
};

void write_sample_tables(Sink& out, const Stacks& stacks, const SampleTableStyle& style);

}  // namespace sonde
