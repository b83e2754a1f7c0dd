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
  std::span<const CodePlace> stack;  // The innermost first; never empty.
  bool is_truncated = false;
  const EventDetail* detail = nullptr;
  // Only of a recording that is text: a frame for each place in the stack, and the sample's own lines.
  std::span<const Frame* const> given_frames;
  std::string_view text;
};

class SampleSource {
 public:
  SampleSource() = default;
  SampleSource(const SampleSource&) = delete;
  SampleSource& operator=(const SampleSource&) = delete;
  virtual ~SampleSource() = default;

  // Once. `take` yields false to stop.
  virtual Result<void> read(const std::function<bool(const Sample&)>& take) = 0;
  // The times of the first and the last sample. It takes the place of read().
  virtual Result<std::pair<uint64_t, uint64_t>> read_span() = 0;

  // By Sample::event. A pipe's are known by its first sample.
  virtual const std::vector<SampledEvent>& events() = 0;
  virtual Binaries& binaries() = 0;
  // Labels and texts, as perf report --header begins.
  using Description = std::vector<std::pair<std::string, std::string>>;
  virtual Description description() const = 0;
  // After its symbols have been asked for.
  virtual RunFacts facts() const = 0;
};

}  // namespace sonde
