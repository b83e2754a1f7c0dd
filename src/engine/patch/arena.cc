#include "engine/patch/arena.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/own_limits.h"
#include "engine/patch/ticks.h"

namespace sonde::patch {

Result<Arena> Arena::create(const RecordingOptions& options) {
  // Besides the tree, each function needs its totals in each thread. Only pages in use take memory.
  constexpr uint32_t kRoomForTotals = 64 << 20;
  const uint32_t nodes =
      options.mode == agent::Mode::count ? RecordingOptions::kDefaultMaxNodes : options.max_nodes;
  const uint32_t size = static_cast<uint32_t>(
      std::min(std::bit_ceil(nodes * sizeof(agent::Node) + kRoomForTotals), largest_buffer()));
  Fd file = TRY(shared_memory_file("sonde-arena", agent::whole_arena_size(size), FurtherSeals::allowed));
  agent::ArenaHeader header{};
  header.mode = options.mode;
  header.size = size;
  header.max_nodes = options.max_nodes;
  header.keep_threads_apart = options.per_thread;
  header.calibrate = options.calibrate;
  const bool records_calls = options.ring != nullptr && options.script.table_bytes == 0;
  header.watches_returns = options.histograms || options.awaits_returns || records_calls;
  header.watches_entries = options.has_filters || records_calls || options.script.keeps_values != 0;
  header.reads_memory = options.reads_memory;
  header.script = options.script;
  header.traces = options.ring != nullptr;
  header.takes_stacks = options.takes_stacks;
  header.counts_stacks = options.ring != nullptr && options.ring->counts_stacks();
  header.samples_by_ptrace = options.samples_by_ptrace;
  header.histograms = options.histograms;
  header.needs_ids = options.mode != agent::Mode::count || options.per_thread || header.watches_entries != 0;
  header.trusts_counter = ticks_are_counters();
  static const bool has_protection_keys = port::has_protection_keys();  // A virtual machine is slow to say.
  header.has_protection_keys = has_protection_keys;
  header.clock_in_vdso = clock_place_in_vdso();
  header.nanoseconds_per_tick = std::llround(std::ldexp(options.nanoseconds_per_tick, 32));
  header.ticks_per_nanosecond = std::llround(std::ldexp(1 / options.nanoseconds_per_tick, 32));
  TRY(write_all(file.get(), {reinterpret_cast<const char*>(&header), sizeof header}, "shared memory"));
  return Arena{std::move(file), size};
}

std::optional<Arena::Admitted> Arena::admit(const CachedPlan& plan) {
  if (const auto found = std::ranges::find(admitted_, &plan, &Admitted::plan); found != admitted_.end())
    return *found;
  const auto first = static_cast<uint32_t>(agent::kFirstFunction + functions_.size());
  if (first + plan.counted_as.size() > agent::kMaxFunctions) return std::nullopt;
  functions_.insert(functions_.end(), plan.counted_as.begin(), plan.counted_as.end());
  admitted_.push_back({&plan, static_cast<uint32_t>(admitted_.size() + 1), first});
  return admitted_.back();
}

void Arena::set_word(size_t offset, uint32_t word) const {
  [[maybe_unused]] const ssize_t written =
      ::pwrite(file_.get(), &word, sizeof word, static_cast<off_t>(offset));
}

void Arena::stop() const { set_word(offsetof(agent::ArenaHeader, stopped), 1); }

// The kernel refuses this seal for as long as any writable shared mapping exists.
bool Arena::is_abandoned() const { return ::fcntl(file_.get(), F_ADD_SEALS, F_SEAL_WRITE) == 0; }

}  // namespace sonde::patch
