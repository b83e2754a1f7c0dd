#include "agent/calibration.h"

#include "agent/call_tree.h"
#include "agent/hooks.h"

namespace sonde::agent {
namespace {

constexpr uint64_t kPeriod = 2'000'000;  // Ticks: under a millisecond.
constexpr int64_t kCalls = 64;
constexpr int kFirstRounds = 8;

struct Costs {
  int64_t entry;
  int64_t exit;
};

// The latest of any thread, for a new one to start from.
Costs latest;

__attribute__((noinline)) void call_repeatedly(void (*function)(), int64_t times) {
  for (int64_t i = 0; i < times; ++i) {
    asm volatile("" : "+r"(function));
    function();
  }
}

// The hooked function is empty. So its self time is what an entry costs, and its caller's is what a
// return costs.
Costs measure_once(Thread& thread, Node& caller, const Node& callee) {
  const uint64_t start = read_ticks();
  call_repeatedly(sonde_return, kCalls);
  const auto unhooked = static_cast<int64_t>(read_ticks() - start);
  call_repeatedly(sonde_calibration_hooked, 2);
  const Costs before{callee.self, caller.self};
  call_repeatedly(sonde_calibration_hooked, kCalls);
  in_order();
  return {thread.entry_cost + (callee.self - before.entry + kCalls / 2) / kCalls,
          thread.exit_cost + (caller.self - before.exit - unhooked + kCalls / 2) / kCalls};
}

// Moves an estimate a tick at a time, so that it follows the median and ignores interrupts.
int64_t nudged(int64_t estimate, int64_t sample) {
  return estimate + (sample > estimate) - (sample < estimate);
}

int64_t median(int64_t (&samples)[kFirstRounds]) {
  for (int i = 1; i < kFirstRounds; ++i) {
    for (int j = i; j > 0 && samples[j] < samples[j - 1]; --j) std::swap(samples[j], samples[j - 1]);
  }
  return samples[kFirstRounds / 2 - 1];
}

Costs measure(Thread& thread, Node& caller, const Node& callee) {
  if (thread.calibrations++ > 0) {
    const Costs sample = measure_once(thread, caller, callee);
    return {nudged(thread.entry_cost, sample.entry), nudged(thread.exit_cost, sample.exit)};
  }
  int64_t entries[kFirstRounds];
  int64_t exits[kFirstRounds];
  for (int round = 0; round < kFirstRounds; ++round) {
    const Costs sample = measure_once(thread, caller, callee);
    entries[round] = sample.entry;
    exits[round] = sample.exit;
  }
  return {median(entries), median(exits)};
}

void calibrate(Thread& thread, uintptr_t slot) {
  ThreadRecord& record = *thread.record;
  const uint32_t root = process.offset_of(&record.calibration_root);
  const uint32_t callee = child_of(record, root, kCalibrationFunction);
  if (callee == 0 || thread.top == 0 || thread.top >= THREAD_DEEPEST_FAST_FRAME - FRAME_SIZE) return;
  // The calls go through the real hooks and the thread's real state, so a signal handler that arrives
  // meanwhile is counted as ever. A frame of their own keeps them apart from the program's.
  const int64_t clock = record.clock;
  const int64_t last_cost = thread.last_cost;
  const uint32_t current = record.current;
  Frame* frame = thread.top_frame() + 1;
  thread.set_top(frame);
  in_order();
  *frame = {0, clock, root, process.at<Node>(callee).totals & process.cell_mask(), 0};
  in_order();
  frame->slot = slot - sizeof(uintptr_t);
  const int64_t own_before = record.calibration_root.self + process.at<Node>(callee).self;
  latest = measure(thread, record.calibration_root, process.at<Node>(callee));
  record.clock -= record.calibration_root.self + process.at<Node>(callee).self - own_before;
  frame->slot = 0;
  in_order();
  thread.set_top(frame - 1);
  record.current = current;
  thread.last_cost = last_cost;
  thread.entry_cost = latest.entry;
  thread.exit_cost = latest.exit;
}

}  // namespace

void calibrate_if_due(Thread& thread, uintptr_t slot) {
  const uint64_t now = thread.record->last;
  if (process.mode != Mode::timed || now < thread.deadline) return;
  thread.deadline = now + kPeriod;
  if (!process.header().calibrate || thread.calibrating) return;
  if (thread.calibrations == 0 && latest.exit != 0) {
    thread.calibrations = 1;
    thread.entry_cost = latest.entry;
    thread.exit_cost = latest.exit;
    return;
  }
  thread.calibrating = true;
  calibrate(thread, slot);
  thread.calibrating = false;
}

}  // namespace sonde::agent
