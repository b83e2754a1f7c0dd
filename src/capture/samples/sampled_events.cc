#include "capture/samples/sampled_events.h"

#include <algorithm>

#include "base/text.h"
#include "probe/events.h"

namespace sonde {
namespace {

using Chains = SamplingOptions::Chains;

constexpr uint64_t kUsualFrequency = 4000;

}  // namespace

perf_event_attr SampledEvents::attributes_for_calls() const {
  perf_event_attr attributes = attributes_for(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT);

  attributes.sample_period = options_.period.value_or(1);
  attributes.sample_id_all = attributes.use_clockid = 1;
  attributes.clockid = CLOCK_MONOTONIC;
  attributes.sample_type = perf::Sampler::kStamp | PERF_SAMPLE_IP | PERF_SAMPLE_PERIOD |
                           (options_.chains != Chains::none ? PERF_SAMPLE_CALLCHAIN : 0);
  return attributes;
}

void SampledEvents::set_rate(perf_event_attr& attributes) {
  // With a period in each sample, the kernel would take every software event.
  if (options_.period || (attributes.type == PERF_TYPE_TRACEPOINT && !options_.frequency)) {
    attributes.sample_period = options_.period.value_or(1);
    if (!options_.period) attributes.sample_type |= PERF_SAMPLE_PERIOD;
    return;
  }
  const uint64_t most = parse_number(read_setting("/proc/sys/kernel/perf_event_max_sample_rate").value_or(""))
                            .value_or(kUsualFrequency);
  attributes.freq = 1;
  attributes.sample_freq = std::min(options_.frequency.value_or(kUsualFrequency), most);
  attributes.sample_type |= PERF_SAMPLE_PERIOD;
  if (options_.frequency > most && options_.frequency != UINT64_MAX && counters.empty())
    notes.push_back(
        fmt::format("sampling at {} Hz, which is all that kernel.perf_event_max_sample_rate allows", most));
}

Result<void> SampledEvents::add_one(const Probe& probe, std::string name, perf_event_attr attributes) {
  std::string letters = probe.modifiers;
  attributes.precise_ip = std::min<size_t>(std::erase(letters, 'p'), 3);
  if (letters.find_first_of("PSWb") != std::string::npos)
    return error("{}: of perf's modifiers, a recording takes u, k, h, I, G, H, D, e and p", probe.text);
  TRY(apply_counting_modifiers(letters, attributes));
  if (probe.group >= 0)
    return error("{}: a recording has no groups; list the events without braces", probe.text);
  attributes.sample_type = PERF_SAMPLE_IP;
  if (options_.raw || attributes.type == PERF_TYPE_TRACEPOINT) attributes.sample_type |= PERF_SAMPLE_RAW;
  if (options_.chains != Chains::none) attributes.sample_type |= PERF_SAMPLE_CALLCHAIN;
  if (options_.chains == Chains::unwound) {
    attributes.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attributes.sample_regs_user = unwind::kGeneralRegisters;
    attributes.sample_stack_user = options_.stack_bytes;
  }
  set_rate(attributes);
  // AMD's processors take precise samples with IBS, which refuses to leave out guests. Intel's may insist on
  // it.
  if (attributes.precise_ip != 0 && letters.find_first_of("GH") == std::string::npos) {
    const Result<Fd> trial = open_perf_event(attributes, {0});
    if (!trial && means_not_supported(trial.error().os_code)) attributes.exclude_guest = 0;
  }
  const bool may_leave_out_kernel =
      letters.find_first_of("ukh") == std::string::npos && attributes.type != PERF_TYPE_TRACEPOINT;
  counters.push_back({std::move(name), attributes, {}, {}, may_leave_out_kernel});
  return {};
}

Result<void> SampledEvents::add(const Probe& probe, const std::string& filter) {
  if (probe.kind != ProbeKind::tracepoint) {
    if (!filter.empty()) return error("{} is a counter, and has no fields for --filter", probe.text);
    for (const NamedCounters& named : TRY(match_counters(kernel_.pmus(), probe))) {
      for (const Counter& counter : named.counters) {
        if (counter.kind == CounterKind::tool)
          return error("{} is measured by sonde stat, and cannot be sampled", named.name);
        TRY(add_one(probe, named.name, attributes_for(counter)));
        counters.back().cpus = counter.cpus;
      }
    }
    return {};
  }
  const Tracefs& tracefs = *TRY(kernel_.tracefs());
  for (const Tracepoint& tracepoint : TRY(match_tracepoints(kernel_, probe.scope, probe.name))) {
    if (tracepoint.system == "ftrace") continue;
    TRY(add_one(probe, tracepoint.text(),
                attributes_for(PERF_TYPE_TRACEPOINT, TRY(tracefs.id_of(tracepoint)))));
    counters.back().filter = filter;
    facts.formats[tracepoint.system].push_back(TRY(tracefs.read(event_file(tracepoint, "format"))));
  }
  for (const char* name : {"events/header_page", "events/header_event", "printk_formats"}) {
    if (Result<std::string> text = tracefs.read(name)) facts.tracefs_files[name] = text.take();
  }
  return {};
}

Result<void> SampledEvents::add_default() {
  const std::optional<Counter> cycles = find_generic_counter("cycles");
  const bool has_cycles = cycles && can_count(kernel_.pmus().for_each_kind_of_core(*cycles).front());
  return add(TRY(parse_probes(has_cycles ? "cycles" : "cpu-clock")).front(), {});
}

}  // namespace sonde
