// Ties loaded handlers to their sites. A descriptor owns each tie, so none outlives sonde.
#pragma once

#include "engine/bpf/loaded.h"
#include "kernel/perf/perf_event.h"
#include "kernel/perf/pmu.h"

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

// Without a link for many, each takes the kernel tens of milliseconds to remove.
constexpr size_t kMostSingleUprobes = 4096;

// Whom uprobes are for. With zeros they are for all processes.
struct UprobeScope {
  pid_t process = 0;
  pid_t thread = 0;  // One of its threads that is alive.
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
  Result<Refusals> to_program(const Loaded& handler, const Fd& file, std::span<const ProgramSite> sites,
                              UprobeScope scope);
  // A multi-uprobe link for one process asks for breakpoints in the memory of its first thread, and so gets
  // none once that has ended. This asks for them on behalf of another thread, and the link then sees the
  // hits.
  Result<void> hold_breakpoints(const Fd& file, std::span<const ProgramSite> sites, UprobeScope scope);

  // Lets go of the ties since `mark`, a former size().
  size_t size() const { return links_.size(); }
  void drop_since(size_t mark) { links_.resize(mark); }
  // `is_chosen` is given the process and the file's descriptor that a uprobe was attached with.
  void drop_uprobes(const std::function<bool(pid_t process, int file)>& is_chosen);

  // Returns that the kernel had no room to follow, and hits that came within a handler.
  uint64_t misses() const;

 private:
  struct Link {
    Fd event;
    Fd link;
    pid_t process = 0;  // These two are a uprobe's.
    int file = -1;
    bool is_kprobe = false;
  };

  static void close_all(std::vector<Link> links);
  Result<perf_event_attr> uprobe_attributes(const std::string& path, const ProgramSite& site) const;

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
