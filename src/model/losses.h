// Every way in which a result can fall short of exact, counted.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace sonde {

enum class Loss {
  uncounted_calls,
  folded_deep_calls,
  folded_new_paths,
  untimed_deep_calls,
  untimed_foreign_calls,
  untimed_call_sites,
  missed_returns,
  unfinished_threads,
  shared_tls_threads,
  clock_denied,
  sandboxed_loads,
  unanswered_loads,
  unreachable_loads,
  unhooked_programs,
  unhooked_objects,
  inlined_copies,
  damaged_records,
  missed_hits,
  table_full,
  untimed_crowded_calls,
  unseen_returns,
  unreadable_values,
  tail_jumps,
  late_processes,
  late_objects,
  removed_probes,
  lost_events,
  lost_ends,
  waits_for_output,
  unread_arguments,
  foreign_syscalls,
  truncated_stacks,
  lost_samples,
  unknown_samples,
  cut_recording,
  lost_mappings,
  dropped_events,
  uncounted_drops,
  unknown_events,
  unreadable_lines,
  unfinished_calls,
  unsampled_threads,
  skipped_handlers,
};

// Holds only the kinds that occurred.
class Losses {
 public:
  void add(Loss loss, uint64_t count = 1) {
    if (count != 0) counts_[loss] += count;
  }
  void add(const Losses& other) {
    for (const auto& [loss, count] : other.counts_) add(loss, count);
  }
  uint64_t count(Loss loss) const { return counts_.contains(loss) ? counts_.at(loss) : 0; }
  const std::map<Loss, uint64_t>& counts() const { return counts_; }

 private:
  std::map<Loss, uint64_t> counts_;
};

// The name in machine-readable output. It never changes.
std::string_view loss_key(Loss loss);
std::optional<Loss> loss_from_key(std::string_view key);

// What happened, what it means for the numbers, and the remedy.
std::string describe_loss(Loss loss, uint64_t count);

}  // namespace sonde
