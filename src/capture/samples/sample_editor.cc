#include "capture/samples/sample_editor.h"

#include <algorithm>

#include "engine/perf/present_code.h"

namespace sonde {
namespace {

constexpr uint64_t kStackCopy = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
constexpr uint64_t kFirstIdOfCalls = uint64_t{1} << 62;

}  // namespace

SampleEditor::SampleEditor(StackFollower& follower, RecordingSink& sink,
                           std::span<const perf::SampledCounter> counters, std::span<const Probe> calls,
                           const perf_event_attr& of_calls, bpf::StackExtender* extender, KeptCode& code)
    : follower_(follower),
      sink_(sink),
      counters_(counters),
      calls_(calls.size()),
      extender_(extender),
      stacks_(follower.tasks(), follower.binaries(), extender),
      code_(code) {
  for (const perf::SampledCounter& counter : counters) {
    for (const uint64_t id : counter.ids) by_id_[id] = events_.size();
    perf_event_attr& attributes =
        events_.emplace_back(RecordedEvent{counter.name, counter.attributes, counter.ids}).attributes;
    attributes.sample_type &= ~kStackCopy;
    attributes.sample_regs_user = attributes.sample_stack_user = 0;
    attributes.read_format = 0;
  }
  for (const Probe& probe : calls)
    events_.push_back({probe.text, of_calls, {kFirstIdOfCalls + events_.size()}});
  if (events_.empty()) return;
  perf_event_attr& first = events_.front().attributes;
  first.mmap = first.mmap2 = first.comm = first.comm_exec = first.task = 1;
}

void SampleEditor::take(Bytes bytes) {
  Cursor in{bytes, "a record"};
  PerfRecord record = next_record(in);
  if (record.type == PERF_RECORD_SAMPLE) {
    if (extender_ == nullptr || !extender_->take(record)) take_sample(record, bytes);
    return;
  }
  if (record.type == PERF_RECORD_LOST) {
    has_new_losses_ = true;
    if (extender_ != nullptr) extender_->drop_pages();
    return;
  }
  throttlings_ += record.type == PERF_RECORD_THROTTLE ? 1 : 0;
  out_ = as_text(bytes);
  // The event that follows tasks is not in the recording. An identifier of zero means the first.
  out_.replace(out_.size() - 8, 8, 8, '\0');
  if (record.type == PERF_RECORD_MMAP2) {
    const auto [pid, mapping] = perf::read_mapping(record.body);
    code_.identify(out_, follower_.tasks().space_of(pid).place_of(mapping.start).binary);
  }
  sink_.add(as_bytes(out_));
}

// A ring's own count would mix samples with the other records, and lack the last losses.
void SampleEditor::record_losses(bool is_end) {
  if (!std::exchange(has_new_losses_, false) && !is_end) return;
  uint64_t total = 0;
  for (const perf::SampledCounter& counter : counters_) total += follower_.sampler()->lost_by(counter);
  if (total <= lost_) return;
  out_.clear();
  {
    const uint64_t id = events_.front().ids.empty() ? 0 : events_.front().ids.front();
    PerfRecordWriter out{out_, PERF_RECORD_LOST, 0};
    out.put(id, total - std::exchange(lost_, total));
    out.put_stamp({0, 0, latest_time_, 0, 0}, perf::Sampler::kStamp);
  }
  sink_.add(as_bytes(out_));
}

void SampleEditor::note_code(int32_t pid, uint64_t address) {
  code_.note_sample_in(follower_.tasks().space_of(pid).place_of(address).binary);
}

void SampleEditor::mark_truncated(int32_t pid, Truncation cause) {
  truncations_.add(cause, follower_.tasks().space_of(pid).place_of(chain_.empty() ? 0 : chain_.back()));
  chain_.insert(chain_.end(), marks_for(cause), PERF_CONTEXT_USER);
}

void SampleEditor::take_sample(PerfRecord& record, Bytes bytes) {
  const auto id = Cursor{record.body}.read<uint64_t>();
  auto found = by_id_.find(id);
  for (size_t i = 0; found == by_id_.end() && i < counters_.size(); ++i) {
    if (std::ranges::count(counters_[i].ids, id) > 0) found = by_id_.emplace(id, i).first;
  }
  if (found == by_id_.end()) return;
  const perf_event_attr& attributes = counters_[found->second].attributes;
  PerfSample sample = read_sample(record.body, attributes);
  // The recording does not list an event that was opened after it began. The kernel's ids only grow.
  const uint64_t last_listed = events_[found->second].ids.back();
  const bool is_listed = id <= last_listed;
  if (!is_listed) sample.id = last_listed;
  ++samples_;
  chain_.clear();
  while (!sample.chain.at_end()) chain_.push_back(sample.chain.read<uint64_t>());
  if ((attributes.sample_type & kStackCopy) != 0) {
    if (const std::optional<Truncation> cause = stacks_.unwind(record, sample, attributes, chain_))
      mark_truncated(sample.pid, *cause);
  }
  latest_time_ = sample.time;
  note_code(sample.pid, sample.ip);
  for (const uint64_t address : chain_) note_code(sample.pid, address);
  if (is_listed && (attributes.sample_type & kStackCopy) == 0) {
    sink_.add(bytes);
  } else {
    write_sample(record.misc, events_[found->second].attributes, sample);
  }
}

void SampleEditor::write_sample(uint16_t misc, const perf_event_attr& attributes, const PerfSample& sample) {
  constexpr size_t kRoom = UINT16_MAX - 128;
  out_.clear();
  {
    PerfRecordWriter out{out_, PERF_RECORD_SAMPLE, misc};
    out.put(sample.id, sample.ip, sample.pid, sample.tid, sample.time, sample.cpu, uint32_t{0});
    if (attributes.sample_type & PERF_SAMPLE_PERIOD) out.put(sample.period);
    if (attributes.sample_type & PERF_SAMPLE_CALLCHAIN) {
      chain_.resize(std::min(chain_.size(), (kRoom - std::min(sample.raw.size(), kRoom)) / 8));
      out.put(uint64_t{chain_.size()});
      for (const uint64_t address : chain_) out.put(address);
    }
    if (attributes.sample_type & PERF_SAMPLE_RAW) out.put(static_cast<uint32_t>(sample.raw.size()));
    out.put_bytes(sample.raw);
  }
  sink_.add(as_bytes(out_));
}

void SampleEditor::add_call(size_t probe, int32_t tid, uint64_t time_ns, const TakenStack& stack) {
  const RecordedEvent& event = events_[counters_.size() + probe];
  if (++calls_[probe] % event.attributes.sample_period != 0) return;
  chain_.clear();
  for (const auto& [context, addresses] :
       {std::pair{PERF_CONTEXT_KERNEL, &stack.kernel}, std::pair{PERF_CONTEXT_USER, &stack.program}}) {
    if (!addresses->empty()) chain_.push_back(context);
    chain_.insert(chain_.end(), addresses->begin(), addresses->end());
  }
  for (const uint64_t address : stack.program) note_code(stack.pid, address);
  ++samples_;
  if (!stack.is_whole) {
    std::vector<CodePlace> places;
    for (const uint64_t address : stack.program)
      places.push_back(follower_.tasks().space_of(stack.pid).place_of(address));
    mark_truncated(stack.pid, follower_.why_truncated(stack, places));
  }
  write_sample(stack.kernel.empty() ? PERF_RECORD_MISC_USER : PERF_RECORD_MISC_KERNEL, event.attributes,
               {{stack.pid, tid, time_ns, event.ids.front(), stack.cpu},
                chain_.size() > 1 && chain_[1] < PERF_CONTEXT_MAX ? chain_[1] : 0,
                event.attributes.sample_period});
}

}  // namespace sonde
