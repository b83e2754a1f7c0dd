// The events that ftrace logged, read from a trace.dat or from saved text.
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

// The payload of a logged event, which is decoded only on demand. All text is safe for a terminal.
class LoggedBody {
 public:
  virtual void write(TextBuffer& out) const = 0;
  // Writes " name=value" for each field.
  virtual void write_raw(TextBuffer& out) const = 0;
  virtual EventFields fields() const = 0;
  // The C types of the fields, in the order of fields(). There are none if the log has no formats.
  struct FieldType {
    std::string_view spelling;
    uint32_t size;
  };
  virtual std::vector<FieldType> field_types() const { return {}; }
  // Writes the arguments of a call's entry, without parentheses, or the result of its exit, if there are any.
  virtual void write_values(TextBuffer& out) const = 0;
  // Null if the log has no formats.
  virtual const TypedFields* typed() const { return nullptr; }

 protected:
  ~LoggedBody() = default;
};

struct LoggedEvent {
  enum class Step { none, entry, exit };       // In a function graph.
  static constexpr int64_t kSomeDropped = -1;  // A value of `dropped`: the number is unknown.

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
  int64_t dropped = 0;    // How many events this CPU lost just before this one.
  bool is_stack = false;  // Whether this is the stack trace of the previous event on this CPU.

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
  // The number for CallStep::thread. The idle tasks all have tid 0, so each CPU's gets a negative number.
  int64_t thread() const { return tid != 0 ? tid : -1 - int64_t{cpu}; }
  // The time without its top bit, so that a damaged file cannot make it negative.
  std::optional<int64_t> signed_time() const {
    return time ? std::optional{static_cast<int64_t>(*time & INT64_MAX)} : std::nullopt;
  }
  bool is_in_interrupt() const { return flags.size() > 2 && flags[2] != '.'; }
};

struct LogFacts {
  std::string host;  // This and `kernel` are empty if the log does not say.
  std::string kernel;
  std::optional<uint32_t> cpus;
  std::vector<std::string> instances;  // The ftrace instances other than the top-level one.
  bool counts_nanoseconds = true;      // Otherwise times are ticks of some counter.
  std::string statistics;              // The kernel's statistics of its ring buffers, as text.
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
  // Visits the events in order of time, until `visit` returns false. An event is valid only during its visit.
  using Visitor = std::function<bool(const LoggedEvent&)>;
  virtual Result<void> read(const Visitor& visit) = 0;
};

}  // namespace sonde
