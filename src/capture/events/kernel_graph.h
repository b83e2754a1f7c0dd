// The kernel's function_graph tracer, read as it runs.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <deque>

#include "capture/live_run.h"
#include "engine/ftrace/instance.h"
#include "kernel/events/record_decoder.h"
#include "kernel/events/ring_page.h"
#include "kernel/running_kernel.h"
#include "model/graph/call_nester.h"

namespace sonde {

class KernelGraph final : public LiveSource {
 public:
  // The steps that `calls` gets are timed by the monotonic clock. A command that is itself the target is made
  // to start the tracer, through its `launch`, so that nothing of sonde's is traced before its exec.
  static Result<std::unique_ptr<KernelGraph>> create(ftrace::Settings settings, const Scope& scope,
                                                     Launch& launch, RunningKernel& kernel,
                                                     CallNester& calls);

  Result<void> attach(pid_t command) override;
  Result<void> start(pid_t command) override;

  // Passes on, in order, what happened before a time that has passed. Yields how many records those were.
  size_t advance(uint64_t time_ns);
  // Stops the tracer, passes on the rest, and undoes the changes to tracefs.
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

  KernelGraph(const Scope& scope, RunningKernel& kernel, CallNester& calls);
  void fetch();
  bool next(Cpu& cpu) const;
  void deliver(const Cpu& cpu);

  const Scope& scope_;
  RunningKernel& kernel_;
  CallNester& calls_;
  EventTypes types_;
  RecordDecoder decoder_;
  std::unique_ptr<ftrace::Instance> instance_;
  std::deque<Cpu> cpus_;
  uint64_t fetched_until_ = 0;
  absl::flat_hash_set<int32_t> named_;  // The threads whose names have been read since the latest fetch.
  LoggedEvent event_;
};

}  // namespace sonde
