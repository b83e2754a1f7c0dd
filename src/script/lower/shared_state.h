// The tables that a script's lowered handlers share with each other and with sonde.
#pragma once

#include <atomic>

#include "script/lower/backend.h"
#include "script/lower/locks.h"

namespace sonde::script {

// The words of the control table.
enum Control : int64_t {
  kRunning,     // Handlers do nothing while this is zero.
  kGeneration,  // 0 or 1: the half of each gathered global that handlers add to (script/run/globals.h).
  // These three hold the values of the same names in Context.
  kTarget,
  kEpoch,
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
  uint32_t first_word = 0;  // A scalar's offset in its row.
  ir::Table copy;           // The snapshot that timers work on, which has the same layout.
};

class SharedState {
 public:
  // Declares the tables. The back end must outlive the result.
  static Result<SharedState> create(const Program& program, Backend& backend);

  Backend& backend() const { return *backend_; }
  std::atomic_ref<int64_t> control(Control word) const {
    return std::atomic_ref{control_words_[static_cast<size_t>(word)]};
  }
  void start() const { control(kRunning).store(1); }
  // Handlers that are in progress still run to their end.
  void stop() const { control(kRunning).store(0); }

  Result<void> load_timer_parts(const Program& program);
  // Runs the kernel part of a timer. Returns false if it was skipped, in which case no global has changed.
  Result<bool> run_timer_part(const Handler& timer) const;

  ir::Table control_table;
  std::optional<ir::Table> gathered_scalars;  // It has a row for each generation.
  std::vector<Storage> globals;               // Indexed like Program::globals.
  Locks locks;
  // Whether sonde gathers while probes are armed. A gathered array's key then ends with the generation.
  bool has_generations = false;

 private:
  Backend* backend_ = nullptr;
  std::span<int64_t> control_words_;
  std::vector<Backend::Callable> timer_parts_;
};

}  // namespace sonde::script
