// The kernel's function_graph tracer, read as it runs.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <deque>

#include "engine/ftrace/instance.h"
#include "kernel/events/record_decoder.h"
#include "kernel/events/ring_page.h"
#include "kernel/running_kernel.h"
#include "model/graph/call_nester.h"

namespace sonde {

class KernelGraph {
 public:
  // Times are by the monotonic clock.
  static Result<std::unique_ptr<KernelGraph>> create(ftrace::Settings settings, RunningKernel& kernel,
                                                     CallNester& calls);

  // With no threads, all but sonde. The instance is then ready to start.
  Result<void> trace(const std::vector<pid_t>& threads);
  ftrace::Instance& instance() { return *instance_; }

  // Passes on, in order, what happened before a time that has passed. Yields how many records those were.
  size_t advance(uint64_t time_ns);
  // Stops the tracer, passes on the rest, and undoes all.
  Result<void> finish(Losses& losses);

 private:
  struct Cpu {
    int number;
    Fd file;
    std::deque<std::string> pages;
    std::string current;
    RingPage page;
    bool has_record = false;
  };

  KernelGraph(RunningKernel& kernel, CallNester& calls);
  void fetch();
  bool next(Cpu& cpu) const;
  void deliver(const Cpu& cpu);

  RunningKernel& kernel_;
  CallNester& calls_;
  EventTypes types_;
  RecordDecoder decoder_;
  std::unique_ptr<ftrace::Instance> instance_;
  std::deque<Cpu> cpus_;
  uint64_t fetched_until_ = 0;
  absl::flat_hash_set<int32_t> named_;  // Since the latest fetch.
  LoggedEvent event_;
};

}  // namespace sonde
