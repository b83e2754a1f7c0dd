// Adds to each sample the pages of its stack that the kernel's own copy lacks.
//
// The kernel copies less than 64 KiB of a stack, and stops at the first page that was never touched. That
// cuts off the callers of any large frame, and most of a compiler's stacks. So a handler runs just before the
// kernel writes each sample. For most it finds that the kernel's copy will do. For the others it sends the
// missing pages to the same ring, where they arrive just ahead of their sample.
#pragma once

#include "engine/bpf/gate.h"
#include "engine/bpf/stacks/stack_pages.h"
#include "engine/perf/sampler.h"
#include "engine/perf/useful_pages.h"
#include "symbols/unwind/stack_copy.h"

namespace sonde::bpf {

class StackExtender {
 public:
  // The counters are the sampler's, and must not have started. `command` is a child held before its exec, or
  // zero.
  static Result<std::unique_ptr<StackExtender>> attach(perf::Sampler& sampler,
                                                       std::span<perf::SampledCounter> counters,
                                                       const Scope& scope, pid_t command,
                                                       RunningKernel& kernel);

  // Keeps the record if it carries pages from the handler, and returns whether it did.
  bool take(const PerfRecord& record);
  // After records have been lost, the pages that are held may belong to a lost sample.
  void drop_pages() { waiting_.clear(); }

  // Adds to `copy` the pages that were sent for a sample, and returns how many the handler tried to read. The
  // pages stay valid until the next take().
  size_t extend(const PerfSample& sample, StackCopy& copy);
  // Reports which pages the unwinder read or lacked in that copy, so that the handler sends those next time.
  void learn(std::span<const uint64_t> pages_read, std::optional<uint64_t> wanted);

  // Hits of tracepoints that the kernel dropped because they came during a handler.
  uint64_t misses() const;

 private:
  // The pages that have arrived for a CPU's next sample.
  struct Pages {
    int32_t tid = 0;
    uint64_t stack_pointer = 0;
    uint64_t top = 0;
    std::string bytes;
  };

  StackExtender(const Pmus& pmus, size_t most_pages) : attachments_(pmus), most_pages_(most_pages) {}
  Result<void> attach_to(perf::Sampler& sampler, perf::SampledCounter& counter, const Scope& scope,
                         pid_t command, RunningKernel& kernel);
  Result<const Loaded*> handler_for(Hook hook, int64_t kernel_bytes);
  ir::Program write_handler(Hook hook, int64_t kernel_bytes) const;

  Maps maps_;
  Attachments attachments_;
  std::unique_ptr<Gate> gate_;
  StackPages pages_;
  ir::Table ranges_;  // By stack pointer: what to copy. Each word is an address plus a number of pages.
  std::map<Hook, Loaded> handlers_;
  perf::SampledCounter output_;

  size_t most_pages_;
  perf::UsefulPages useful_{most_pages_};
  absl::flat_hash_map<int32_t, Pages> waiting_;  // By CPU.
  perf::UsefulPages::Outcome latest_{};
};

}  // namespace sonde::bpf
