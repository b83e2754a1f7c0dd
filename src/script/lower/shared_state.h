// The tables that a script's lowered handlers share with each other and with sonde.
#pragma once

#include "script/lower/backend.h"
#include "script/lower/kept_values.h"
#include "script/lower/locks.h"

namespace sonde::script {

// The words of the control table.
enum Control : uint32_t {
  kRunning,     // Handlers do nothing while this is zero.
  kGeneration,  // 0 or 1: the half of each gathered global that handlers add to (script/run/globals.h).
  // These two hold the values of the same names in Context.
  kTarget,
  kPidLevel,
  kFailures = 8,  // The number of handlers that have failed. The next three words describe the first.
  kFailedHandler,
  kFailedNode,
  kFailedAddress,
  kTailJumps,      // The number of probed calls that ended in a tail call.
  kSkipped,        // The number of times that a handler could not get its lock.
  kTimerPartRuns,  // The number of times that a timer's kernel part has got its lock.
  kControlWords
};

// Where a global lies. An array has a hash table to itself, and scalars share a row.
struct Storage {
  ir::Table table;
  uint32_t first_word = 0;             // A scalar's offset in its row.
  ir::Table copy;                      // The snapshot that timers work on, which has the same layout.
  std::optional<uint32_t> kept_value;  // If this is set, it has no table.
};

class SharedState {
 public:
  // Declares the tables of one engine's handlers. The back end must outlive the result.
  static Result<SharedState> create(const Program& program, Engine engine, Backend& backend,
                                    const KeptValues& kept_values = {});

  Backend& backend() const { return *backend_; }
  int64_t control(Control word) const { return backend_->read_words(control_table, word, 1).front(); }
  void set_control(Control word, int64_t value) const {
    backend_->write_words(control_table, word, {&value, 1});
  }
  int64_t generation() const { return control(kGeneration) & 1; }
  void start() const { set_control(kRunning, 1); }
  // In the kernel, handlers that are in progress still run to their end.
  void stop() const { set_control(kRunning, 0); }

  Result<void> load_timer_parts(const Program& program);
  // Runs the kernel part of a timer. Returns false if it was skipped, in which case no global has changed.
  Result<bool> run_timer_part(const Handler& timer) const;

  Engine engine = Engine::kernel;
  ir::Table control_table;
  std::optional<ir::Table> gathered_scalars;  // It has a row for each generation.
  std::vector<Storage> globals;               // Indexed like Program::globals.
  Locks locks;
  // Whether sonde gathers while probes are armed. A gathered array's key then ends with the generation.
  bool has_generations = false;

 private:
  Backend* backend_ = nullptr;
  std::map<uint32_t, Backend::Callable> timer_parts_;  // By Handler::kernel_part.
};

}  // namespace sonde::script
