// Calls and time by function and by call path: what `profile` measures and `report` reads back.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "model/losses.h"
#include "model/profile/call_tree.h"
#include "model/profile/durations.h"

namespace sonde {

// The node that gathers calls whose own path was not kept.
constexpr std::string_view kFoldedName = "[folded]";
// The node for the time that its parent spent waiting for programs that are in the profile themselves.
constexpr std::string_view kChildrenName = "[child processes]";

// Whether it names one of those nodes, which are no functions and have no totals.
inline bool is_marker(std::string_view name) { return name == kFoldedName || name == kChildrenName; }

struct Function {
  // See split_functions.h. In a finished profile every function is whole.
  enum class Piece : uint8_t { whole, inlined_heads, tail };

  std::string name;
  std::string object;
  std::string symbol;  // As the linker has it. Empty if it has none.
  std::string path;
  uint64_t address = 0;          // Within the object.
  std::string untimed_reason;    // Why none of its calls is timed, if so.
  std::vector<uint32_t> probes;  // Which of a live run's probes selected it.
  std::string spelling;          // As a probe, unless it is a program's function.
  Piece piece = Piece::whole;
};

struct FunctionTotals {
  uint64_t calls = 0;
  uint64_t untimed_calls = 0;  // Among `calls`. Their time is in their callers' self time.
  int64_t total_ns = 0;        // With callees. A call within another of the same function adds nothing.
  int64_t self_ns = 0;
  int64_t max_ns = 0;
  uint64_t sampled_calls = 0;  // Among `calls`. They were only counted, and samples give their time.
  // Where a time rests on samples, the truth is within this much of it 19 times in 20. Zero for a time that
  // was measured.
  int64_t total_error_ns = 0;
  int64_t self_error_ns = 0;
  // By Function::probes, where they have different tests. Otherwise empty.
  std::vector<uint64_t> matches;
  Durations durations;

  void add(const FunctionTotals& other);
  bool timed() const { return calls == 0 || untimed_calls < calls; }
  bool has_max() const { return timed() && sampled_calls == 0; }
  // The middle of a bucket may lie beyond the longest call.
  int64_t percentile_ns(double percent) const { return std::min(durations.percentile_ns(percent), max_ns); }
  double mean_ns() const {
    return calls > untimed_calls ? static_cast<double>(total_ns) / static_cast<double>(calls - untimed_calls)
                                 : 0;
  }
};

struct ThreadProfile {
  int32_t pid = 0;
  int32_t tid = 0;
  std::string name;
  CallTree tree;
  std::map<FunctionId, FunctionTotals> totals;  // Exact even where the tree is folded.
  std::optional<int> cpu;                       // Set where this is all that ran on one CPU.
};

struct SkippedFunction {
  std::string name;
  std::string object;
  std::string reason;
};

// Of a profile that stands for call stacks: its calls are their counts, and its times their weights.
struct StackFacts {
  std::string event;
  std::string weight;
  bool are_samples = false;
};

// Of a profile of calls in which samples gave or corrected some of the times.
struct SamplingFacts {
  std::string sampler;  // "perf", "perf-user" or "ptrace".
  uint64_t samples = 0;
  int64_t period_ns = 0;  // Of a thread's running time, on average.
};

// All that a profile says besides its figures.
struct RunFacts {
  std::vector<std::string> command;
  std::string host;  // These two are of the machine that ran it, and empty if they are not known.
  std::string kernel;
  std::string file;  // The name of the one that it was read from, if any.
  int64_t start_unix_ns = 0;
  int64_t elapsed_ns = 0;
  bool has_calls = true;
  bool has_times = true;
  bool has_max = true;
  bool has_paths = true;
  bool has_histograms = false;
  bool per_thread = false;  // Otherwise one ThreadProfile holds all threads.
  bool calibrated = false;
  int64_t hook_cost_ns = 0;  // Taken out of the times, in all.
  int64_t held_ns = 0;       // Taken out too: parents' waits for children that sonde was holding up.
  std::optional<SamplingFacts> sampling;
  uint64_t hooked_functions = 0;
  std::vector<SkippedFunction> skipped;
  Losses losses;
  std::vector<std::string> notes;
  std::optional<StackFacts> stacks;
};

struct Profile {
  RunFacts run;
  std::vector<Function> functions;  // By FunctionId.
  std::vector<ThreadProfile> threads;
};

// Adds what another engine recorded of the same run.
void add_profile(Profile& profile, Profile other);

// Whether the calls along this path were counted. A sample can find a path without counting its calls.
inline bool has_calls(const RunFacts& run, const CallTree::Node& node) {
  return run.has_calls && (node.calls != 0 || !run.sampling);
}

// Adds all threads into one.
void merge_threads(Profile& profile);

// Taking out the hook's average cost can leave a tiny function's time below zero. This raises it to zero
// at its caller's expense, so that the sum stays true, and then sets each function's self time. Nor is a
// function left with less time than its longest call took.
void settle_negative_times(ThreadProfile& thread);

enum class SortKey { calls, total, self, mean, max };

struct FunctionRow {
  const Function* function;
  FunctionTotals totals;
};

// Largest first. A key that the profile has no figures for gives way to one that it has.
std::vector<FunctionRow> sorted_rows(const Profile& profile,
                                     const std::map<FunctionId, FunctionTotals>& totals, SortKey key);

std::map<FunctionId, FunctionTotals> combined_totals(const Profile& profile);

}  // namespace sonde
