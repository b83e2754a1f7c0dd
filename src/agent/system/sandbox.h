// Keeps the agent from making a system call that the program's seccomp filters forbid.
//
// A filter is written for the program's own calls, and may kill the process for any other. The kernel does
// not say what a filter would do, so the agent keeps a copy of each one as it is installed, and runs the
// copies on each of its own calls. A call that they do not allow is not made, and fails with kForbidden.
// Filters belong to threads, but the agent holds every thread of the process to all of them.
#pragma once

#include <linux/filter.h>

#include "agent/system/system.h"
#include "agent/system/text.h"

namespace sonde::agent {

bool is_sandboxed();

// Whether sys() would make this call.
bool filters_allow(long number, const long* arguments);

template <typename... Args>
bool may_call(long number, Args... args) {
  const long words[6] = {as_word(args)...};
  return filters_allow(number, words);
}

// Whether one filter allows the call. The filter need not have been added.
bool filter_allows(const sock_fprog& filter, long number, const long* arguments);

// Call it before the kernel is given the filter.
void add_filter(const sock_fprog& filter);

// Waits for other threads' calls that were allowed before the latest filter was added.
void await_calls_in_progress();

// Filters outlive exec, so they are handed to the next program's agent as text, in the form that protocol.h
// describes.
size_t filters_text_size();
void write_filters(TextBuffer& text);
void read_filters(const char* text);

}  // namespace sonde::agent
