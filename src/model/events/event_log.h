// What the kernel's own tracer logged, from a trace.dat or from saved text.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/text_buffer.h"
#include "model/losses.h"
#include "model/stacks/sample.h"

namespace sonde {

// All that these write is safe for a terminal.
class LoggedBody {
 public:
  virtual void write(TextBuffer& out) const = 0;
  // " name=value" for each field.
  virtual void write_raw(TextBuffer& out) const = 0;
  virtual EventFields fields() const = 0;
  // In the order of fields(). Empty if the log has no formats.
  struct FieldType {
    std::string_view spelling;
    uint32_t size;
  };
  virtual std::vector<FieldType> field_types() const { return {}; }
  // Of a call's entry, what stands between its parentheses; of its exit, its result. Nothing if it has none.
  virtual void write_values(TextBuffer& out) const = 0;
  // Null if the log has no formats.
  virtual const TypedFields* typed() const { return nullptr; }

 protected:
  ~LoggedBody() = default;
};

struct LoggedEvent {
  enum class Step { none, entry, exit };  // In a function graph.
  static constexpr int64_t kSomeDropped = -1;

  uint32_t kind = 0;        // A small number that stands for `system` and `name`.
  std::string_view system;  // Empty if the log does not say.
  std::string_view name;
  std::string_view instance;
  std::string_view comm;
  std::string_view flags;  // As in "d.h1.". Empty if the log has none.
  uint8_t flag_bits = 0;
  int32_t cpu = 0;
  int32_t tid = 0;
  std::optional<int32_t> pid;
  std::optional<uint64_t> time;
  int64_t dropped = 0;    // On this CPU, just before it.
  bool is_stack = false;  // Of the event before it on this CPU.

  Step step = Step::none;
  std::string_view function;  // An exit in saved text may have none.
  std::string_view module;
  std::string_view parent;  // The caller, which only the function tracer gives.
  uint32_t depth = 0;
  uint64_t duration_ns = 0;

  const LoggedBody* body = nullptr;

  std::string full_name() const {
    return system.empty() ? std::string{name} : fmt::format("{}:{}", system, name);
  }
  // As CallStep has it: each CPU's idle task is a thread of its own.
  int64_t thread() const { return tid != 0 ? tid : -1 - int64_t{cpu}; }
  // Never negative, whatever the file says.
  std::optional<int64_t> signed_time() const {
    return time ? std::optional{static_cast<int64_t>(*time & INT64_MAX)} : std::nullopt;
  }
  bool is_in_interrupt() const { return flags.size() > 2 && flags[2] != '.'; }
};

struct LogFacts {
  std::string host;  // These two are empty if the log does not say.
  std::string kernel;
  std::optional<uint32_t> cpus;
  std::vector<std::string> instances;  // Besides the top one.
  bool counts_nanoseconds = true;      // Otherwise times are ticks of some counter.
  std::string statistics;              // The kernel's, of its buffers.
  // These two grow while the log is read.
  Losses losses;
  std::vector<std::string> notes;
};

class EventLog {
 public:
  EventLog() = default;
  EventLog(const EventLog&) = delete;
  EventLog& operator=(const EventLog&) = delete;
  virtual ~EventLog() = default;

  virtual const LogFacts& facts() const = 0;
  // In order of time, until `visit` yields false. An event is valid only during its visit.
  using Visitor = std::function<bool(const LoggedEvent&)>;
  virtual Result<void> read(const Visitor& visit) = 0;
};

}  // namespace sonde
