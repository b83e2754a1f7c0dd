// The samples of a perf.data file, with their tasks' names and their places in code.
#pragma once

#include "base/mapping.h"
#include "format/perf/header.h"
#include "model/profile.h"
#include "target/kernel_names.h"
#include "target/unwinder.h"

namespace sonde::perf_data {

struct SymbolSources {
  std::string root;                     // Files are looked for beneath this folder.
  std::optional<std::string> kallsyms;  // The contents of a copy.
};

class Reader {
 public:
  static Result<std::unique_ptr<Reader>> open(Mapping file, SymbolSources sources);

  // In time order, once. `take` yields false to stop.
  Result<void> read(const std::function<bool(const Sample&)>& take);
  // The times of the first and the last sample. It takes the place of read().
  Result<std::pair<uint64_t, uint64_t>> read_span();

  // By Sample::event. A pipe's are known by its first sample.
  const std::vector<SampledEvent>& events();
  const Header& header() const { return header_; }
  Binaries& binaries() { return binaries_; }
  // After its symbols have been asked for.
  RunFacts facts() const;

 private:
  Reader(Mapping file, SymbolSources sources) : file_(std::move(file)), sources_(std::move(sources)) {}

  void prepare_names();
  Result<void> take_task_record(PerfRecord& record);
  bool set_stack(const PerfRecord& record, PerfSample& sample);
  // A group's leader stands for a sample of each counter that has moved.
  void for_each_reading(const PerfSample& from, const Header::Event& event,
                        const std::function<void(uint32_t event, uint64_t period)>& visit);

  Mapping file_;
  SymbolSources sources_;
  Header header_;
  Cursor records_{{}, ""};
  std::vector<SampledEvent> events_;
  RunFacts facts_;
  RunningKernel running_;
  Binaries binaries_;
  TaskHistory tasks_{binaries_, TaskHistory::Time::past};
  std::optional<KernelNames> kernel_names_;
  std::vector<CodePlace> stack_;
  Unwinder unwinder_{binaries_};
  StackCopy copy_;
  Truncations truncations_;
  absl::flat_hash_map<uint64_t, uint64_t> readings_;
  size_t mappings_ = 0;  // Of all processes.
  bool can_unwind_ = true;
};

}  // namespace sonde::perf_data
