// Calls and time by function and by call path: what `profile` measures and `report` reads back.
//
// Each thread has two accounts of the same calls. Its CallTree has them by path, but an engine has room for
// only so many paths and folds the rest. Its FunctionTotals have them by function, and stay exact.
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

// Whether this is one of the two names above. Such nodes are not functions, and have no totals.
inline bool is_marker(std::string_view name) { return name == kFoldedName || name == kChildrenName; }

struct Function {
  // See split_functions.h. In a finished profile every function is whole.
  enum class Piece : uint8_t { whole, inlined_heads, tail };

  std::string name;
  std::string object;
  std::string symbol;            // The linker's name for the function, if it has one.
  std::string path;              // The path of the object's file.
  uint64_t address = 0;          // Within the object.
  std::string untimed_reason;    // Set if none of the function's calls is timed.
  std::vector<uint32_t> probes;  // The indexes of the live run's probes that selected the function.
  // The probe that names it, such as "kernel:vfs_read". Empty for a program's function.
  std::string spelling;
  Piece piece = Piece::whole;
  bool is_lower_bound = false;  // Its probes were removed during the run, so later calls are missing.
};

struct FunctionTotals {
  uint64_t calls = 0;
  uint64_t untimed_calls = 0;  // Included in `calls`. Their time is in their callers' self time.
  int64_t total_ns = 0;        // With callees. A recursive call is not counted again.
  int64_t self_ns = 0;
  int64_t max_ns = 0;
  uint64_t sampled_calls = 0;  // Included in `calls`. They were only counted, and samples give their time.
  // For a time that is estimated from samples, the half-width of its 95% confidence interval. It is zero for
  // a time that was measured.
  int64_t total_error_ns = 0;
  int64_t self_error_ns = 0;
  // The calls that passed each of Function::probes, if those have different predicates. Otherwise empty.
  std::vector<uint64_t> matches;
  Durations durations;

  void add(const FunctionTotals& other);
  bool timed() const { return calls == 0 || untimed_calls < calls; }
  bool has_max() const { return timed() && sampled_calls == 0; }
  // A percentile is the middle of a bucket, which may lie beyond the longest call, so it is capped.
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
  std::optional<int> cpu;                       // Set if this "thread" stands for all that ran on one CPU.
};

struct SkippedFunction {
  std::string name;
  std::string object;
  std::string reason;
};

// Describes a profile made from Stacks. Its calls are the stacks' counts, and its times their weights.
struct StackFacts {
  std::string event;
  std::string weight;
  bool are_samples = false;
};

// Describes a profile of calls in which samples gave or corrected some of the times.
struct SamplingFacts {
  std::string sampler;  // "perf", "perf-user" or "ptrace".
  uint64_t samples = 0;
  int64_t period_ns = 0;  // The mean running time of a thread between its samples.
};

// All that a profile says besides its figures.
struct RunFacts {
  std::vector<std::string> command;
  std::string host;  // This and `kernel` describe the traced machine, and are empty if unknown.
  std::string kernel;
  std::string file;  // The file that the profile was read from, if any.
  int64_t start_unix_ns = 0;
  int64_t elapsed_ns = 0;
  bool has_calls = true;
  bool has_times = true;
  bool has_max = true;
  bool has_paths = true;
  bool has_histograms = false;
  bool per_thread = false;  // Otherwise one ThreadProfile holds all threads.
  bool calibrated = false;
  int64_t hook_cost_ns = 0;  // The total cost of the hooks, which was subtracted from the times.
  int64_t held_ns = 0;       // Also subtracted: parents' waits for children that sonde was holding up.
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

// Subtracting the hook's average cost can leave a tiny function's time below zero. This raises it to zero at
// its caller's expense, so that the sum stays true, and then sets each function's self time. It also ensures
// that no function's total is less than its longest call.
void settle_negative_times(ThreadProfile& thread);

enum class SortKey { calls, total, self, mean, max };

struct FunctionRow {
  const Function* function;
  FunctionTotals totals;
};

// Sorts by `key`, the largest first, and breaks ties by calls and then by name.
std::vector<FunctionRow> sorted_rows(const Profile& profile,
                                     const std::map<FunctionId, FunctionTotals>& totals, SortKey key);

std::map<FunctionId, FunctionTotals> combined_totals(const Profile& profile);

}  // namespace sonde
