// Translates filters for the kernel's own event filters, which need no BPF.
//
// The kernel's grammar looks like sonde's, and means something else: it cuts a constant to the size of the
// field, takes every argument of a system call as unsigned, and reads a pattern that begins with a digit or a
// ! in its own way. So the kernel is never given what the user wrote. A filter is split at its top-level &&.
// Each term that the kernel can evaluate exactly is rewritten in forms whose meaning is certain, and the
// other terms are left to sonde.
#pragma once

#include "ir/filter/filter_syntax.h"
#include "kernel/events/event_format.h"
#include "kernel/running_kernel.h"
#include "probe/syntax.h"

namespace sonde::ir {

// The two halves of a filter. An event must pass both.
struct DividedFilter {
  std::string for_kernel;  // Empty if the kernel has nothing to check.
  std::optional<Filter> for_sonde;
};

struct KernelFilterOptions {
  // Whether the kernel may compare strings behind pointers. It treats an unreadable string as a mismatch and
  // counts no loss, so this is only for a recording, where nothing else can read the string.
  bool follows_pointers = false;
  bool shares_thread_ids = true;  // sonde is in the first PID namespace.
};

DividedFilter divide_filter(const Filter& filter, const Tracepoint& event, std::span<const EventField> fields,
                            const KernelFilterOptions& options);

// Divides a filter for an event of the running kernel. The filter may be empty.
Result<DividedFilter> divide_filter(std::string_view filter, const Tracepoint& event, const Tracefs& tracefs,
                                    bool follows_pointers);

// Whether the kernel can do all of the filter, for every event that the probe names.
Result<bool> kernel_can_filter(std::string_view filter, const Probe& probe, RunningKernel& kernel,
                               bool follows_pointers);

}  // namespace sonde::ir
