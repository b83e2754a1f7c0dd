// What a trace's -e, --filter and --show select: probes, and strace's qualified expressions.
#pragma once

#include "capture/events/trace_run.h"
#include "cli/options/options.h"

namespace sonde {

class TraceProbes {
 public:
  void add_options(Options& options);

  // Checks the syntax, and applies -e signal= and -e status=.
  Result<void> parse(EventOptions& events);
  // Settles bare names for the request's scope and command, and fills in its probes.
  Result<void> resolve(TraceRequest& request, RunningKernel& kernel) const;

  bool has_shows() const;

 private:
  struct Selected {
    Probe probe;
    std::string filter;
    std::vector<std::string> shows;
    ir::Predicate predicate;
  };

  Result<void> add_expression(const std::string& text, EventOptions& events);
  Result<void> add_syscalls(std::string_view set);

  std::vector<Options::Given> given_;
  std::vector<std::string> exclusions_;
  std::vector<Selected> selected_;
  std::vector<Probe> excluded_;
  bool has_syscall_set_ = false;
};

}  // namespace sonde
