#include "format/perf/reader.h"

#include "base/text.h"
#include "format/perf/layout.h"
#include "format/perf/record_stream.h"
#include "port/machine.h"

namespace sonde::perf_data {

Result<std::unique_ptr<Reader>> Reader::open(Mapping file, SymbolSources sources) {
  std::unique_ptr<Reader> reader{new Reader{std::move(file), std::move(sources)}};
  reader->records_ = TRY(reader->header_.read(reader->file_.bytes()));
  reader->binaries_.set_root(reader->sources_.root);
  return reader;
}

const std::vector<SampledEvent>& Reader::events() {
  while (events_.size() < header_.events.size()) {
    const Header::Event& event = header_.events[events_.size()];
    const auto has = [&](uint64_t bit) { return (event.attributes.sample_type & bit) != 0; };
    events_.push_back({header_.name_of(event), has(PERF_SAMPLE_TIME), has(PERF_SAMPLE_CPU),
                       has(PERF_SAMPLE_CALLCHAIN), event.attributes.type == PERF_TYPE_TRACEPOINT});
  }
  return events_;
}

// This waits for the first sample, because a pipe describes its machine in the records before that.
void Reader::prepare_names() {
  for (const auto& [path, build] : header_.builds) binaries_.expect_build(path, build);
  const std::string architecture = header_.text_of(kArchitecture);
  can_unwind_ = architecture.empty() || architecture == port::kUname;
  std::string build =
      header_.builds.contains("[kernel.kallsyms]") ? header_.builds.at("[kernel.kallsyms]") : "";
  for (uint32_t binary = 0; binary < binaries_.size() && build.empty(); ++binary) {
    if (binaries_.name(binary).kind == BinaryName::Kind::kernel) build = binaries_.name(binary).build_id;
  }
  if (sources_.kallsyms) {
    kernel_names_.emplace(tasks_, KernelSymbols{*std::move(sources_.kallsyms)});
  } else {
    kernel_names_.emplace(tasks_, running_, build, header_.text_of(kRelease));
  }
  KernelNames& names = *kernel_names_;
  binaries_.set_kernel_namer(
      [&names](const BinaryName& binary, uint64_t address) { return names.find(binary, address); });
  if (header_.tracepoints)
    header_.tracepoints->types().tables().symbol_at = [this](uint64_t address) {
      const PlaceName name = binaries_.symbol_at(tasks_.kernel().place_of(address));
      return print::Symbol{name.symbol, {}, name.offset};
    };
}

// Fills `stack_` with the sample's stack, and yields whether that is known to be truncated.
bool Reader::set_stack(const PerfRecord& record, PerfSample& sample) {
  const AddressSpace& program = tasks_.space_of(sample.pid);
  const AddressSpace* space = record.in_kernel() ? &tasks_.kernel() : &program;
  const CodePlace leaf = space->place_of(sample.ip);
  stack_.clear();
  size_t marks = 0;
  while (!sample.chain.at_end()) {
    const auto address = sample.chain.read<uint64_t>();
    marks = address == PERF_CONTEXT_USER ? marks + 1 : 0;
    if (address < PERF_CONTEXT_MAX) {
      stack_.push_back(space->place_of(address));
    } else {
      space = address == PERF_CONTEXT_KERNEL ? &tasks_.kernel() : &program;
    }
  }
  std::optional<Truncation> truncation = truncation_in(marks);
  if (sample.user_registers && !sample.user_stack.empty() && !can_unwind_) {
    truncation = Truncation::foreign_registers;
  } else if (sample.user_registers && !sample.user_stack.empty()) {
    copy_.clear();
    copy_.add(sample.user_registers->sp, sample.user_stack);
    const UnwoundStack& unwound =
        unwinder_.unwind(program, {*sample.user_registers, copy_, true,
                                   sample.general_registers ? &*sample.general_registers : nullptr});
    for (const uint64_t address : unwound.addresses) stack_.push_back(program.place_of(address));
    truncation = unwound.truncation;
  }
  if (stack_.empty()) stack_.push_back(leaf);
  if (truncation) truncations_.add(*truncation, stack_.back());
  return truncation.has_value();
}

void Reader::for_each_reading(const PerfSample& from, const Header::Event& event,
                              const std::function<void(uint32_t, uint64_t)>& visit) {
  const auto has = [&](uint64_t bit) { return (event.attributes.read_format & bit) != 0; };
  Cursor in = from.readings;
  const auto skip_times = [&] {
    if (has(PERF_FORMAT_TOTAL_TIME_ENABLED)) in.read<uint64_t>();
    if (has(PERF_FORMAT_TOTAL_TIME_RUNNING)) in.read<uint64_t>();
  };
  if (has(PERF_FORMAT_GROUP)) {
    in.read<uint64_t>();
    skip_times();
  }
  while (!in.at_end()) {
    const auto value = in.read<uint64_t>();
    if (!has(PERF_FORMAT_GROUP)) skip_times();
    const auto id = in.read<uint64_t>();
    if (has(PERF_FORMAT_LOST)) in.read<uint64_t>();
    const uint64_t period = value - std::exchange(readings_[id], value);
    if (const std::optional<uint32_t> index = header_.index_of(id); index && period != 0)
      visit(*index, period);
  }
}

// A fork's record of a few bytes copies all of its parent's mappings, so a small file could exhaust memory.
Result<void> Reader::take_task_record(PerfRecord& record) {
  constexpr size_t kMostMappings = 1 << 25;
  if (record.type != PERF_RECORD_FORK && record.type != PERF_RECORD_MMAP &&
      record.type != PERF_RECORD_MMAP2) {
    tasks_.take(record);
    return {};
  }
  const AddressSpace& space = tasks_.space_of(Cursor{record.body}.read<int32_t>());
  mappings_ -= space.size();
  tasks_.take(record);
  mappings_ += space.size();
  if (mappings_ <= kMostMappings) return {};
  return error("its processes have more than the limit of {} mappings", grouped(kMostMappings));
}

Result<void> Reader::read(const std::function<bool(const Sample&)>& take) {
  bool is_wanted = true;
  uint64_t lost_in_rings = 0;
  uint64_t lost_by_events = 0;
  const auto take_sample = [&](PerfRecord& record, const Header::Event& event) -> Result<void> {
    PerfSample from = read_sample(record.body, event.attributes);
    TRY(record.body.status());
    if (!kernel_names_) prepare_names();
    const bool is_truncated = set_stack(record, from);
    Sample sample{event.index, from.pid,    from.tid, from.cpu,
                  from.time,   from.period, from.ip,  tasks_.name_of(from.tid),
                  stack_,      is_truncated};
    if (event.attributes.type == PERF_TYPE_TRACEPOINT && header_.tracepoints &&
        header_.tracepoints->select(event.attributes.config, from.raw))
      sample.detail = header_.tracepoints.get();
    if (from.readings.at_end() || (event.attributes.read_format & PERF_FORMAT_ID) == 0) {
      is_wanted = take(sample);
    } else {
      for_each_reading(from, event, [&](uint32_t index, uint64_t period) {
        sample.event = index;
        sample.period = period;
        is_wanted = is_wanted && take(sample);
      });
    }
    return is_wanted ? Result<void>{} : Error{};
  };
  const auto take_record = [&](PerfRecord& record, const Header::Event* event) -> Result<void> {
    if (record.type == PERF_RECORD_SAMPLE) {
      if (event != nullptr) return take_sample(record, *event);
      facts_.losses.add(Loss::unknown_samples);
    } else if (record.type == PERF_RECORD_LOST) {
      record.body.read<uint64_t>();  // The event's identifier.
      lost_in_rings += record.body.read<uint64_t>();
    } else if (record.type == PERF_RECORD_LOST_SAMPLES) {
      lost_by_events += record.body.read<uint64_t>();
    }
    TRY(take_task_record(record));
    return record.body.status();
  };
  const Result<void> read = read_records(file_.bytes(), records_, header_, facts_, take_record);
  // Newer versions of perf report one loss in both kinds of record, so the two are not added up.
  facts_.losses.add(Loss::lost_samples, std::max(lost_in_rings, lost_by_events));
  return is_wanted ? read : Result<void>{};
}

Result<std::pair<uint64_t, uint64_t>> Reader::read_span() {
  std::pair<uint64_t, uint64_t> span{UINT64_MAX, 0};
  TRY(read_records(file_.bytes(), records_, header_, facts_,
                   [&](PerfRecord& record, const Header::Event* event) {
                     const uint64_t time = record.type == PERF_RECORD_SAMPLE && event != nullptr
                                               ? read_stamp(record, event->attributes).time
                                               : 0;
                     if (time != 0) span = {std::min(span.first, time), std::max(span.second, time)};
                     return Result<void>{};
                   }));
  return span;
}

RunFacts Reader::facts() const {
  RunFacts facts = facts_;
  facts.command = header_.command;
  facts.host = header_.text_of(kHostname);
  facts.kernel = header_.text_of(kRelease);
  truncations_.describe(binaries_, facts);
  for (std::string& note : binaries_.notes()) facts.notes.push_back(std::move(note));
  if (kernel_names_ && !kernel_names_->note().empty()) facts.notes.push_back(kernel_names_->note());
  return facts;
}

}  // namespace sonde::perf_data
