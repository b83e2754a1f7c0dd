// The formats that sonde reads. input_formats.cc has the table, with a row for each.
//
// A file holds one of three things: a log of events, samples, or totals that were added up before they were
// saved. Everything that `sonde report` does is written for those three, and not for a format.
#pragma once

#include <variant>

#include "kernel/events/record_decoder.h"
#include "model/events/event_log.h"
#include "model/stacks/frame_names.h"
#include "recording/input_file.h"

namespace sonde {

using SavedTotals = std::variant<Stacks, Profile>;

// Each reader uses the members that apply to its format.
struct ReadOptions {
  DecoderOptions decoder;
  FrameDetail detail;
  std::optional<std::string> kallsyms;  // The path of a copy of /proc/kallsyms.
  std::optional<std::string> symfs;     // The folder beneath which programs and libraries are looked for.
  std::vector<std::string> events;      // The types of value to take from a file of totals.
};

struct InputFormat {
  std::string_view name;

  // A binary format is recognised by its first bytes, and a text format may be by the layout of its lines. A
  // format with neither test is recognised by trying its reader, which yields nothing for any other file.
  // Samples need one of the tests, since a report checks its options before it opens them.
  bool (*has_magic)(std::string_view start) = nullptr;
  bool (*has_layout)(std::string_view text) = nullptr;

  // Exactly one of these is set, and says what the format holds.
  Result<std::unique_ptr<EventLog>> (*open_log)(const InputFile&, const ReadOptions&) = nullptr;
  Result<std::unique_ptr<SampleSource>> (*open_samples)(const InputFile&, const ReadOptions&) = nullptr;
  Result<std::optional<SavedTotals>> (*read_totals)(const InputFile&, std::string_view bytes,
                                                    const ReadOptions&) = nullptr;
};

// A file of totals is read into memory, and may be no larger than this.
constexpr size_t kLargestTotals = size_t{1} << 30;

// Each yields null if no format passes its test.
const InputFormat* format_by_magic(std::string_view start);
const InputFormat* format_by_layout(std::string_view text);

// The error for a file in none of the formats. `what_it_is` is as in "it is empty".
Error unknown_format(const InputFile& input, std::string_view what_it_is);

// A binary file has the kernel's own records. Text has only what some program printed of them.
inline bool has_binary_format(const InputFile& input) {
  return input.format != nullptr && input.format->has_magic != nullptr;
}
inline bool holds_samples(const InputFile& input) {
  return input.format != nullptr && input.format->open_samples != nullptr;
}

// Yields null if the file holds no log. `input` must outlive the log.
Result<std::unique_ptr<EventLog>> open_event_log(const InputFile& input, const ReadOptions& options);

// This is for a file that holds neither a log nor samples.
Result<SavedTotals> read_totals(const InputFile& input, const ReadOptions& options);

}  // namespace sonde
