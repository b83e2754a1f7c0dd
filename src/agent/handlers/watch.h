// What the agent does for a call besides counting and timing it: filters and histograms.
#pragma once

#include "agent/calls/thread.h"

namespace sonde::agent {

// The outcome of a function's predicates at its entry, with a bit for each predicate.
struct Verdict {
  uint32_t passed = 1;
  uint32_t pending = 0;
  int64_t saved[kSavedValues];
};

// The function's Handler, or null if its hook only counts.
inline const Handler* handler_of(uint32_t function) {
  return function < process.handlers.size() / sizeof(const Handler*) ? process.handlers[function] : nullptr;
}

Verdict filter_entry(const Handler& handler, const Registers& registers);

// Where a function's probes are counted apart, adds one for each that passed.
void count_matches(Thread& thread, const Handler& handler, uint32_t totals, uint32_t passed);

// Keeps what a frame's return will need.
void await_return(Thread& thread, Frame& frame, const Verdict& verdict);

// Decides the pending predicates as a call ends. `returning` is null if it ended without returning. False if
// the call turns out not to count; its time has then gone to its caller.
bool filter_end(Thread& thread, Frame& frame, int64_t duration, const Registers* returning);

}  // namespace sonde::agent
