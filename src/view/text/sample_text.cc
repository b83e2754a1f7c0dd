#include "view/text/sample_text.h"

#include <algorithm>

#include "base/text.h"

namespace sonde {
namespace {

void write_as_given(Sink& out, std::string_view text, bool has_chain) {
  const char line_end = text.find('\n') != std::string_view::npos ? '\n' : '\r';
  for (std::string_view line : split(text, line_end)) {
    while (line.ends_with('\r')) line.remove_suffix(1);
    const bool has_tab = line.starts_with('\t');
    if (!trimmed(line).empty())
      out.print("{}{}\n", has_tab ? "\t" : "", printable(line.substr(has_tab ? 1 : 0)));
  }
  if (has_chain) out.write("\n");
}

}  // namespace

std::string symbol_text(const PlaceName& name) {
  return name.symbol.empty()
             ? "[unknown]"
             : fmt::format("{}+{:#x}", printable(demangle(name.symbol, Parameters::omit)), name.offset);
}

std::string SampleText::symbol_of(CodePlace place) {
  return fmt::format("{} ({})", symbol_text(binaries_.symbol_at(place)),
                     printable(binaries_.name(place.binary).path));
}

const std::string& SampleText::lines_of(CodePlace place, bool is_return) {
  const auto [known, is_new] = lines_.try_emplace({place, is_return});
  std::string& lines = known->second;
  if (!is_new) return lines;
  const uint64_t offset = binaries_.symbol_at(place).offset;
  const std::vector<SourceFrame> sources =
      detail_.inlined || detail_.source
          ? binaries_.source_at({place.binary, place.address - (is_return && offset != 0 ? 1 : 0)})
          : std::vector<SourceFrame>{};
  const auto add_source = [&](const SourceFrame& source) {
    if (detail_.source)
      lines += fmt::format("  {}:{}\n", printable(base_name(source.line.file)), source.line.line);
  };
  for (size_t i = 0; detail_.inlined && i + 1 < sources.size(); ++i) {
    lines +=
        fmt::format("\t{:16x} {} (inlined)\n", place.address, symbol_text({sources[i].function, offset}));
    add_source(sources[i]);
  }
  lines += fmt::format("\t{:16x} {}\n", place.address, symbol_of(place));
  if (!sources.empty()) add_source(detail_.inlined ? sources.back() : sources.front());
  return lines;
}

void SampleText::write(const Sample& sample, std::span<const SampledEvent> events) {
  constexpr size_t kWidestAlignedEvent = 60;
  const SampledEvent& event = events[sample.event];
  if (!sample.text.empty()) return write_as_given(out_, sample.text, event.has_chains);
  out_.print("{:>{}} {:7} ", printable(sample.comm), event.has_chains ? 0 : 16, sample.tid);
  if (event.has_cpu) out_.print("[{:03}] ", sample.cpu);
  const uint64_t fraction = sample.time_ns % 1'000'000'000;
  if (event.has_time)
    out_.print("{:5}.{:0{}}: ", sample.time_ns / 1'000'000'000, in_nanoseconds_ ? fraction : fraction / 1000,
               in_nanoseconds_ ? 9 : 6);
  if (!event.is_tracepoint) out_.print("{:10} ", sample.period);
  for (; measured_ < events.size(); ++measured_)
    name_width_ = std::max(name_width_, std::min(events[measured_].name.size(), kWidestAlignedEvent));
  out_.print("{:>{}}: {}", printable(event.name), name_width_,
             sample.detail != nullptr ? printable(sample.detail->text()) : "");
  if (event.has_chains) {
    out_.write("\n");
    for (size_t i = 0; i < sample.stack.size(); ++i) out_.write(lines_of(sample.stack[i], i != 0));
  } else if (!event.is_tracepoint) {
    out_.print(" {:16x} {}", sample.address, symbol_of(sample.stack.front()));
    for (const SourceFrame& source :
         detail_.source ? binaries_.source_at(sample.stack.front()) : std::vector<SourceFrame>{})
      out_.print("\n  {}:{}", printable(base_name(source.line.file)), source.line.line);
  }
  out_.write("\n");
}

}  // namespace sonde
