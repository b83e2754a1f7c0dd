#include "cli/report/report_samples.h"

#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "format/json/stacks.h"
#include "format/perf/reader.h"
#include "format/perftext/reader.h"
#include "model/rows/sample_rows.h"
#include "view/browser.h"
#include "view/text/callers_text.h"
#include "view/text/sample_text.h"

namespace sonde {
namespace {

using Format = StackOutput::Format;
using Places = SampleOptions::Places;

std::set<std::string, std::less<>> names_in(const std::vector<std::string>& lists) {
  std::set<std::string, std::less<>> names;
  for (const std::string& list : lists) {
    for (const std::string_view name : split(list, ',')) names.emplace(name);
  }
  return names;
}

// On a hybrid processor, "cycles" stands for the event of each kind of core.
bool is_called(const SampledEvent& event, const std::string& name) {
  return event.name == name || event_on_any_core(event.name) == name;
}

class SampleFilter {
 public:
  SampleFilter(const SampleOptions& options, SampleOptions::TimeRanges times, Places named,
               Binaries& binaries)
      : events_(options.wanted_events()),
        times_(std::move(times)),
        named_(std::move(named)),
        comms_(names_in(options.comms)),
        dsos_(names_in(options.dsos)),
        symbols_(names_in(options.symbols)),
        binaries_(binaries) {}

  // The others count for nothing.
  bool is_in_range(const Sample& sample, const SampledEvent& event) const {
    return (events_.empty() ||
            std::ranges::any_of(events_,
                                [&](const std::string& wanted) { return is_called(event, wanted); })) &&
           times_.include(sample.time_ns) && Places::has(named_.cpus, sample.cpu);
  }

  bool is_wanted(const Sample& sample) {
    if (!comms_.empty() && !comms_.contains(sample.comm)) return false;
    if (!Places::has(named_.pids, sample.pid) || !Places::has(named_.tids, sample.tid)) return false;
    if (dsos_.empty() && symbols_.empty()) return true;
    if (!sample.given_frames.empty()) return is_wanted(sample.given_frames);
    const CodePlace place = sample.stack.front();
    const auto [known, is_new] = places_.try_emplace(place);
    if (!is_new) return known->second;
    const BinaryName& binary = binaries_.name(place.binary);
    return known->second = (dsos_.empty() || dsos_.contains(binary.label()) || dsos_.contains(binary.path)) &&
                           (symbols_.empty() || is_in_wanted_function(place));
  }

 private:
  bool is_wanted(std::span<const Frame* const> frames) const {
    const Frame& frame = **std::ranges::find_if(frames, [](const Frame* one) { return !one->inlined; });
    return (dsos_.empty() || dsos_.contains(frame.object) || dsos_.contains(frame.path)) &&
           (symbols_.empty() || symbols_.contains(frame.function) ||
            symbols_.contains(frame.function.substr(0, frame.function.find('('))));
  }

  // A name without parameters stands for all of its overloads.
  bool is_in_wanted_function(CodePlace place) {
    const std::string_view symbol = binaries_.symbol_at(place).symbol;
    return symbols_.contains(demangle(symbol, Parameters::omit)) ||
           symbols_.contains(binaries_.function_name(place.binary, symbol));
  }

  std::vector<std::string> events_;
  SampleOptions::TimeRanges times_;
  Places named_;
  std::set<std::string, std::less<>> comms_, dsos_, symbols_;
  Binaries& binaries_;
  absl::flat_hash_map<CodePlace, bool> places_;
};

template <typename Value>
Result<Value> readable(const ReportInput& input, Result<Value> read) {
  if (read || read.error().os_code != 0) return read;
  return input.unreadable(read.error().message);
}

Result<std::unique_ptr<SampleSource>> open_reader(const ReportInput& input, const SampleOptions& options,
                                                  FrameDetail detail = {}) {
  Mapping file = TRY(Mapping::create(input.file, input.size, "it"));
  if (input.kind == ReportInput::Kind::perf_text) {
    if (options.kallsyms || options.symfs)
      return error("{} needs a perf.data file; this text has its names already",
                   options.symfs ? "--symfs" : "--kallsyms");
    return readable(input, perf_text::open_samples(std::move(file), detail));
  }
  perf_data::SymbolSources sources{options.symfs.value_or("")};
  if (options.kallsyms) sources.kallsyms = TRY(read_file(*options.kallsyms));
  return std::unique_ptr<SampleSource>{
      TRY(readable(input, perf_data::Reader::open(std::move(file), std::move(sources))))};
}

Result<SampleOptions::TimeRanges> times_of(const ReportInput& input, const SampleOptions& options) {
  SampleOptions::TimeRanges times = TRY(options.time_ranges());
  if (!times.in_percent) return times;
  const auto [first, last] = TRY(readable(input, TRY(open_reader(input, {}))->read_span()));
  times.settle(first, last - first);
  return times;
}

Result<SampleFilter> filter_of(const ReportInput& input, const SampleOptions& options, SampleSource& reader) {
  SampleOptions::TimeRanges times = TRY(times_of(input, options));
  Places named = TRY(options.places());
  return SampleFilter{options, std::move(times), std::move(named), reader.binaries()};
}

void write_header(Sink& out, const SampleSource& reader) {
  out.write("# ========\n");
  for (const auto& [label, text] : reader.description()) out.print("# {} : {}\n", label, printable(text));
  out.write("# ========\n");
}

Result<void> write_each(SampleSource& reader, SampleFilter& filter, SampleReport& report) {
  Sink& out = report.output.sink();
  const FrameDetail detail = report.options.detail(report.style);
  SampleText text{out, reader.binaries(), detail, report.options.nanoseconds};
  SampleLines lines{out, reader.binaries(), detail};
  bool owes_header = report.options.header;
  return reader.read([&](const Sample& sample) {
    if (std::exchange(owes_header, false)) write_header(out, reader);
    const std::vector<SampledEvent>& events = reader.events();
    if (!filter.is_in_range(sample, events[sample.event]) || !filter.is_wanted(sample)) return true;
    report.output.format() == Format::jsonl ? lines.write(sample, events[sample.event])
                                            : text.write(sample, events);
    return !out.failed();
  });
}

Result<void> write_rows(const ReportInput& input, SampleSource& reader, SampleFilter& filter,
                        SampleReport& report) {
  Result<RowSink*> sink = static_cast<RowSink*>(nullptr);
  std::optional<SampleRows> rows;
  TRY(readable(input, reader.read([&](const Sample& sample) {
    const SampledEvent& event = reader.events()[sample.event];
    if (!filter.is_in_range(sample, event) || !filter.is_wanted(sample)) return true;
    // A pipe has named its machine by the first sample.
    if (!rows && (sink = report.output.rows(reader.facts().host)))
      rows.emplace(**sink, reader.binaries(), report.options.detail(report.style));
    if (rows) rows->add(sample, event);
    return sink && !(*sink)->failed();
  })));
  if (!sink) return sink.error();
  return {};
}

// As in perf, a recording of nothing but tracepoints goes by what they printed.
void settle_keys(SampleOrder& order, bool by_trace) {
  if (order.keys.empty())
    order.keys = by_trace ? std::vector{SampleKey::trace}
                          : std::vector{SampleKey::comm, SampleKey::dso, SampleKey::symbol};
}

Result<Stacks> gather(SampleSource& reader, SampleFilter& filter, const SampleOptions& options,
                      SampleTableStyle& style, bool is_table) {
  Stacks stacks{{}, true};
  SampleOrder& order = style.order;
  std::optional<FrameNames> names;
  std::vector<FrameId> frames;
  std::pair<Origin, uint32_t> latest{{"", -2}, 0};
  uint64_t room = kLargestSum;
  bool overflows = false;
  const auto has = [&](SampleKey key) { return std::ranges::count(order.keys, key) > 0; };
  TRY(reader.read([&](const Sample& sample) {
    const std::vector<SampledEvent>& events = reader.events();
    if (!names) {
      settle_keys(order, is_table && sample.detail != nullptr &&
                             std::ranges::all_of(events, &SampledEvent::is_tracepoint));
      FrameDetail detail = options.detail(style);
      detail.inlined &= std::ranges::any_of(events, &SampledEvent::has_chains);
      names.emplace(reader.binaries(), stacks.frames, detail);
    }
    if (!filter.is_in_range(sample, events[sample.event])) return true;
    overflows = __builtin_sub_overflow(room, sample.period, &room);
    if (overflows) return false;
    if (stacks.sets.size() <= sample.event) stacks.sets.resize(events.size());
    StackSet& set = stacks.sets[sample.event];
    if (!filter.is_wanted(sample)) {
      set.left_out += {1, sample.period};
      return true;
    }
    Origin origin{std::string{sample.comm}, -1, has(SampleKey::pid) ? sample.tid : -1,
                  has(SampleKey::cpu) ? sample.cpu : -1,
                  has(SampleKey::trace) && sample.detail != nullptr ? sample.detail->text() : ""};
    if (origin != latest.first) latest = {origin, stacks.origins.number_of(origin)};
    names->name_all(sample, frames);
    set.add(latest.second, frames, {1, sample.period});
    return true;
  }));
  if (overflows) return error("its samples' periods add up to more than the limit of 2^62");
  for (size_t i = 0; i < stacks.sets.size(); ++i) {
    const SampledEvent& event = reader.events()[i];
    stacks.sets[i].event = event.name;
    stacks.sets[i].weight = event.has_period ? "period" : "";
    stacks.sets[i].has_chains = event.has_chains;
  }
  stacks.run = reader.facts();
  if (std::ranges::all_of(stacks.sets, [](const StackSet& set) { return set.stacks().empty(); }))
    stacks.run.notes.emplace_back(names ? "no sample is left after the filters"
                                        : "the recording has no samples");
  return stacks;
}

Result<void> check_events(SampleSource& reader, const SampleOptions& options) {
  std::vector<std::string> names;
  for (const SampledEvent& event : reader.events()) names.push_back(event.name);
  for (const std::string& wanted : options.wanted_events()) {
    if (std::ranges::none_of(reader.events(),
                             [&](const SampledEvent& event) { return is_called(event, wanted); }))
      return error("it has no event '{}', only {}", wanted, listed(names, 20));
  }
  if (!options.cpus.empty() && std::ranges::none_of(reader.events(), &SampledEvent::has_cpu))
    return error("its samples do not say which CPU they are of; --cpu needs a recording made with -a or -C");
  if (options.time && std::ranges::none_of(reader.events(), &SampledEvent::has_time))
    return error("its samples have no times for --time");
  return {};
}

}  // namespace

Result<void> report_stacks(Stacks& stacks, SampleReport& report) {
  StackOutput& output = report.output;
  settle_keys(report.style.order, false);
  if (output.format() != Format::text) {
    TRY(output.write(stacks));
  } else if (!stacks.are_samples) {
    write_callers(output.sink(), stacks,
                  {std::nullopt,
                   report.options.percent_limit ? std::optional{report.style.least_percent} : std::nullopt},
                  output.screen());
    return output.finish(stacks.run, true);
  } else {
    const bool browses =
        output.screen() && ::isatty(STDIN_FILENO) != 0 && !report.options.stdio && !report.options.header;
    if (!browses || !browse_samples(stacks, report.style))
      write_sample_tables(output.sink(), stacks, report.style);
  }
  return output.finish(stacks.run, false);
}

Result<Stacks> stacks_of_samples(const ReportInput& input, const SampleOptions& options) {
  SampleTableStyle style;
  const std::unique_ptr<SampleSource> reader = TRY(open_reader(input, options, options.detail(style)));
  SampleFilter filter = TRY(filter_of(input, options, *reader));
  Stacks stacks = TRY(readable(input, gather(*reader, filter, options, style, false)));
  TRY(readable(input, check_events(*reader, options)));
  merge_kinds_of_core(stacks);
  return stacks;
}

Result<void> report_samples(const ReportInput& input, SampleReport& report) {
  const SampleOptions& options = report.options;
  const std::unique_ptr<SampleSource> reader = TRY(open_reader(input, options, options.detail(report.style)));
  SampleFilter filter = TRY(filter_of(input, options, *reader));
  if (options.header_only) {
    TRY(readable(input, reader->read([](const Sample&) { return false; })));
    write_header(report.output.sink(), *reader);
    return report.output.finish({}, true);
  }
  if (options.events || report.output.holds_each_sample()) {
    const bool has_rows = report.output.has_rows();
    const Result<void> written = has_rows ? write_rows(input, *reader, filter, report)
                                          : readable(input, write_each(*reader, filter, report));
    // The lines before any damage are worth having.
    if (!written && !has_rows) report.output.sink().flush();
    if (!written) return written.error();
    TRY(readable(input, check_events(*reader, options)));
    return report.output.finish(reader->facts(), false);
  }
  Stacks stacks = TRY(readable(
      input, gather(*reader, filter, options, report.style, report.output.format() == Format::text)));
  TRY(readable(input, check_events(*reader, options)));
  if (options.header) write_header(report.output.sink(), *reader);
  stacks.run.file = input.name();
  return report_stacks(stacks, report);
}

}  // namespace sonde
