// The samples of a recording.
#pragma once

#include <functional>
#include <variant>

#include "model/stacks/stacks.h"
#include "symbols/binaries.h"

namespace sonde {

class TypedFields;

struct SampledEvent {
  std::string name;
  bool has_time = false;
  bool has_cpu = false;
  bool has_chains = false;
  bool is_tracepoint = false;
  bool has_period = true;  // Otherwise each sample weighs 1.
};

using FieldValue = std::variant<int64_t, uint64_t, std::string, std::vector<int64_t>, std::vector<uint64_t>>;
using EventFields = std::vector<std::pair<std::string_view, FieldValue>>;

// A tracepoint's record.
class EventDetail {
 public:
  virtual std::string text() const = 0;
  virtual EventFields fields() const = 0;
  virtual const TypedFields& typed() const = 0;

 protected:
  ~EventDetail() = default;
};

struct Sample {
  uint32_t event = 0;
  int32_t pid = 0;
  int32_t tid = 0;
  int32_t cpu = -1;
  uint64_t time_ns = 0;
  uint64_t period = 0;
  uint64_t address = 0;
  std::string_view comm;
  std::span<const CodePlace> stack;  // The innermost place first. It is never empty.
  bool is_truncated = false;
  const EventDetail* detail = nullptr;
  // These are set only for a recording in text: a frame for each place in the stack, and the sample's lines.
  std::span<const Frame* const> given_frames;
  std::string_view text;
};

class SampleSource {
 public:
  SampleSource() = default;
  SampleSource(const SampleSource&) = delete;
  SampleSource& operator=(const SampleSource&) = delete;
  virtual ~SampleSource() = default;

  // Passes each sample to `take`, until that returns false. A source can be read only once.
  virtual Result<void> read(const std::function<bool(const Sample&)>& take) = 0;
  // Returns the times of the first and the last sample. It uses up the source, as read() does.
  virtual Result<std::pair<uint64_t, uint64_t>> read_span() = 0;

  // The events, indexed by Sample::event. For a pipe they are known only once its first sample is read.
  virtual const std::vector<SampledEvent>& events() = 0;
  virtual Binaries& binaries() = 0;
  // Pairs of a label and a text, like the lines of perf report --header.
  using Description = std::vector<std::pair<std::string, std::string>>;
  virtual Description description() const = 0;
  // Call this after the symbols have been looked up, since that can add notes.
  virtual RunFacts facts() const = 0;
};

}  // namespace sonde
