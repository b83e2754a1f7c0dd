#include "agent/calls/calibration.h"

#include "agent/calls/call_tree.h"
#include "agent/calls/hooks.h"

namespace sonde::agent {
namespace {

constexpr uint64_t kPeriod = 2'000'000;  // Ticks: under a millisecond.
constexpr int64_t kCalls = 64;
constexpr int kFirstRounds = 6;
constexpr int64_t kSmoothing = 4;

// The latest costs that any thread measured, for a new thread to start from.
HookCosts latest;

__attribute__((noinline)) int64_t time_calls(void (*function)(), int64_t times) {
  const uint64_t start = read_clock();
  for (int64_t i = 0; i < times; ++i) {
    asm volatile("" : "+r"(function));
    function();
  }
  return static_cast<int64_t>(read_clock() - start);
}

// The hooked function is empty. So its self time is what an entry costs, and its caller's is what a
// return costs, once the time of the bare calls is taken off.
HookCosts measure_once(Thread& thread, const Node& caller, const Node& callee) {
  const int64_t unhooked = smaller(time_calls(sonde_return, kCalls), time_calls(sonde_return, kCalls));
  const auto hooked = process.is_injected ? sonde_calibration_injected : sonde_calibration_hooked;
  time_calls(hooked, 2);
  const HookCosts before{callee.self, caller.self};
  time_calls(hooked, kCalls);
  signal_fence();
  return {thread.entry_cost * kCalls + callee.self - before.entry,
          thread.exit_cost * kCalls + caller.self - before.exit - unhooked};
}

// A running mean, since a core that is shared in bursts slows the hooks by the mean and not by the
// median. The bounds keep one long interruption from weighing on it.
int64_t smoothed(int64_t estimate, int64_t sample) {
  return estimate + (smaller(sample > 0 ? sample : 0, 3 * estimate + kCalls) - estimate) / kSmoothing;
}

HookCosts measure(Thread& thread, const Node& caller, const Node& callee) {
  const HookCosts known = thread.measured_costs;
  HookCosts costs = measure_once(thread, caller, callee);
  if (known.entry != 0) return {smoothed(known.entry, costs.entry), smoothed(known.exit, costs.exit)};
  for (int round = 1; round < kFirstRounds; ++round) {
    const HookCosts again = measure_once(thread, caller, callee);
    costs = {smaller(costs.entry, again.entry), smaller(costs.exit, again.exit)};
  }
  return costs.entry > 0 && costs.exit > 0 ? costs : known;
}

void adopt(Thread& thread, HookCosts costs) {
  thread.measured_costs = costs;
  thread.entry_cost = (costs.entry + kCalls / 2) / kCalls;
  thread.exit_cost = (costs.exit + kCalls / 2) / kCalls;
}

// Measures under a temporary frame, and then puts the thread's clock and state back as they were.
void calibrate(Thread& thread, uintptr_t slot) {
  ThreadRecord& record = *thread.record;
  const uint32_t root = process.offset_of(&record.calibration_root);
  const uint32_t callee = child_of(record, root, kCalibrationFunction);
  if (callee == 0 || thread.top == 0 || thread.top >= THREAD_DEEPEST_FAST_FRAME - FRAME_SIZE) return;
  // The calls go through the real hooks and the thread's real state, so a signal handler that arrives
  // meanwhile is counted as ever. A frame of their own keeps them apart from the program's.
  const int64_t last_cost = thread.last_cost;
  // The calibration's calls are not logged, since they would push the program's intervals out of a short log.
  const uint32_t log_mask = thread.log_mask;
  thread.log_mask = 0;
  process.at<Totals>(process.at<Node>(callee).totals).calls_to_review = INT32_MAX;
  const uint32_t current = record.current;
  Frame* frame = thread.top_frame() + 1;
  thread.set_top(frame);
  signal_fence();
  *frame = {0, record.clock, root, process.at<Node>(callee).totals & process.cell_mask()};
  signal_fence();
  frame->slot = slot - sizeof(uintptr_t);
  const int64_t own_before = record.calibration_root.self + process.at<Node>(callee).self;
  latest = measure(thread, record.calibration_root, process.at<Node>(callee));
  record.clock -= record.calibration_root.self + process.at<Node>(callee).self - own_before;
  frame->slot = 0;
  signal_fence();
  thread.set_top(frame - 1);
  record.current = current;
  thread.last_cost = last_cost;
  thread.log_mask |= log_mask;
  adopt(thread, latest);
}

}  // namespace

void calibrate_if_due(Thread& thread, uintptr_t slot) {
  const uint64_t now = thread.record->last;
  if (!reads_clock(process.mode) || now < thread.deadline) return;
  // The kernel's clock makes each measurement take far longer.
  constexpr uint64_t kSlowPeriods = 32;
  thread.deadline = now + kPeriod * (sonde_uses_counter != 0 ? 1 : kSlowPeriods);
  if (is_clock_coarse()) return adopt(thread, {});
  if (!process.header().calibrate || thread.calibrating) return;
  if (thread.measured_costs.entry == 0 && latest.entry != 0) return adopt(thread, latest);
  thread.calibrating = true;
  calibrate(thread, slot);
  thread.calibrating = false;
}

}  // namespace sonde::agent
