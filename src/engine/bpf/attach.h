// Attaches loaded handlers to their sites. A descriptor owns each link, so none outlives sonde.
#pragma once

#include <atomic>
#include <thread>

#include "engine/bpf/loaded.h"
#include "kernel/perf/perf_event.h"
#include "kernel/perf/pmu.h"
#include "probe/emulated_entry.h"

namespace sonde::bpf {

struct KernelSite {
  uint64_t address;
  uint64_t number;  // What Input::site yields there.
};

struct ProgramSite {
  uint64_t offset;               // In the file.
  uint64_t semaphore;            // The file offset of a marker's semaphore, or zero.
  uint64_t number;               // What Input::site yields there.
  bool is_plain_return = false;  // See ProbePoint.
  bool is_plain_entry = false;   // The site is a function's entry, and nothing else.
  EntryShift shift;              // How far `offset` has been moved from that entry.
};

// Without multi-uprobe links, the kernel takes tens of milliseconds to remove each uprobe.
constexpr size_t kMostSingleUprobes = 4096;

// The process that uprobes are placed in. Zeros mean all processes.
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

  // These return the multi-probe hook if a trial shows that this kernel has it, and otherwise Hook::probe.
  Hook hook_for_kernel_functions();
  Hook hook_for_programs();
  // Returns what Loaded::load() needs to emulate `ret` at these sites (calls/returns.h), if that is possible.
  std::optional<ReturnLayout> returns_for(std::span<const ProgramSite> sites, RunningKernel& kernel);

  // `name` is null for a Hook::system_call handler, whose tracepoint was chosen when it was loaded.
  Result<void> to_raw_tracepoint(const Loaded& handler, const char* name);
  Result<void> to_tracepoint(const Loaded& handler, uint64_t id, uint64_t number);
  // Runs the handler at each sample of an event on these CPUs, or at each occurrence if it has no period.
  Result<void> to_perf_event(const Loaded& handler, perf_event_attr attributes, std::span<const int> cpus,
                             uint64_t number);
  Result<void> to_typed_function(const Loaded& handler, Hook hook, uint64_t number);
  // These two report single bad sites as refusals, and fail only for a cause that would stop any site.
  Result<Refusals> to_kernel_functions(const Loaded& handler, std::span<const KernelSite> sites,
                                       bool on_return);
  Result<Refusals> to_program(const Loaded& handler, const Fd& file, std::span<const ProgramSite> sites,
                              UprobeScope scope);
  // A multi-uprobe link for one process asks for breakpoints in the memory of its first thread, and so gets
  // none once that thread has ended. This asks for them on behalf of another thread, so that the link sees
  // hits.
  Result<void> hold_breakpoints(const Fd& file, std::span<const ProgramSite> sites, UprobeScope scope);

  // drop_since() closes the links that were made after size() returned `mark`.
  size_t size() const { return links_.size(); }
  void drop_since(size_t mark) { links_.resize(mark); }
  // `is_chosen` is given the process and the file's descriptor that a uprobe was attached with.
  void drop_uprobes(const std::function<bool(pid_t process, int file)>& is_chosen);
  // Closes some of the file's links that were made before `mark`, on another thread, since that is slow.
  // `is_chosen` is given the number of a link's first site.
  void retire_uprobes(const Fd& file, size_t mark, const std::function<bool(uint64_t number)>& is_chosen);
  bool is_retiring() const { return retirements_ != 0; }

  // Counts the hits that multi-kprobe links missed: returns with no room to follow them, and nested hits.
  uint64_t misses() const;

 private:
  struct Link {
    Fd event;
    Fd link;
    pid_t process = 0;  // Only a uprobe has `process`, `file` and `number`.
    int file = -1;
    uint64_t number = 0;
    bool is_kprobe = false;
  };

  static void close_all(std::vector<Link> links);
  Result<perf_event_attr> uprobe_attributes(const std::string& path, const ProgramSite& site) const;

  Result<void> to_event(const Loaded& handler, const perf_event_attr& attributes, pid_t pid, int cpu,
                        uint64_t number);
  Result<perf_event_attr> probe_attributes(const char* pmu, bool on_return) const;

  const Pmus& pmus_;
  std::vector<Link> links_;
  std::vector<std::thread> retiring_threads_;
  std::atomic<int> retirements_ = 0;  // How many of those threads are still at work.
  std::optional<Hook> for_kernel_;
  std::optional<Hook> for_programs_;
  std::optional<std::optional<ReturnLayout>> returns_;
};

// Opens the kernel's BTF object for a loaded module. The descriptor is invalid if there is none.
Fd open_module_types(std::string_view module);

}  // namespace sonde::bpf
