// Filters for the kernel's own event filters, which need no BPF.
//
// The kernel's grammar looks like sonde's, and means something else: it cuts a constant to the size of the
// field, takes every argument of a system call as unsigned, and reads a pattern that begins with a digit or a
// ! in its own way. So it is never given what the user wrote. Each test that it can do exactly is written
// anew, in the forms whose meaning is certain, and the others are left to sonde.
#pragma once

#include "ir/filter/filter_syntax.h"
#include "kernel/events/event_format.h"
#include "kernel/running_kernel.h"
#include "probe/syntax.h"

namespace sonde::ir {

// An event passes if it passes both.
struct DividedFilter {
  std::string for_kernel;  // Empty if it has nothing to test.
  std::optional<Filter> for_sonde;
};

struct KernelFilterOptions {
  // The kernel takes text that it cannot read for a mismatch, and counts no loss. It is for a recording,
  // where nothing else can read that text.
  bool follows_pointers = false;
  bool shares_thread_ids = true;  // sonde is in the first PID namespace.
};

DividedFilter divide_filter(const Filter& filter, const Tracepoint& event, std::span<const EventField> fields,
                            const KernelFilterOptions& options);

// The same for an event of the running kernel, and a filter that may be empty.
Result<DividedFilter> divide_filter(std::string_view filter, const Tracepoint& event, const Tracefs& tracefs,
                                    bool follows_pointers);

// Whether the kernel can do all of the filter, for every event that the probe names.
Result<bool> kernel_can_filter(std::string_view filter, const Probe& probe, RunningKernel& kernel,
                               bool follows_pointers);

}  // namespace sonde::ir
