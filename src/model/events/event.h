// A decoded event of a live trace: a call, a tracepoint or marker, a signal, or the end of a thread.
#pragma once

#include <optional>

#include "model/events/values.h"
#include "model/graph/coroutine.h"

namespace sonde {

struct RecordSchema;

struct EventFrame {
  std::string path;
  std::string function;  // Empty if it has no name.
  uint64_t offset = 0;   // From the start of the function.
  uint64_t address = 0;  // Within the file, or within the kernel.
};

struct Event {
  enum class Kind { syscall, function, point, signal, thread_end };

  // How a call ended.
  enum class Outcome {
    returned,
    unseen,    // The call never returned, or the record of its end was lost.
    detached,  // The call was still in progress when the run ended.
  };

  Kind kind = Kind::point;
  std::string_view name;  // For a thread's end, "exited", "killed" or "superseded".
  std::string_view probe;
  const RecordSchema* schema = nullptr;       // Describes the values. Null for a signal or a thread's end.
  const RecordSchema* show_schema = nullptr;  // Describes the values that --show adds to a system call.
  uint32_t predicate = 0;  // For a function, the index of the first of the run's probes that selected it.
  int32_t pid = 0;
  int32_t tid = 0;
  Coroutine coroutine;  // The coroutine that made the call, if any.
  std::string comm;
  size_t depth = 0;      // How many calls of the same thread or coroutine enclose the event.
  int64_t start_ns = 0;  // By the monotonic clock.
  int64_t end_ns = 0;

  Values arguments;
  bool has_all_arguments = true;  // False until the end of a system call that fills in some of them.
  Outcome outcome = Outcome::returned;
  Values result;           // Empty for a function that returns nothing.
  Values after;            // The values that --show derives from the result.
  std::string_view error;  // The name of the error code, if the result is one.

  std::vector<const EventFrame*> stack;  // The callers, the innermost first, if they were asked for.
  bool is_truncated = false;

  // The length of the arguments' text when the sink was given the call by begin(). Empty if it was not.
  std::optional<size_t> shown;

  bool is_call() const { return kind == Kind::syscall || kind == Kind::function; }
};

// Receives the events of a live trace.
class EventSink {
 public:
  EventSink() = default;
  EventSink(const EventSink&) = delete;
  EventSink& operator=(const EventSink&) = delete;
  virtual ~EventSink() = default;

  // Names the launched command's first thread, before any event.
  virtual void start(int32_t /*tid*/) {}
  // Announces a call that has begun and is sure to be shown. `call` keeps its address until its end().
  virtual void begin(Event& /*call*/) {}
  // Delivers an event of any kind, once it is complete.
  virtual void end(const Event& event) = 0;
  virtual void lose(uint64_t /*events*/, int64_t /*time_ns*/) {}
  // Says that every event before this time has been delivered.
  virtual void reach(int64_t /*time_ns*/) {}
  // A sink that wants no more events returns true, which ends the run.
  virtual bool has_enough() const { return false; }
  // Tells the sink that nothing has happened for a while.
  virtual void idle() {}
  virtual void finish() {}
};

}  // namespace sonde
