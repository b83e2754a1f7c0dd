#include "agent/calls/throttling.h"

#include "agent/calls/call_tree.h"

namespace sonde::agent {
namespace {

// Times are in ticks, of which a nanosecond has two to four.
constexpr int32_t kCallsPerReview = 32;
// A timed call costs about a hundred ticks, so a function that is longer than this is hardly disturbed.
constexpr int64_t kShortCall = 12'000;
// The budget is a token bucket that gains one timed call in this many ticks.
constexpr uint64_t kTicksPerTimedCall = 100'000;
// The bucket holds this many calls, so that a short program is timed throughout.
constexpr uint64_t kBurst = 100'000;

// Takes one review's calls from the budget, and yields whether that is overdrawn. Threads may overwrite each
// other's update, which only delays the verdict.
bool overdraws_budget(uint64_t now) {
  const std::atomic_ref spent_until{process.header().budget_spent_until};
  const uint64_t seen = spent_until.load(std::memory_order_relaxed);
  if (seen > now + kBurst * kTicksPerTimedCall) return true;
  spent_until.store((seen > now ? seen : now) + kCallsPerReview * kTicksPerTimedCall,
                    std::memory_order_relaxed);
  return false;
}

// sonde finds a thread by its id.
bool can_be_sampled(const Thread& thread) {
  return thread.ids.tid != 0 && process.header().refuses_interrupts == 0;
}

bool open_log(Thread& thread) {
  ThreadRecord& record = *thread.record;
  const std::atomic_ref used{process.header().logs_used};
  if (record.log == 0 && used.load() < kMaxLogs) record.log = used.fetch_add(1) + 1;
  const uint32_t number = record.log - 1;
  if (number >= kMaxLogs || process.annex.logs.find(log_start(number + 1) - 1, Need::optional) == nullptr)
    return false;
  thread.log = &process.annex.logs[log_start(number)];
  // The time before the log began belongs to no node.
  thread.log[record.logged++ % log_length(number)] = {record.last, 0};
  signal_fence();
  thread.log_mask = log_length(number) - 1;
  return true;
}

// Whether the function's calls since its last review were short on average. It also records this review.
bool has_been_short(const Thread& thread, const Totals& totals, Node& reviewed) {
  const int64_t total = totals.total + (totals.active != 0 ? thread.record->clock - totals.since : 0);
  const int64_t since_review = total - reviewed.self;
  reviewed.self = total;
  return since_review < kCallsPerReview * kShortCall;
}

}  // namespace

int32_t calls_between_reviews() { return process.mode == Mode::throttled ? kCallsPerReview : INT32_MAX; }

void review_function(Thread& thread, uint32_t function, uint32_t totals_offset) {
  auto& totals = process.at<Totals>(totals_offset);
  const bool is_due = --totals.calls_to_review <= 0;
  if (is_due) totals.calls_to_review = calls_between_reviews();
  if (process.mode != Mode::throttled || function < kFirstFunction) return;
  // A new thread or a forked child throttles at once what any other has throttled.
  uint8_t* verdict = process.annex.throttled.find(function);
  if (verdict == nullptr) return;
  uint8_t& is_throttled = *verdict;
  if (!is_due && is_throttled == 0) return;
  const uint32_t counter = side_counter(*thread.record, totals_offset, kThrottledFunction);
  if (counter == 0) return;
  Node& reviewed = process.at<Node>(counter);
  if (is_throttled == 0) {
    const bool is_over_budget = overdraws_budget(thread.record->last);
    if (!has_been_short(thread, totals, reviewed) || !is_over_budget) return;
  }
  if (!can_be_sampled(thread) || (thread.log_mask == 0 && !open_log(thread))) return;
  is_throttled = 1;
  thread.counters()[function] = &reviewed.calls;
}

void count_without_timing(Thread& thread, uint32_t function) {
  const uint32_t totals = totals_for(*thread.record, function);
  const uint32_t counter = totals != 0 ? side_counter(*thread.record, totals, kThrottledFunction) : 0;
  if (counter == 0) return count_loss(AgentLoss::arena_full);
  if (process.mode == Mode::throttled && thread.log_mask == 0) open_log(thread);
  uint64_t& calls = process.at<Node>(counter).calls;
  thread.counters()[function] = &calls;
  *thread.has_counted = 1;
  increment(calls);
}

void log_interval(Thread& thread, uint32_t node, uint64_t end) {
  ThreadRecord& record = *thread.record;
  thread.log[record.logged & thread.log_mask] = {end, node};
  signal_fence();
  ++record.logged;
  // The word may be thread-local. A thread that is closing the frames of one that has ended cannot read that
  // one's, and so assumes that it has made counted calls.
  if (&thread == existing_thread()) {
    if (*thread.has_counted == 0) return;
    *thread.has_counted = 0;
  }
  process.at<Node>(node).calls |= kHasCountedCalls;
}

}  // namespace sonde::agent
