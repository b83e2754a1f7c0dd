#include "format/perf/header.h"

#include <absl/strings/escaping.h>

#include <algorithm>

#include "base/text.h"
#include "format/perf/layout.h"
#include "format/tracedat/layout.h"
#include "kernel/perf/counters.h"

namespace sonde::perf_data {
namespace {

constexpr size_t kMostEvents = 1 << 16;
constexpr size_t kMostIds = 1 << 24;

std::string read_text(Cursor& in) {
  const std::string_view text = as_text(in.bytes(in.read<uint32_t>()));
  return std::string{text.substr(0, text.find('\0'))};
}

// Reads only the fields that sonde needs. The structure has grown over time, so older files have less of it.
perf_event_attr read_attributes(Cursor in) {
  perf_event_attr attributes{};
  attributes.type = in.take(8).read<uint32_t>();
  attributes.config = in.read<uint64_t>();
  attributes.sample_period = in.read<uint64_t>();
  attributes.sample_type = in.read<uint64_t>();
  attributes.read_format = in.read<uint64_t>();
  // A big-endian compiler fills each byte of bit fields from the top.
  auto* flags = reinterpret_cast<uint8_t*>(&attributes.read_format) + 8;
  for (size_t i = 0; i < 8; ++i) {
    const auto byte = in.read<uint8_t>();
    for (int bit = 0; bit < 8; ++bit) flags[i] |= (byte >> (in.is_swapped() ? 7 - bit : bit) & 1) << bit;
  }
  in.bytes(offsetof(perf_event_attr, branch_sample_type) - offsetof(perf_event_attr, wakeup_events));
  attributes.branch_sample_type = in.read<uint64_t>();
  attributes.sample_regs_user = in.read<uint64_t>();
  return attributes;
}

// Yields the modifiers, such as ":u", that perf gives an event whose name the file lacks.
std::string modifiers_of(const perf_event_attr& attributes) {
  std::string letters;
  const bool chooses_modes = attributes.exclude_kernel || attributes.exclude_user || attributes.exclude_hv;
  if (chooses_modes)
    letters = fmt::format("{}{}{}", attributes.exclude_kernel ? "" : "k", attributes.exclude_user ? "" : "u",
                          attributes.exclude_hv ? "" : "h");
  letters.append(attributes.precise_ip, 'p');
  if (attributes.exclude_host || attributes.exclude_guest)
    letters += fmt::format("{}{}", attributes.exclude_host ? "" : "H", attributes.exclude_guest ? "" : "G");
  return letters.empty() ? letters : ":" + letters;
}

}  // namespace

Result<Cursor> Header::read(Bytes file) {
  const bool swapped = as_text(file).starts_with(kSwappedMagic);
  const auto part = [&](uint64_t offset, uint64_t size, const char* what) {
    Cursor all = Cursor{file, what}.swapped(swapped);
    all.bytes(offset);
    return all.take(size);
  };
  const auto section = [&](Cursor& in, const char* what) {
    const auto offset = in.read<uint64_t>();
    return part(offset, in.read<uint64_t>(), what);
  };
  Cursor in = part(kMagic.size(), file.size() - kMagic.size(), "the header");
  is_pipe = in.read<uint64_t>() == kPipeHeaderSize;
  if (is_pipe) return part(kPipeHeaderSize, file.size() - kPipeHeaderSize, "a record");

  const auto each = in.read<uint64_t>();
  Cursor table = section(in, "the table of events");
  const auto start = in.read<uint64_t>();
  const auto size = in.read<uint64_t>();
  Cursor early = section(in, "the early features");
  const auto present = in.read<uint64_t>();
  TRY(in.status());
  TRY(table.status());
  while (!table.at_end()) {
    const Cursor attributes = table.take(each - 16);
    TRY(add_event(attributes, section(table, "an event's identifiers")));
    TRY(table.status());
  }
  TRY(part(start, 0, "the header's offset of the records").status());
  // sonde keeps a copy of the features before the records, for files that are cut short. Old files of perf's
  // keep something else in that section.
  const bool has_early = Cursor{early}.read<uint32_t>() >= kAttributes && present == 0;
  const auto cut_at = [&](uint64_t length) -> Result<Cursor> {
    is_unfinished = true;
    while (!early.at_end()) {
      PerfRecord record = next_record(early);
      if (record.type < kAttributes || !early.ok() || !TRY(take(record, early))) break;
    }
    return part(start, length, "a record");
  };
  if (size == 0 || size > file.size() - start || has_early) return cut_at(file.size() - start);

  Cursor features = part(start + size, file.size() - start - size, "the table of features");
  for (uint32_t feature = 0; feature < 64; ++feature) {
    if ((present >> feature & 1) == 0) continue;
    const Cursor contents = section(features, "a feature's section");
    if (!features.ok() || !contents.ok()) return cut_at(size);
    TRY(read_feature(feature, contents));
  }
  return part(start, size, "a record");
}

Result<void> Header::add_event(Cursor attributes, Cursor ids) {
  if (attributes.remaining() < PERF_ATTR_SIZE_VER0) attributes.fail();
  TRY(attributes.status());
  if (events.size() == kMostEvents)
    return error("it has more than the limit of {} events", grouped(kMostEvents));
  id_count_ += ids.remaining() / 8;
  if (id_count_ > kMostIds)
    return error("its events have more than the limit of {} identifiers", grouped(kMostIds));
  while (!ids.at_end()) by_id_[ids.read<uint64_t>()] = static_cast<uint32_t>(events.size());
  events.push_back({read_attributes(attributes), static_cast<uint32_t>(events.size())});
  return ids.status();
}

Result<void> Header::read_feature(uint32_t feature, Cursor in) {
  switch (feature) {
    case kTracingFormats: return read_tracing_data(in);
    case kHostname:
    case kRelease:
    case kVersion:
    case kArchitecture:
    case kCpuDescription:
      if (!in.at_end()) texts[feature] = read_text(in);
      break;
    case kCpuCounts:
      texts[feature] = std::to_string(std::min(in.read<uint32_t>(), in.read<uint32_t>()));
      break;
    case kCommandLine:
      command.clear();
      for (auto count = in.read<uint32_t>(); count > 0 && in.ok(); --count) command.push_back(read_text(in));
      break;
    case kEventDescriptions: read_descriptions(in); break;
    case kBuildIds:
      while (!in.at_end()) {
        PerfRecord record = next_record(in);
        read_build(record);
      }
      break;
    default: break;
  }
  return in.status();
}

void Header::read_build(PerfRecord& record) {
  Cursor& in = record.body;
  in.read<int32_t>();
  const Bytes id = in.bytes(20);
  const auto size = in.take(4).read<uint8_t>();
  const size_t length = (record.misc & kBuildIdHasSize) != 0 ? std::min<size_t>(size, id.size()) : id.size();
  builds[std::string{in.c_string()}] = absl::BytesToHexString(std::string{as_text(id.first(length))});
}

void Header::read_descriptions(Cursor& in) {
  const auto count = in.read<uint32_t>();
  const auto size = in.read<uint32_t>();
  for (uint32_t i = 0; i < count && in.ok(); ++i) {
    in.bytes(size);
    const uint64_t ids = in.read<uint32_t>();
    std::string name = read_text(in);
    const uint32_t index = index_of(in.take(ids * 8).read<uint64_t>()).value_or(i);
    if (index < events.size() && events[index].name.empty()) events[index].name = std::move(name);
  }
}

// The tracing data is laid out like the beginning of a trace.dat.
Result<void> Header::read_tracing_data(Cursor& section) {
  if (as_text(section.bytes(trace_dat::kMagic.size())) != trace_dat::kMagic) section.fail();
  section.c_string();
  const bool big_endian = section.read<uint8_t>() != 0;
  const auto long_size = section.read<uint8_t>();
  if (long_size != 4 && long_size != 8) section.fail();
  TRY(section.status());
  Cursor in = section.swapped(big_endian);
  tracepoints = std::make_unique<EventPrinter>(big_endian, long_size);
  in.read<uint32_t>();
  for (int headers = 0; headers < 2; ++headers) {
    in.c_string();
    in.bytes(in.read<uint64_t>());
  }
  EventTypes& types = tracepoints->types();
  types.add_formats("ftrace", in);
  types.add_systems(in);
  in.bytes(in.read<uint32_t>());
  types.add_strings(as_text(in.bytes(in.read<uint32_t>())));
  return in.status();
}

Result<bool> Header::take(PerfRecord& record, Cursor& rest) {
  Cursor& in = record.body;
  switch (record.type) {
    case kAttributes: {
      Cursor peek = in;
      peek.read<uint32_t>();
      const Cursor attributes = in.take(peek.read<uint32_t>());
      TRY(add_event(attributes, in));
      break;
    }
    case kTracingData: {
      Cursor data = rest.take(in.read<uint32_t>());
      TRY(read_tracing_data(data));
      break;
    }
    case kBuildIdRecord: read_build(record); break;
    case kFeature: {
      const auto feature = static_cast<uint32_t>(in.read<uint64_t>());
      TRY(read_feature(feature, in));
      break;
    }
    case kEventUpdate:
      if (in.read<uint64_t>() != kUpdateOfName) break;
      if (const std::optional<uint32_t> index = index_of(in.read<uint64_t>()))
        events[*index].name = in.c_string();
      break;
    default: return false;
  }
  return true;
}

std::optional<uint32_t> Header::index_of(uint64_t id) const {
  const auto found = by_id_.find(id);
  return found != by_id_.end() ? std::optional{found->second} : std::nullopt;
}

// All of a file's events keep the identifier in the same place. The records that perf
// synthesises have none.
const Header::Event* Header::event_of(const PerfRecord& record) const {
  if (events.size() <= 1) return events.empty() ? nullptr : &events.front();
  const uint64_t id = read_stamp(record, events.front().attributes).id;
  const std::optional<uint32_t> index = id == 0 ? 0 : index_of(id);
  return index ? &events[*index] : nullptr;
}

std::string Header::name_of(const Event& event) const {
  const perf_event_attr& attributes = event.attributes;
  if (!event.name.empty()) return event.name;
  if (attributes.type == PERF_TYPE_TRACEPOINT) {
    const EventType* type = tracepoints ? tracepoints->types().find(attributes.config) : nullptr;
    const std::string name = type != nullptr ? type->system + ":" + type->name : "";
    return name.empty() ? fmt::format("tracepoint {}", attributes.config) : name;
  }
  for (const Counter& counter : generic_counters()) {
    if (counter.kind != CounterKind::tool && counter.type == attributes.type &&
        counter.config[0] == attributes.config)
      return (counter.alias == "cycles" || counter.alias == "branches" ? counter.alias : counter.name) +
             modifiers_of(attributes);
  }
  return fmt::format("type {} config {:#x}{}", attributes.type, attributes.config, modifiers_of(attributes));
}

std::vector<std::pair<std::string, std::string>> Header::description() const {
  constexpr std::pair<uint32_t, const char*> kLabels[] = {
      {kHostname, "hostname"}, {kRelease, "os release"},      {kVersion, "perf version"},
      {kArchitecture, "arch"}, {kCpuCounts, "nrcpus online"}, {kCpuDescription, "cpudesc"}};
  std::vector<std::pair<std::string, std::string>> lines;
  for (const auto& [feature, label] : kLabels) {
    if (texts.contains(feature)) lines.emplace_back(label, texts.at(feature));
  }
  if (!command.empty()) lines.emplace_back("cmdline", shell_words(command));
  for (const Event& event : events) {
    const perf_event_attr& given = event.attributes;
    lines.emplace_back(
        "event",
        fmt::format("name = {}, type = {}, config = {:#x}, {} = {}, sample_type = {:#x}", name_of(event),
                    given.type, given.config, given.freq ? "sample_freq" : "sample_period",
                    given.sample_period, given.sample_type));
  }
  return lines;
}

}  // namespace sonde::perf_data
