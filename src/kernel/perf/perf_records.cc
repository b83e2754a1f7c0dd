#include "kernel/perf/perf_records.h"

#include <algorithm>
#include <bit>

namespace sonde {
namespace {

// PERF_SAMPLE_BRANCH_COUNTERS came in Linux 6.8, so Debian 12's headers lack it.
constexpr uint64_t kBranchCounters = 1 << 19;

Cursor take_words(Cursor& in, uint64_t count) {
  return in.take(count > in.remaining() ? UINT64_MAX : count * 8);
}

Cursor take_readings(Cursor& in, uint64_t format) {
  const uint64_t times =
      std::popcount(format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
  const uint64_t each = 1 + std::popcount(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST));
  if ((format & PERF_FORMAT_GROUP) == 0) return take_words(in, times + each);
  return take_words(in, 1 + times + each * std::min<uint64_t>(Cursor{in}.read<uint64_t>(), UINT16_MAX));
}

void skip_branches(Cursor& in, uint64_t type) {
  const uint64_t count = std::min<uint64_t>(in.read<uint64_t>(), UINT16_MAX);
  take_words(in, ((type & PERF_SAMPLE_BRANCH_HW_INDEX) != 0 ? 1 : 0) +
                     count * ((type & kBranchCounters) != 0 ? 4 : 3));
}

void read_registers(Cursor& in, uint64_t mask, PerfSample& sample) {
  const auto abi = in.read<uint64_t>();
  const Cursor all = take_words(in, abi == PERF_SAMPLE_REGS_ABI_NONE ? 0 : std::popcount(mask));
  if (abi != PERF_SAMPLE_REGS_ABI_64 || (mask & unwind::kUnwindingRegisters) != unwind::kUnwindingRegisters)
    return;
  const auto numbered = [&](int number) {
    Cursor one = all;
    take_words(one, std::popcount(mask & ((uint64_t{1} << number) - 1)));
    return one.read<uint64_t>();
  };
  const auto [pc, sp, fp, base] = unwind::kPerfStateRegisters;
  sample.user_registers = unwind::State{numbered(pc), numbered(sp), numbered(fp), numbered(base)};
  if ((mask & unwind::kGeneralRegisters) == unwind::kGeneralRegisters)
    std::ranges::transform(unwind::kPerfGeneralRegisters, sample.general_registers.emplace().words, numbered);
}

}  // namespace

PerfRecord next_record(Cursor& in) {
  const auto type = in.read<uint32_t>();
  const auto misc = in.read<uint16_t>();
  const uint64_t size = in.read<uint16_t>();
  return {type, misc, in.take(size - sizeof(perf_event_header))};
}

PerfSample read_sample(Cursor& in, const perf_event_attr& attributes) {
  const auto has = [&](uint64_t bit) { return (attributes.sample_type & bit) != 0; };
  PerfSample sample;
  if (has(PERF_SAMPLE_IDENTIFIER)) sample.id = in.read<uint64_t>();
  if (has(PERF_SAMPLE_IP)) sample.ip = in.read<uint64_t>();
  if (has(PERF_SAMPLE_TID)) {
    sample.pid = in.read<int32_t>();
    sample.tid = in.read<int32_t>();
  }
  if (has(PERF_SAMPLE_TIME)) sample.time = in.read<uint64_t>();
  if (has(PERF_SAMPLE_ADDR)) in.read<uint64_t>();
  if (has(PERF_SAMPLE_ID)) sample.id = in.read<uint64_t>();
  if (has(PERF_SAMPLE_STREAM_ID)) in.read<uint64_t>();
  if (has(PERF_SAMPLE_CPU)) sample.cpu = in.take(8).read<int32_t>();
  sample.period = has(PERF_SAMPLE_PERIOD) ? in.read<uint64_t>() : attributes.sample_period;
  if (has(PERF_SAMPLE_READ)) sample.readings = take_readings(in, attributes.read_format);
  if (has(PERF_SAMPLE_CALLCHAIN)) sample.chain = take_words(in, in.read<uint64_t>());
  if (has(PERF_SAMPLE_RAW)) sample.raw = in.bytes(in.read<uint32_t>());
  if (has(PERF_SAMPLE_BRANCH_STACK)) skip_branches(in, attributes.branch_sample_type);
  if (has(PERF_SAMPLE_REGS_USER)) read_registers(in, attributes.sample_regs_user, sample);
  if (has(PERF_SAMPLE_STACK_USER)) {
    const Bytes room = in.bytes(in.read<uint64_t>());
    if (!room.empty()) sample.user_stack = room.first(std::min<uint64_t>(in.read<uint64_t>(), room.size()));
  }
  return sample;
}

PerfStamp read_stamp(const PerfRecord& record, const perf_event_attr& attributes) {
  const auto has = [&](uint64_t bit) { return (attributes.sample_type & bit) != 0; };
  Cursor in = record.body;
  PerfStamp stamp;
  if (record.type == PERF_RECORD_SAMPLE) {
    if (has(PERF_SAMPLE_IDENTIFIER)) stamp.id = in.read<uint64_t>();
    if (has(PERF_SAMPLE_IP)) in.read<uint64_t>();
  } else if (attributes.sample_id_all) {
    constexpr uint64_t kFields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
                                 PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
    in.bytes(in.remaining() - 8 * std::popcount(attributes.sample_type & kFields));
  } else {
    return stamp;
  }
  if (has(PERF_SAMPLE_TID)) {
    stamp.pid = in.read<int32_t>();
    stamp.tid = in.read<int32_t>();
  }
  if (has(PERF_SAMPLE_TIME)) stamp.time = in.read<uint64_t>();
  if (has(PERF_SAMPLE_ADDR) && record.type == PERF_RECORD_SAMPLE) in.read<uint64_t>();
  if (has(PERF_SAMPLE_ID)) stamp.id = in.read<uint64_t>();
  if (has(PERF_SAMPLE_STREAM_ID)) in.read<uint64_t>();
  if (has(PERF_SAMPLE_CPU)) stamp.cpu = in.take(8).read<int32_t>();
  if (has(PERF_SAMPLE_IDENTIFIER) && record.type != PERF_RECORD_SAMPLE) stamp.id = in.read<uint64_t>();
  return stamp;
}

PerfRecordWriter::PerfRecordWriter(std::string& out, uint32_t type, uint16_t misc)
    : out_(out), start_(out.size()) {
  put(perf_event_header{type, misc, 0});
}

PerfRecordWriter::~PerfRecordWriter() {
  INVARIANT(out_.size() - start_ <= UINT16_MAX);
  const auto size = static_cast<uint16_t>(out_.size() - start_);
  std::memcpy(&out_[start_ + offsetof(perf_event_header, size)], &size, sizeof size);
}

void PerfRecordWriter::put_text(std::string_view text) {
  out_ += text;
  out_.append(8 - (out_.size() - start_) % 8, '\0');
}

void PerfRecordWriter::put_stamp(const PerfStamp& stamp, uint64_t sample_type) {
  if (sample_type & PERF_SAMPLE_TID) put(stamp.pid, stamp.tid);
  if (sample_type & PERF_SAMPLE_TIME) put(stamp.time);
  if (sample_type & PERF_SAMPLE_CPU) put(stamp.cpu, uint32_t{0});
  if (sample_type & PERF_SAMPLE_IDENTIFIER) put(stamp.id);
}

}  // namespace sonde
