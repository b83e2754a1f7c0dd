// The samples of a perf.data file, with their tasks' names and their places in code.
#pragma once

#include "base/mapping.h"
#include "format/perf/header.h"
#include "model/stacks/sample.h"
#include "target/code/kernel_names.h"
#include "target/code/unwinder.h"

namespace sonde::perf_data {

struct SymbolSources {
  std::string root;                     // Files are looked for beneath this folder.
  std::optional<std::string> kallsyms;  // The text of a copy of /proc/kallsyms.
};

class Reader final : public SampleSource {
 public:
  static Result<std::unique_ptr<Reader>> open(Mapping file, SymbolSources sources);

  // The samples come in time order.
  Result<void> read(const std::function<bool(const Sample&)>& take) override;
  Result<std::pair<uint64_t, uint64_t>> read_span() override;
  const std::vector<SampledEvent>& events() override;
  Binaries& binaries() override { return binaries_; }
  Description description() const override { return header_.description(); }
  RunFacts facts() const override;

 private:
  Reader(Mapping file, SymbolSources sources) : file_(std::move(file)), sources_(std::move(sources)) {}

  void prepare_names();
  Result<void> take_task_record(PerfRecord& record);
  bool set_stack(const PerfRecord& record, PerfSample& sample);
  // A sample of a group's leader carries the values of all its counters, and stands for a sample of each one
  // that has changed.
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
  size_t mappings_ = 0;  // The number of mappings of all processes together.
  bool can_unwind_ = true;
};

}  // namespace sonde::perf_data
