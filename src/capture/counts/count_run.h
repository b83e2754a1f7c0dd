// One live run of `stat`.
#pragma once

#include "capture/counts/count_source.h"

namespace sonde {

struct CountRun {
  CountTable last;  // Of the whole run, or of its last, partial interval.
  CountCaveats caveats;
  std::vector<std::string> errors;  // One for each probe that matched nothing.
  bool interrupted = false;
  // The command's exit status, or, if the run ended first, the command, still running.
  int status = 0;
  std::optional<Child> running;
  bool was_abandoned = false;  // It ended only because nobody took its intervals.
  // Closing a tracepoint takes a while, so the result need not wait for it.
  std::vector<std::unique_ptr<CountSource>> sources;
};

// Takes each whole interval as it ends. False ends the run.
using IntervalTaker = std::function<bool(CountTable)>;

// The tables have every match of a wildcard, in no order, and no rates.
Result<CountRun> run_counts(const CountRequest& request, RunningKernel& kernel, StopSignals& signals,
                            const IntervalTaker& take);

}  // namespace sonde
