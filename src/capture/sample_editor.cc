#include "capture/sample_editor.h"

#include <absl/strings/escaping.h>

#include <filesystem>

#include "base/output_file.h"

namespace sonde {
namespace {

constexpr uint64_t kStackCopy = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
constexpr uint64_t kFirstIdOfCalls = uint64_t{1} << 62;

Result<void> keep_copy(const ElfFile& file) {
  const std::string folder = build_cache_folder(file.build_id());
  if (folder.empty()) return error("HOME is not set");
  std::error_code ignored;
  if (std::filesystem::exists(folder + "/elf", ignored)) return {};
  std::filesystem::create_directories(folder, ignored);
  const std::unique_ptr<Sink> copy = TRY(create_output_file(folder + "/elf", 0600));
  copy->write(as_text(file.contents()));
  return copy->finish();
}

}  // namespace

SampleEditor::SampleEditor(StackFollower& follower, RecordingSink& sink,
                           std::span<const perf::SampledCounter> counters, std::span<const Probe> calls,
                           const perf_event_attr& of_calls)
    : follower_(follower), sink_(sink), counters_(counters), calls_(calls.size()) {
  for (const perf::SampledCounter& counter : counters) {
    for (const uint64_t id : counter.ids) by_id_[id] = events_.size();
    perf_event_attr& attributes =
        events_.emplace_back(RecordedEvent{counter.name, counter.attributes, counter.ids}).attributes;
    attributes.sample_type &= ~kStackCopy;
    attributes.sample_regs_user = attributes.sample_stack_user = attributes.exclude_callchain_user = 0;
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
  if (record.type == PERF_RECORD_SAMPLE) return take_sample(record, bytes);
  throttlings_ += record.type == PERF_RECORD_THROTTLE ? 1 : 0;
  out_ = as_text(bytes);
  // The event that follows tasks is not in the recording. An identifier of zero means the first.
  out_.replace(out_.size() - 8, 8, 8, '\0');
  if (record.type == PERF_RECORD_MMAP2) name_build(record);
  sink_.add(as_bytes(out_));
}

void SampleEditor::name_build(PerfRecord& record) {
  constexpr size_t kIdentityAt = 40;
  constexpr size_t kLongestId = 20;
  const auto pid = record.body.take(8).read<int32_t>();
  const ElfFile* file = follower_.binaries().file(
      follower_.tasks().space_of(pid).place_of(record.body.read<uint64_t>()).binary);
  const std::string id =
      file != nullptr ? absl::HexStringToBytes(file->build_id()).substr(0, kLongestId) : "";
  if (id.empty()) return;
  out_.replace(kIdentityAt, 4 + kLongestId, 4 + kLongestId, '\0');
  out_[kIdentityAt] = static_cast<char>(id.size());
  id.copy(&out_[kIdentityAt + 4], id.size());
  const uint16_t misc = record.misc | PERF_RECORD_MISC_MMAP_BUILD_ID;
  std::memcpy(&out_[offsetof(perf_event_header, misc)], &misc, sizeof misc);
}

void SampleEditor::note_code(int32_t pid, uint64_t address) {
  is_sampled_.resize(follower_.binaries().size());
  is_sampled_[follower_.tasks().space_of(pid).place_of(address).binary] = true;
}

// perf passes over a context that has no frames.
void SampleEditor::mark_truncated() {
  ++truncated_;
  chain_.insert(chain_.end(), {PERF_CONTEXT_USER, PERF_CONTEXT_USER});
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
  if (sample.user_registers && sample.user_registers->pc != 0) {
    chain_.push_back(PERF_CONTEXT_USER);
    if (!follower_.tasks().unwind(sample.pid, *sample.user_registers, sample.user_stack, chain_))
      mark_truncated();
  } else if ((attributes.sample_type & kStackCopy) != 0 && !record.in_kernel()) {
    chain_.insert(chain_.end(), {PERF_CONTEXT_USER, sample.ip});
    mark_truncated();
  }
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
  if (!stack.is_whole) mark_truncated();
  write_sample(stack.kernel.empty() ? PERF_RECORD_MISC_USER : PERF_RECORD_MISC_KERNEL, event.attributes,
               {{stack.pid, tid, time_ns, event.ids.front(), stack.cpu},
                chain_.size() > 1 && chain_[1] < PERF_CONTEXT_MAX ? chain_[1] : 0,
                event.attributes.sample_period});
}

std::map<std::string, std::string> SampleEditor::keep_builds(std::vector<std::string>& notes) {
  std::map<std::string, std::string> builds;
  for (uint32_t binary = 0; binary < is_sampled_.size(); ++binary) {
    const ElfFile* file = is_sampled_[binary] ? follower_.binaries().file(binary) : nullptr;
    const std::string build = file != nullptr ? file->build_id() : "";
    if (build.empty()) continue;
    builds[file->path()] = build;
    const Result<ElfFile> found = ElfFile::open(file->path());
    if (!file->path().starts_with('/') || (found && found->build_id() == build)) continue;
    if (const Result<void> kept = keep_copy(*file); !kept)
      notes.push_back(fmt::format("no copy is kept of {}, which a report will not find: {}", file->path(),
                                  kept.error().message));
  }
  return builds;
}

}  // namespace sonde
