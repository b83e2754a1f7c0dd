#include "engine/patch/sampling/perf_ticks.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>

#include "engine/patch/sampling/stack_memory.h"
#include "engine/patch/ticks.h"
#include "kernel/cpus.h"

namespace sonde::patch {
namespace {

using Steady = std::chrono::steady_clock;

// The periods are not round numbers, so that a program's own rhythm does not keep step with them.
constexpr uint64_t kPeriodNs = 241'000;
constexpr uint64_t kSlowPeriodNs = 967'000;

perf::SampledCounter clock_counter(uint64_t period_ns) {
  perf::SampledCounter counter{"cpu-clock", attributes_for(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK)};
  counter.attributes.sample_period = period_ns;
  counter.attributes.sample_type =
      PERF_SAMPLE_IP | PERF_SAMPLE_PERIOD | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  counter.attributes.sample_regs_user = unwind::kUnwindingRegisters;
  counter.attributes.sample_stack_user = kCopiedStackSize;
  counter.may_leave_out_kernel = true;
  return counter;
}

// A sample takes a microsecond from its thread on real hardware, and ten or twenty in a virtual machine. No
// sample can see that time, so this thread samples itself and looks for the gaps in its own clock readings.
double measure_sample_cost() {
  constexpr uint64_t kTrialPeriodNs = 100'000;
  constexpr size_t kTrials = 16;
  constexpr size_t kRingPages = 64;
  constexpr auto kShortestGap = std::chrono::nanoseconds{500};
  perf::SampledCounter counter = clock_counter(kTrialPeriodNs);
  const Result<std::vector<int>> cpus = online_cpus();
  if (!cpus) return 0;
  const Result<std::unique_ptr<perf::Sampler>> sampler =
      perf::Sampler::open({&counter, 1}, {{::gettid()}, *cpus, -1, false, false, kRingPages, false});
  if (!sampler) return 0;
  (*sampler)->set_enabled(true, perf::Sampler::Which::all);
  std::vector<Steady::duration> gaps;
  const Steady::time_point end = Steady::now() + std::chrono::nanoseconds{kTrials * kTrialPeriodNs};
  for (Steady::time_point last = Steady::now(); last < end;) {
    const Steady::time_point before = std::exchange(last, Steady::now());
    if (last - before >= kShortestGap) gaps.push_back(last - before);
  }
  // The samples made the longest gaps. Taking their median leaves out stray interruptions.
  std::ranges::sort(gaps, std::greater{});
  return gaps.size() > kTrials / 2 ? nanoseconds_of(gaps[kTrials / 2]) : 0;
}

}  // namespace

Result<std::unique_ptr<PerfTicks>> PerfTicks::open(std::vector<pid_t> threads) {
  constexpr size_t kPagesInAll = 8192;
  auto made = std::make_unique<PerfTicks>();
  made->counters_ = {clock_counter(kPeriodNs), clock_counter(kSlowPeriodNs)};
  const std::vector<int> cpus = TRY(online_cpus());
  const size_t pages = std::clamp<size_t>(std::bit_floor(kPagesInAll / cpus.size()), 128, 512);
  made->sampler_ =
      TRY(perf::Sampler::open(made->counters_, {std::move(threads), cpus, -1, true, false, pages, false}));
  return made;
}

void PerfTicks::start() {
  if (cost_ns_) return;
  sampler_->set_enabled(true, counters_.front());
  cost_ns_ = std::min(measure_sample_cost(), kPeriodNs / 2.0);
}

void PerfTicks::slow_down() {
  if (std::exchange(is_slow_, true)) return;
  sampler_->set_enabled(false, counters_.front());
  sampler_->set_enabled(true, counters_.back());
}

void PerfTicks::drain(double nanoseconds_per_tick, const Take& take) {
  if (!cost_ns_) return;
  const TickRate::Reading now = TickRate::read();
  const auto now_ns = static_cast<uint64_t>(std::chrono::nanoseconds{now.time.time_since_epoch()}.count());
  sampler_->drain(now_ns, [&](Bytes bytes) {
    Cursor in{bytes, "a ring"};
    PerfRecord record = next_record(in);
    if (record.type != PERF_RECORD_SAMPLE) return;
    const PerfSample sample = read_sample(record.body, counters_.front().attributes);
    if (!sample.user_registers) return;
    const auto age = static_cast<uint64_t>(static_cast<double>(now_ns - sample.time) / nanoseconds_per_tick);
    take({sample.pid, sample.tid, *sample.user_registers, sample.user_stack}, now.ticks - age,
         SampleWeight::of_one(static_cast<double>(sample.period) - *cost_ns_, *cost_ns_));
  });
}

}  // namespace sonde::patch
