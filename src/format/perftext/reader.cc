#include "format/perftext/reader.h"

#include <algorithm>

#include "base/text.h"
#include "format/perftext/scanner.h"
#include "model/rows/row.h"

namespace sonde::perf_text {
namespace {

constexpr size_t kMostEvents = 1 << 16;
constexpr size_t kMostNames = 1 << 25;
constexpr std::string_view kUnknown = "[unknown]";

// Text tells a tracepoint's fields only as they were printed.
class PrintedTrace final : public EventDetail, public TypedFields {
 public:
  std::string_view printed;

  std::string text() const override { return std::string{printed}; }
  EventFields fields() const override { return {{"text", text()}}; }
  const TypedFields& typed() const override { return *this; }
  std::vector<Column> columns(View /*view*/) const override { return {{"text"}}; }
  void fill(View /*view*/, Cells& cells) const override { cells.add_text(printed); }
};

BinaryName binary_named(const FrameLine& line) {
  using Kind = BinaryName::Kind;
  constexpr uint64_t kKernelHalf = uint64_t{0xffff} << 48;
  const std::string_view path = line.path.value_or("");
  const std::string_view name = base_name(path);
  if (!line.path && line.address >= kKernelHalf) return {Kind::kernel, "[kernel.kallsyms]"};
  if (path.empty()) return {Kind::unknown, std::string{kUnknown}};
  const bool is_module = name.ends_with(".ko") || name.find(".ko.") != std::string_view::npos;
  if (path.starts_with("/tmp/perf-") && path.ends_with(".map")) return {Kind::generated, std::string{path}};
  if (is_module) return {Kind::module, std::string{path}};
  if (is_kernel_object(path) || name.starts_with("vmlinux")) return {Kind::kernel, std::string{path}};
  return {Kind::file, std::string{path}};
}

class TextSamples final : public SampleSource {
 public:
  TextSamples(Mapping file, FrameDetail detail) : file_(std::move(file)), detail_(detail) {}

  // A first pass finds the events, so that they are known before any sample is.
  Result<void> survey() {
    rest_ = TRY(scan(text_, [&](const ScannedSample& scanned) {
      const Heading& heading = scanned.heading;
      const auto [place, is_new] = numbers_.try_emplace(heading.event, events_.size());
      if (is_new) {
        events_.push_back({std::string{heading.event.empty() ? kUnknown : heading.event}});
        events_.back().is_tracepoint = is_tracepoint(heading.event);
        events_.back().has_period = false;
      }
      SampledEvent& event = events_[place->second];
      event.has_time |= heading.time_ns.has_value();
      event.has_cpu |= heading.cpu.has_value();
      event.has_chains |= !scanned.frames.empty();
      event.has_period |= heading.period.has_value() || event.is_tracepoint;
      if (heading.time_ns)
        span_ = {std::min(span_.first, *heading.time_ns), std::max(span_.second, *heading.time_ns)};
      return events_.size() <= kMostEvents;
    }));
    if (events_.size() > kMostEvents)
      return error("it has more than the limit of {} events", grouped(kMostEvents));
    return {};
  }

  Result<void> read(const std::function<bool(const Sample&)>& take) override {
    PrintedTrace trace;
    TRY(scan(text_, [&](const ScannedSample& scanned) {
      const Heading& heading = scanned.heading;
      name_stack(scanned);
      trace.printed = heading.trace;
      const uint32_t event = numbers_.at(heading.event);
      // perf prints only the thread's number unless it is asked for both.
      const int32_t tid = heading.tid.value_or(-1);
      return frames_.size() <= kMostNames && take({.event = event,
                                                   .pid = heading.pid.value_or(tid),
                                                   .tid = tid,
                                                   .cpu = heading.cpu.value_or(-1),
                                                   .time_ns = heading.time_ns.value_or(0),
                                                   .period = heading.period.value_or(1),
                                                   .address = places_.front().address,
                                                   .comm = heading.comm.empty() ? kUnknown : heading.comm,
                                                   .stack = places_,
                                                   .detail = events_[event].is_tracepoint ? &trace : nullptr,
                                                   .given_frames = named_,
                                                   .text = scanned.text});
    }));
    if (frames_.size() > kMostNames)
      return error("it has more than the limit of {} names", grouped(kMostNames));
    return {};
  }

  Result<std::pair<uint64_t, uint64_t>> read_span() override {
    return std::pair{std::min(span_.first, span_.second), span_.second};
  }
  const std::vector<SampledEvent>& events() override { return events_; }
  Binaries& binaries() override { return binaries_; }

  // `perf script --header` prints these as "# label : text".
  Description description() const override {
    Description all;
    for (const std::string_view comment : rest_.comments) {
      const size_t colon = comment.find(':');
      if (colon != std::string_view::npos)
        all.emplace_back(trimmed(comment.substr(0, colon)), trimmed(comment.substr(colon + 1)));
    }
    return all;
  }

  RunFacts facts() const override {
    constexpr size_t kLongestQuote = 200;
    RunFacts facts;
    for (const auto& [label, text] : description()) {
      if (label == "hostname") facts.host = text;
      if (label == "os release") facts.kernel = text;
      if (label != "cmdline") continue;
      const std::vector<std::string_view> words = words_of(text);
      facts.command.assign(words.begin(), words.end());
    }
    facts.losses.add(Loss::lost_samples, rest_.lost_samples);
    if (rest_.strays != 0)
      facts.notes.push_back(fmt::format("{} left out, as no part of a sample; the first is line {}: {}",
                                        counted(rest_.strays, "line"), rest_.first_stray_number,
                                        rest_.first_stray.substr(0, kLongestQuote)));
    return facts;
  }

 private:
  void name_stack(const ScannedSample& scanned) {
    places_.clear();
    named_.clear();
    const ScannedFrame only{scanned.heading.frame.value_or(FrameLine{{}, kUnknown}), scanned.source};
    const std::span<const ScannedFrame> frames =
        scanned.frames.empty() ? std::span{&only, 1} : std::span{scanned.frames};
    for (size_t first = 0; first < frames.size();) {
      // Inlined functions have their host's address, and no path. If the host goes by another name than its
      // symbol's, perf calls it inlined too.
      size_t host = first;
      while (frames[host].line.is_inlined && host + 1 < frames.size() &&
             frames[host + 1].line.address == frames[first].line.address)
        ++host;
      for (size_t i = detail_.inlined ? first : host; i <= host; ++i) {
        ScannedFrame frame = frames[i];
        frame.line.is_inlined = i < host;
        if (!frame.line.path) frame.line.path = frames[host].line.path;
        add_frame(frame);
      }
      first = host + 1;
    }
  }

  void add_frame(const ScannedFrame& scanned) {
    const FrameLine& line = scanned.line;
    const std::string_view source = detail_.source ? scanned.source : "";
    // Without a path, only the address tells the kernel's code.
    uint64_t address = line.address;
    if (!line.symbol.empty()) address = line.path ? 0 : line.address >> 48;
    const auto [known, is_new] =
        known_.try_emplace({line.symbol, line.path, source, address, line.is_inlined});
    if (is_new) {
      const BinaryName binary = binary_named(line);
      known->second = &frames_[frames_.number_of({std::string{line.symbol}, binary.label(), binary.path,
                                                  line.symbol.empty() ? line.address : 0, binary.in_kernel(),
                                                  line.is_inlined, std::string{source}})];
    }
    places_.push_back({0, line.address});
    named_.push_back(known->second);
  }

  using FrameKey =
      std::tuple<std::string_view, std::optional<std::string_view>, std::string_view, uint64_t, bool>;

  Mapping file_;
  std::string_view text_ = as_text(file_.bytes());
  FrameDetail detail_;
  Remainder rest_;
  std::vector<SampledEvent> events_;
  absl::flat_hash_map<std::string_view, uint32_t> numbers_;  // Each event's index, by name.
  std::pair<uint64_t, uint64_t> span_{UINT64_MAX, 0};
  Binaries binaries_;  // Empty, since the text has its names already.
  Numbering<Frame> frames_;
  absl::flat_hash_map<FrameKey, const Frame*> known_;
  std::vector<CodePlace> places_;
  std::vector<const Frame*> named_;
};

}  // namespace

bool is_perf_script(std::string_view text) {
  constexpr size_t kSearched = 1 << 20;
  bool is_found = false;
  const Result<Remainder> rest = scan(text.substr(0, kSearched), [&](const ScannedSample& sample) {
    is_found = sample.has_perfs_layout;
    return !is_found;
  });
  return rest && is_found;
}

Result<std::unique_ptr<SampleSource>> open_samples(Mapping file, FrameDetail detail) {
  auto samples = std::make_unique<TextSamples>(std::move(file), detail);
  TRY(samples->survey());
  return std::unique_ptr<SampleSource>{std::move(samples)};
}

}  // namespace sonde::perf_text
