// What there is to probe.
#pragma once

#include "kernel/running_kernel.h"
#include "model/listing.h"
#include "probe/syntax.h"
#include "target/code/file_view.h"

namespace sonde {

class Lister {
 public:
  // `detailed` adds fields and prototypes.
  Lister(RunningKernel& kernel, const FileView& view, bool detailed)
      : kernel_(kernel), view_(view), detailed_(detailed) {}

  // `word` is a kind, such as "tracepoint" or "clocks", or a list of probes. Every probe must match.
  Result<void> add(const std::string& word);
  // Adds every counter and tracepoint.
  void add_events();

  Listing take() { return std::move(listing_); }

 private:
  Result<void> add_probe(const Probe& probe);
  Result<void> add_bare_name(const Probe& probe);
  void add_counters(CounterKind kind, const std::string& pattern = "*");
  void add_pmu_events(const std::string& pattern = "*");
  void add_tracepoints(const std::vector<Tracepoint>& tracepoints);
  void add_fields(const Tracepoint& tracepoint, Listed& entry);
  Result<void> add_syscalls(const std::string& pattern);
  Result<void> add_kernel_functions(const std::string& pattern);
  Result<void> add_program_functions(const Probe& probe);
  Result<void> add_markers(const Probe& probe);
  Result<void> add_choices(ListedKind kind);
  void note(std::string text);

  RunningKernel& kernel_;
  const FileView& view_;
  bool detailed_;
  Listing listing_;
};

}  // namespace sonde
