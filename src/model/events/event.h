// One thing that a trace saw, decoded.
#pragma once

#include <optional>

#include "model/events/values.h"
#include "model/graph/coroutine.h"

namespace sonde {

struct RecordSchema;

struct EventFrame {
  std::string path;
  std::string function;  // Empty if it has no name.
  uint64_t offset = 0;   // In that.
  uint64_t address = 0;  // In its file, or in the kernel.
};

struct Event {
  enum class Kind { syscall, function, point, signal, thread_end };

  // How a call ended.
  enum class Outcome {
    returned,
    unseen,    // It never returned, or its end was lost.
    detached,  // It outlasted the run.
  };

  Kind kind = Kind::point;
  std::string_view name;  // For a thread's end, "exited", "killed" or "superseded".
  std::string_view probe;
  const RecordSchema* schema = nullptr;       // Of its values. A signal and a thread's end have none.
  const RecordSchema* shown_shape = nullptr;  // Of what --show adds to a system call.
  uint32_t predicate = 0;  // Of a function: the first of the run's probes that selected it.
  int32_t pid = 0;
  int32_t tid = 0;
  Coroutine coroutine;  // The one that made the call, if one did.
  std::string comm;
  size_t depth = 0;      // The calls of its thread or coroutine that it lies within.
  int64_t start_ns = 0;  // By the monotonic clock.
  int64_t end_ns = 0;

  Values arguments;
  bool has_all_arguments = true;  // A system call's may have to wait for its end.
  Outcome outcome = Outcome::returned;
  Values result;           // Empty for a function that returns nothing.
  Values after;            // What --show adds of the result.
  std::string_view error;  // The name of the error code that the result is, if it is one.

  std::vector<const EventFrame*> stack;  // Its callers, the innermost first, if they were asked for.
  bool is_truncated = false;

  // For the sink: how much of the arguments' text it has shown, if it was told of the call's beginning.
  std::optional<size_t> shown;

  bool is_call() const { return kind == Kind::syscall || kind == Kind::function; }
};

class EventSink {
 public:
  EventSink() = default;
  EventSink(const EventSink&) = delete;
  EventSink& operator=(const EventSink&) = delete;
  virtual ~EventSink() = default;

  // The launched command's first thread, before any event.
  virtual void start(int32_t /*tid*/) {}
  // A call that is sure to be shown has begun. It stays where it is until its end.
  virtual void begin(Event& /*call*/) {}
  // Any event, once it is whole.
  virtual void end(const Event& event) = 0;
  virtual void lose(uint64_t /*events*/, int64_t /*time_ns*/) {}
  // All that happened before this time has been given.
  virtual void reach(int64_t /*time_ns*/) {}
  // It wants no more, which ends the run.
  virtual bool has_enough() const { return false; }
  // Nothing has happened for a while.
  virtual void rest() {}
  virtual void finish() {}
};

}  // namespace sonde
