// One live run of `stat`.
#pragma once

#include "capture/counts/count_source.h"

namespace sonde {

struct CountRun {
  CountTable last;  // The counts of the whole run, or of its last, partial interval.
  CountCaveats caveats;
  std::vector<std::string> errors;  // One for each probe that matched nothing.
  RunEnding ending;
  // Closing a tracepoint takes a while, so the result need not wait for it.
  std::vector<std::unique_ptr<CountSource>> sources;
};

// The taker is given each whole interval as it ends, and abandons the run by yielding false.
using IntervalTaker = std::function<bool(CountTable)>;

// The tables have every match of a wildcard, in no order, and no rates.
Result<CountRun> run_counts(const CountRequest& request, RunningKernel& kernel, StopSignals& signals,
                            const IntervalTaker& take);

}  // namespace sonde
