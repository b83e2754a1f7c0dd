// Stops timing the functions that timing would disturb.
//
// Two clock readings cost more than most calls do, and change what those calls cost. So each function is
// reviewed after every few timed calls. If they were short, and the program as a whole has made more timed
// calls than its budget allows, the function is throttled: the thread gives it a counter, which its stub
// increments without entering the agent. Its time then lies within the self time of the timed call around
// it, and sonde divides that by sampling the stack.
#pragma once

#include "agent/calls/thread.h"

namespace sonde::agent {

// How many calls a function gets between its reviews.
int32_t calls_between_reviews();

// Throttles the function if it is due for review and proves too short. Call within an Event, at an entry.
void review_function(Thread& thread, uint32_t function, uint32_t totals);

// Logs, for the sampler, that the time up to `end` was charged to `node`. The thread must have a log.
void log_interval(Thread& thread, uint32_t node, uint64_t end);

// Counts a call of a function that can never be timed, and throttles the function at once.
void count_without_timing(Thread& thread, uint32_t function);

}  // namespace sonde::agent
