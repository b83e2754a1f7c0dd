// What a script's run asks of the engine that runs the handlers of its events: the kernel's probes, or hooks.
#pragma once

#include "ir/records/record_source.h"
#include "script/lower/shared_state.h"

namespace sonde::script {

class EventEngine {
 public:
  EventEngine() = default;
  EventEngine(const EventEngine&) = delete;
  EventEngine& operator=(const EventEngine&) = delete;
  virtual ~EventEngine() = default;

  // No handler does anything before state().start().
  virtual SharedState& state() = 0;
  // The handlers' logs. It is null if no event's handler has a part in sonde.
  virtual ir::RecordSource* ring() const = 0;

  // Readies the handlers for state().start(). `target` is zero if there is none. A command is seen from its
  // exec, since its earlier calls are sonde's. The engine calls `drain` if it needs room in the ring.
  virtual Result<void> arm(pid_t target, std::function<void()> drain) = 0;
  // Whether arm() starts the handlers by itself, since some run as it does its work.
  virtual bool starts_as_it_is_armed() const { return false; }

  // The run calls serve() whenever the descriptor is readable, unless that is negative, and tend() at each
  // poll.
  virtual int descriptor() const = 0;
  virtual void serve() = 0;
  virtual void tend() {}
  virtual bool has_running_targets() const = 0;

  // The first takes but a moment. The second returns once the last handlers' logs are in the ring.
  virtual void stop() { state().stop(); }
  virtual Result<void> disarm() = 0;
  virtual std::vector<std::string> shortfalls() const = 0;
};

// The warning for logs that did not fit in the ring.
std::string describe_lost_logs(uint64_t count);

}  // namespace sonde::script
