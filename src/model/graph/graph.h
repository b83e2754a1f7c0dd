// A call graph as a stream: one step when a call begins, and one when it ends.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "model/graph/coroutine.h"

namespace sonde {

struct CallStep {
  int64_t thread = 0;  // The tid, or -1 - CPU for a CPU's idle task.
  std::string_view comm;
  std::string_view function;
  std::string_view object;
  std::string_view values;  // The arguments as it begins, and the result as it ends.
  int64_t time_ns = 0;
  std::optional<int64_t> duration_ns;  // Set when a call ends, if its return was seen.
  bool is_in_interrupt = false;
  bool is_root = false;  // Whether a graph may begin with this call.
  Coroutine coroutine;

  // Identifies the stack on which the call nests: its coroutine if it has one, and otherwise its thread.
  int64_t stack() const {
    return coroutine.id != 0 ? static_cast<int64_t>(coroutine.id ^ uint64_t(coroutine.pid) << 40) : thread;
  }
  int32_t tid() const { return thread < 0 ? 0 : static_cast<int32_t>(thread); }
};

// Within a stack(), each enter() gets its leave(), the innermost first. All text is safe for a terminal.
class GraphSink {
 public:
  GraphSink() = default;
  GraphSink(const GraphSink&) = delete;
  GraphSink& operator=(const GraphSink&) = delete;
  virtual ~GraphSink() = default;

  virtual void enter(const CallStep& call) = 0;
  virtual void leave(const CallStep& call) = 0;
  // Tells the sink that nothing has happened for a while.
  virtual void idle() {}
};

}  // namespace sonde
