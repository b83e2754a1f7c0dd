// What the agent does for a call besides counting and timing it: filters and histograms.
#pragma once

#include "agent/calls/thread.h"

namespace sonde::agent {

// The outcome of a function's tests at its entry.
struct Verdict {
  uint32_t passed = 1;
  uint32_t pending = 0;
  int64_t saved[kSavedValues];
};

// Null if every call of the function counts.
inline const Handler* handler_of(uint32_t function) {
  return function < process.handlers.size() / sizeof(const Handler*) ? process.handlers[function] : nullptr;
}

Verdict judge_entry(const Handler& handler, const Registers& registers);

// Where a function's probes are counted apart, adds one for each that passed.
void count_matches(Thread& thread, const Handler& handler, uint32_t totals, uint32_t passed);

// Keeps what a frame's return will need.
void await_return(Thread& thread, Frame& frame, const Verdict& verdict);

// As a call ends, by returning with these registers or, without them, in some other way. False if it turns
// out not to count; its time has then gone to its caller.
bool judge_end(Thread& thread, Frame& frame, int64_t duration, const Registers* returning);

}  // namespace sonde::agent
