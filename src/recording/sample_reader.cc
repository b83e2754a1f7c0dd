#include "recording/sample_reader.h"

#include "base/text.h"
#include "model/rows/sample_rows.h"

namespace sonde {
namespace {

// On a hybrid processor, "cycles" stands for the event of each kind of core.
bool is_called(const SampledEvent& event, const std::string& name) {
  return event.name == name || event_on_any_core(event.name) == name;
}

}  // namespace

Result<SampleReader> SampleReader::open(const InputFile& input, const ReadOptions& options,
                                        Selection selection) {
  std::unique_ptr<SampleSource> source = TRY(input.format->open_samples(input, options));
  if (selection.times && selection.times->in_percent) {
    const std::unique_ptr<SampleSource> second = TRY(input.format->open_samples(input, {}));
    const auto [first, last] = TRY(input.named_in(second->read_span()));
    selection.times->convert_to_nanoseconds(first, last - first);
  }
  return SampleReader{input, std::move(source), options.detail, std::move(selection)};
}

bool SampleReader::is_in_range(const Sample& sample, const SampledEvent& event) const {
  const auto names_event = [&](const std::string& name) { return is_called(event, name); };
  return (selection_.events.empty() || std::ranges::any_of(selection_.events, names_event)) &&
         selection_.includes_time_and_cpu(sample.time_ns, sample.cpu);
}

bool SampleReader::is_wanted(const Sample& sample) {
  if (!Selection::allows(selection_.comms, sample.comm) || !Selection::allows(selection_.pids, sample.pid) ||
      !Selection::allows(selection_.tids, sample.tid))
    return false;
  if (selection_.objects.empty() && selection_.functions.empty()) return true;
  if (!sample.given_frames.empty())
    return is_wanted(**std::ranges::find(sample.given_frames, false, &Frame::inlined));
  const auto [known, is_new] = wanted_places_.try_emplace(sample.stack.front());
  if (is_new) known->second = is_wanted(sample.stack.front());
  return known->second;
}

// Here and below, a function's name without parameters stands for all of its overloads.
bool SampleReader::is_wanted(const Frame& frame) const {
  const Selection::Names& functions = selection_.functions;
  return (Selection::allows(selection_.objects, frame.object) || selection_.objects.contains(frame.path)) &&
         (Selection::allows(functions, frame.function) ||
          functions.contains(frame.function.substr(0, frame.function.find('('))));
}

bool SampleReader::is_wanted(CodePlace place) {
  Binaries& binaries = source_->binaries();
  const BinaryName& binary = binaries.name(place.binary);
  if (!Selection::allows(selection_.objects, binary.label()) && !selection_.objects.contains(binary.path))
    return false;
  if (selection_.functions.empty()) return true;
  const std::string_view symbol = binaries.symbol_at(place).symbol;
  return selection_.functions.contains(demangle(symbol, Parameters::omit)) ||
         selection_.functions.contains(binaries.function_name(place.binary, symbol));
}

Result<void> SampleReader::read_all(const std::function<bool(const Sample&)>& take) {
  return input_.named_in(source_->read(take));
}

Result<void> SampleReader::check_selection() {
  const std::vector<SampledEvent>& events = source_->events();
  std::vector<std::string> names;
  for (const SampledEvent& event : events) names.push_back(event.name);
  for (const std::string& wanted : selection_.events) {
    if (std::ranges::none_of(events, [&](const SampledEvent& event) { return is_called(event, wanted); }))
      return input_.unreadable(fmt::format("it has no event '{}', only {}", wanted, listed(names, 20)));
  }
  if (!selection_.cpus.empty() && std::ranges::none_of(events, &SampledEvent::has_cpu))
    return input_.unreadable(
        "its samples do not say which CPU they are of; --cpu needs a recording made with -a or -C");
  if (selection_.times && std::ranges::none_of(events, &SampledEvent::has_time))
    return input_.unreadable("its samples have no times for --time");
  return {};
}

Result<void> SampleReader::add_rows(const std::function<Result<RowSink*>(const std::string&)>& open_sink) {
  Result<RowSink*> sink = static_cast<RowSink*>(nullptr);
  std::optional<SampleRows> rows;
  TRY(read_all([&](const Sample& sample) {
    const SampledEvent& event = source_->events()[sample.event];
    if (!selects(sample, event)) return true;
    if (!rows) {
      sink = open_sink(source_->facts().host);
      if (!sink) return false;
      rows.emplace(**sink, source_->binaries(), detail_);
    }
    rows->add(sample, event);
    return !(*sink)->failed();
  }));
  if (!sink) return sink.error();
  return check_selection();
}

Result<Stacks> SampleReader::stacks(std::vector<SampleKey>& keys, bool may_sort_by_trace) {
  Stacks made{{}, true};
  std::optional<FrameNames> names;
  std::vector<FrameId> frames;
  std::pair<Origin, uint32_t> latest{{"", -2}, 0};  // The previous sample's origin, and its number.
  uint64_t room = kLargestSum;
  bool overflows = false;
  const auto has = [&](SampleKey key) { return std::ranges::count(keys, key) > 0; };
  TRY(read_all([&](const Sample& sample) {
    const std::vector<SampledEvent>& events = source_->events();
    // A pipe's events are not known until its first sample.
    if (!names) {
      if (keys.empty() && may_sort_by_trace && sample.detail != nullptr &&
          std::ranges::all_of(events, &SampledEvent::is_tracepoint))
        keys = {SampleKey::trace};
      FrameDetail detail = detail_;
      detail.inlined &= std::ranges::any_of(events, &SampledEvent::has_chains);
      names.emplace(source_->binaries(), made.frames, detail);
    }
    if (!is_in_range(sample, events[sample.event])) return true;
    overflows = __builtin_sub_overflow(room, sample.period, &room);
    if (overflows) return false;
    if (made.sets.size() <= sample.event) made.sets.resize(events.size());
    StackSet& set = made.sets[sample.event];
    if (!is_wanted(sample)) {
      set.left_out += {1, sample.period};
      return true;
    }
    Origin origin{std::string{sample.comm}, -1, has(SampleKey::pid) ? sample.tid : -1,
                  has(SampleKey::cpu) ? sample.cpu : -1,
                  has(SampleKey::trace) && sample.detail != nullptr ? sample.detail->text() : ""};
    if (origin != latest.first) latest = {origin, made.origins.number_of(origin)};
    names->name_all(sample, frames);
    set.add(latest.second, frames, {1, sample.period});
    return true;
  }));
  if (overflows) return input_.unreadable("its samples' periods add up to more than the limit of 2^62");
  for (size_t i = 0; i < made.sets.size(); ++i) {
    const SampledEvent& event = source_->events()[i];
    made.sets[i].event = event.name;
    made.sets[i].weight = event.has_period ? "period" : "";
    made.sets[i].has_chains = event.has_chains;
  }
  made.run = source_->facts();
  if (std::ranges::all_of(made.sets, [](const StackSet& set) { return set.stacks().empty(); }))
    made.run.notes.emplace_back(names ? "no sample is left after the filters"
                                      : "the recording has no samples");
  TRY(check_selection());
  return made;
}

}  // namespace sonde
