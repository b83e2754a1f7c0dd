// Ties loaded handlers to their sites. A descriptor owns each tie, so none outlives sonde.
#pragma once

#include "engine/bpf/loaded.h"
#include "kernel/perf_event.h"
#include "kernel/pmu.h"

namespace sonde::bpf {

struct KernelSite {
  uint64_t address;
  uint64_t number;  // What Input::site yields there.
};

struct ProgramSite {
  uint64_t offset;  // In the file, as is the semaphore's, or zero.
  uint64_t semaphore;
  uint64_t number;
  bool is_plain_return = false;  // As a ProbePoint is.
};

// The sites that the kernel refused, by their index, each with its errno.
using Refusals = std::map<size_t, int>;

class Attachments {
 public:
  explicit Attachments(const Pmus& pmus) : pmus_(pmus) {}
  Attachments(const Attachments&) = delete;
  Attachments& operator=(const Attachments&) = delete;
  ~Attachments();

  // The hook that serves many such sites at least cost on this kernel, found by trying.
  Hook hook_for_kernel_functions();
  Hook hook_for_programs();
  // What to load the handler of these sites with, so that it does their returns.
  std::optional<ReturnLayout> returns_for(std::span<const ProgramSite> sites, RunningKernel& kernel);

  // A system_call handler knows its own, and takes no name.
  Result<void> to_raw_tracepoint(const Loaded& handler, const char* name);
  Result<void> to_tracepoint(const Loaded& handler, uint64_t id, uint64_t number);
  // On each of the CPUs: at each sample of an event, or each occurrence if it has no period.
  Result<void> to_perf_event(const Loaded& handler, perf_event_attr attributes, std::span<const int> cpus,
                             uint64_t number);
  Result<void> to_typed_function(const Loaded& handler, Hook hook, uint64_t number);
  // These fail only where the kernel can take no site at all.
  Result<Refusals> to_kernel_functions(const Loaded& handler, std::span<const KernelSite> sites,
                                       bool on_return);
  // In one process, or in all for a `pid` of zero.
  Result<Refusals> to_program(const Loaded& handler, const Fd& file, std::span<const ProgramSite> sites,
                              pid_t pid);

  // Lets go of the ties since `mark`, a former size().
  size_t size() const { return links_.size(); }
  void drop_since(size_t mark) { links_.resize(mark); }
  void drop_process(pid_t pid);

  // Returns that the kernel had no room to follow, and hits that came within a handler.
  uint64_t misses() const;

 private:
  struct Link {
    Fd event;
    Fd link;
    pid_t pid = 0;
  };

  Result<void> to_event(const Loaded& handler, const perf_event_attr& attributes, pid_t pid, int cpu,
                        uint64_t number);
  Result<perf_event_attr> probe_attributes(const char* pmu, bool on_return) const;

  const Pmus& pmus_;
  std::vector<Link> links_;
  std::optional<Hook> for_kernel_;
  std::optional<Hook> for_programs_;
  std::optional<std::optional<ReturnLayout>> returns_;
};

// The BTF of a loaded module, as the kernel holds it.
Fd open_module_types(std::string_view module);

}  // namespace sonde::bpf
