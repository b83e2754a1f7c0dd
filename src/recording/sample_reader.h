// Reads the selected samples of a recording, one by one or as stacks or rows.
#pragma once

#include "model/rows/row.h"
#include "model/stacks/sample_table.h"
#include "recording/input_formats.h"
#include "recording/selection.h"

namespace sonde {

// A reader goes through its samples once, so call only one of the methods that read.
class SampleReader {
 public:
  // `input` must hold samples, and outlive the reader.
  static Result<SampleReader> open(const InputFile& input, const ReadOptions& options, Selection selection);

  SampleSource& source() { return *source_; }

  // Gives every sample to `take`, until that yields false. selects() tells which of them are wanted.
  Result<void> read_all(const std::function<bool(const Sample&)>& take);
  bool selects(const Sample& sample, const SampledEvent& event) {
    return is_in_range(sample, event) && is_wanted(sample);
  }
  // Call this after read_all(). It fails if the selection asked for something that the file lacks.
  Result<void> check_selection();

  // A pipe names its machine only by the first sample, so the sink is not opened until one is selected.
  Result<void> add_rows(const std::function<Result<RowSink*>(const std::string& host)>& open_sink);

  // Adds up equal stacks, but keeps apart those that differ in one of `keys`. If `keys` is empty,
  // `may_sort_by_trace` is set and every event is a tracepoint, then `keys` becomes the printed text, as in
  // perf.
  Result<Stacks> stacks(std::vector<SampleKey>& keys, bool may_sort_by_trace);

 private:
  SampleReader(const InputFile& input, std::unique_ptr<SampleSource> source, FrameDetail detail,
               Selection selection)
      : input_(input), source_(std::move(source)), detail_(detail), selection_(std::move(selection)) {}

  // A sample that is out of range counts for nothing. One that is in range but unwanted still counts toward
  // the total that percentages are taken of.
  bool is_in_range(const Sample& sample, const SampledEvent& event) const;
  bool is_wanted(const Sample& sample);
  bool is_wanted(const Frame& frame) const;
  bool is_wanted(CodePlace place);

  const InputFile& input_;
  std::unique_ptr<SampleSource> source_;
  FrameDetail detail_;
  Selection selection_;
  absl::flat_hash_map<CodePlace, bool> wanted_places_;
};

}  // namespace sonde
