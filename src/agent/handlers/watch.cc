#include "agent/handlers/watch.h"

#include "agent/calls/call_tree.h"
#include "agent/handlers/world.h"

namespace sonde::agent {
namespace {

// `words` are as ir::CallPredicates::as_handler() takes them.
Verdict run(const Handler& handler, const Registers* registers, const int64_t* words) {
  auto* frame = static_cast<int64_t*>(__builtin_alloca(handler.filter.frame_words * sizeof(int64_t)));
  World world{handler, registers, words};
  world.run(handler.filter, frame);
  if (frame[0] >> 32 != 0 || world.was_denied()) count_loss(AgentLoss::unreadable);
  Verdict verdict;
  verdict.passed = world.was_denied() ? 0 : static_cast<uint32_t>(frame[0]);
  if (!handler.needs_return || world.was_denied()) return verdict;
  verdict.pending = static_cast<uint32_t>(frame[1]);
  for (uint32_t i = 0; i < kSavedValues; ++i) verdict.saved[i] = frame[2 + i];
  return verdict;
}

int64_t nanoseconds(int64_t ticks) { return ticks <= 0 ? 0 : nanoseconds_in(static_cast<uint64_t>(ticks)); }

void add_one(Thread& thread, uint32_t totals, uint32_t kind) {
  const uint32_t counter = side_counter(*thread.record, totals, kind);
  if (counter == 0) return count_loss(AgentLoss::arena_full);
  increment(process.at<Node>(counter).calls);
}

uint32_t filter_return(Thread& thread, Frame& frame, int64_t duration, const Registers* returning) {
  const Handler* handler = handler_of(process.at<Node>(frame.node).function);
  if (returning == nullptr || handler == nullptr) {
    count_loss(AgentLoss::unseen_return);
    return 0;
  }
  const Awaited& awaited = thread.awaited(frame);
  int64_t words[4 + kSavedValues] = {1, frame.pending, static_cast<int64_t>(returning->result),
                                     nanoseconds(duration)};
  for (uint32_t i = 0; i < kSavedValues; ++i) words[4 + i] = awaited.saved[i];
  const uint32_t passed = run(*handler, returning, words).passed;
  count_matches(thread, *handler, frame.totals, passed);
  return passed;
}

}  // namespace

Verdict filter_entry(const Handler& handler, const Registers& registers) {
  const int64_t at_entry = 0;
  return handler.filter.entry != 0 ? run(handler, &registers, &at_entry) : Verdict{};
}

void count_matches(Thread& thread, const Handler& handler, uint32_t totals, uint32_t passed) {
  for (; handler.counts_apart && passed != 0; passed &= passed - 1)
    add_one(thread, totals, kFirstMatch + __builtin_ctz(passed));
}

void await_return(Thread& thread, Frame& frame, const Verdict& verdict) {
  Awaited& awaited = thread.awaited(frame);
  for (uint32_t i = 0; i < kSavedValues; ++i) awaited.saved[i] = verdict.saved[i];
  awaited.self_before = process.at<Node>(frame.node).self;
  frame.pending = verdict.pending;
  frame.uncounted = verdict.passed == 0;
}

bool filter_end(Thread& thread, Frame& frame, int64_t duration, const Registers* returning) {
  Node& node = process.at<Node>(frame.node);
  if (node.function == kCalibrationFunction) return true;
  const bool passes_now = frame.pending != 0 && filter_return(thread, frame, duration, returning) != 0;
  const bool counts = passes_now || !frame.uncounted;
  if (passes_now && frame.uncounted) increment(node.calls);
  if (!counts && !frame.inherited) {
    const int64_t own = node.self - thread.awaited(frame).self_before;
    node.self -= own;
    process.at<Node>((&frame - 1)->node).self += own;
  }
  if (counts && (!frame.inherited || frame.uncounted) && process.header().histograms)
    add_one(thread, frame.totals, kFirstBucket + bucket_of_duration(nanoseconds(duration)));
  return counts;
}

}  // namespace sonde::agent
