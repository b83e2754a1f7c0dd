#include "recording/input_formats.h"

#include <unistd.h>

#include "base/mapping.h"
#include "format/folded/reader.h"
#include "format/perf/layout.h"
#include "format/perf/reader.h"
#include "format/perftext/reader.h"
#include "format/pprof/pprof.h"
#include "format/tracedat/layout.h"
#include "format/tracedat/reader.h"
#include "format/tracetext/reader.h"

namespace sonde {
namespace {

using Encoding = InputFile::Encoding;

Result<std::optional<std::string>> kallsyms_of(const ReadOptions& options) {
  if (!options.kallsyms) return std::optional<std::string>{};
  return std::optional{TRY(read_file(*options.kallsyms))};
}

Result<std::unique_ptr<EventLog>> open_trace_dat(const InputFile& input, const ReadOptions& options) {
  auto log = trace_dat::open_log(input.file, input.size, options.decoder, TRY(kallsyms_of(options)));
  if (!log) return input.unreadable(log.error().message);
  return log;
}

// ftrace's text may contain any bytes, so a file that does not look like text is tried too.
Result<std::unique_ptr<EventLog>> open_trace_text(const InputFile& input, const ReadOptions& /*options*/) {
  if (input.encoding == Encoding::gzip) return std::unique_ptr<EventLog>{};
  auto log = trace_text_file::open_log(input.file);
  if (log) return log;
  if (input.encoding == Encoding::text) return input.unreadable(log.error().message);
  return std::unique_ptr<EventLog>{};
}

Result<std::unique_ptr<SampleSource>> open_perf_data(const InputFile& input, const ReadOptions& options) {
  Mapping file = TRY(Mapping::create(input.file, input.size, "it"));
  std::optional<std::string> kallsyms = TRY(kallsyms_of(options));
  auto reader = perf_data::Reader::open(std::move(file), {options.symfs.value_or(""), std::move(kallsyms)});
  return std::unique_ptr<SampleSource>{TRY(input.named_in(std::move(reader)))};
}

Result<std::unique_ptr<SampleSource>> open_perf_text(const InputFile& input, const ReadOptions& options) {
  Mapping file = TRY(Mapping::create(input.file, input.size, "it"));
  if (options.kallsyms || options.symfs)
    return error("{} needs a perf.data file; this text has its names already",
                 options.symfs ? "--symfs" : "--kallsyms");
  return input.named_in(perf_text::open_samples(std::move(file), options.detail));
}

Result<std::optional<SavedTotals>> read_folded_file(const InputFile& input, std::string_view bytes,
                                                    const ReadOptions& options) {
  if (input.encoding == Encoding::gzip || bytes.find('\0') != std::string_view::npos)
    return std::optional<SavedTotals>{};
  Result<std::optional<Stacks>> stacks = read_folded(bytes);
  if (!stacks) return input.unreadable(stacks.error().message);
  if (*stacks && !options.events.empty())
    return error("--event needs a file with events, and folded stacks have none");
  return std::optional<SavedTotals>{stacks.take()};
}

Result<std::optional<SavedTotals>> read_pprof_file(const InputFile& input, std::string_view bytes,
                                                   const ReadOptions& options) {
  if (input.encoding == Encoding::text) return std::optional<SavedTotals>{};
  Result<SavedTotals> totals = read_pprof(bytes, options.events);
  if (!totals) return input.unreadable(totals.error().message);
  return std::optional{totals.take()};
}

// The formats that have no test are tried in this order. pprof claims whatever is not text, so it is last.
constexpr InputFormat kInputFormats[] = {
    {.name = "trace.dat", .has_magic = trace_dat::is_trace_dat, .open_log = open_trace_dat},
    {.name = "perf.data", .has_magic = perf_data::is_perf_data, .open_samples = open_perf_data},
    {.name = "perf script's text", .has_layout = perf_text::is_perf_script, .open_samples = open_perf_text},
    {.name = "ftrace's text", .open_log = open_trace_text},
    {.name = "folded stacks", .read_totals = read_folded_file},
    {.name = "pprof", .read_totals = read_pprof_file},
};
constexpr std::string_view kListForUsers =
    "perf.data, trace.dat, the text of perf script and of ftrace, pprof files and folded stacks";

bool may_be_in(const InputFile& input, const InputFormat& format) {
  if (input.format != nullptr) return input.format == &format;
  return format.has_magic == nullptr && format.has_layout == nullptr;
}

}  // namespace

const InputFormat* format_by_magic(std::string_view start) {
  for (const InputFormat& format : kInputFormats) {
    if (format.has_magic != nullptr && format.has_magic(start)) return &format;
  }
  return nullptr;
}

const InputFormat* format_by_layout(std::string_view text) {
  for (const InputFormat& format : kInputFormats) {
    if (format.has_layout != nullptr && format.has_layout(text)) return &format;
  }
  return nullptr;
}

Error unknown_format(const InputFile& input, std::string_view what_it_is) {
  return input.unreadable(fmt::format("{}, and report reads {}", what_it_is, kListForUsers));
}

Result<std::unique_ptr<EventLog>> open_event_log(const InputFile& input, const ReadOptions& options) {
  for (const InputFormat& format : kInputFormats) {
    if (format.open_log == nullptr || !may_be_in(input, format)) continue;
    if (std::unique_ptr<EventLog> log = TRY(format.open_log(input, options))) return log;
  }
  return std::unique_ptr<EventLog>{};
}

Result<SavedTotals> read_totals(const InputFile& input, const ReadOptions& options) {
  ::lseek(input.file.get(), 0, SEEK_SET);
  const std::string bytes = TRY(read_all(input.file.get(), kLargestTotals, input.path));
  for (const InputFormat& format : kInputFormats) {
    if (format.read_totals == nullptr || !may_be_in(input, format)) continue;
    if (std::optional<SavedTotals> totals = TRY(format.read_totals(input, bytes, options)))
      return *std::move(totals);
  }
  if (bytes.starts_with("{\n\"functions\""))
    return input.unreadable(
        "it is a profile in JSON, which is for other programs; save one as FILE.pb.gz to read it again");
  return unknown_format(input, "it is text with no line of a trace and no stacks");
}

}  // namespace sonde
