#include "engine/patch/collector.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/mapping.h"
#include "engine/patch/sampling/sampled_times.h"

namespace sonde::patch {
namespace {

using agent::Node;
using agent::ThreadRecord;
using agent::Totals;

constexpr uint32_t kNowhere = ~uint32_t{0};

// By agent::AgentLoss.
constexpr std::array kAgentLosses = {
    Loss::uncounted_calls,   Loss::untimed_deep_calls, Loss::untimed_foreign_calls, Loss::untimed_call_sites,
    Loss::missed_returns,    Loss::shared_tls_threads, Loss::sandboxed_loads,       Loss::unanswered_loads,
    Loss::unreachable_loads, Loss::clock_denied,       Loss::unreadable_values,     Loss::unseen_returns,
    Loss::skipped_handlers,
};
static_assert(kAgentLosses.size() == static_cast<size_t>(agent::AgentLoss::kinds));

// The bound is months of ticks, and low enough that adding two such values cannot overflow.
bool plausible(int64_t ticks) { return ticks > -(int64_t{1} << 55) && ticks < int64_t{1} << 55; }

void add_ticks(int64_t& sum, int64_t ticks) {
  if (plausible(sum) && plausible(ticks)) sum += ticks;
}

}  // namespace

// Adds one arena to the profile. A node is always allocated after its parent, so one pass over the cells in
// order finds each parent already placed.
class ArenaReader {
 public:
  ArenaReader(Collector& collector, const Arena& arena, Bytes bytes)
      : collector_(collector), profile_(collector.profile_), arena_(arena), bytes_(bytes) {}

  void read(const ProcessEnd& process_end, const Samples& samples) {
    const auto header = copy_of<agent::ArenaHeader>(0);
    for (size_t i = 0; i < kAgentLosses.size(); ++i) losses().add(kAgentLosses[i], header.losses[i]);
    const size_t chunks =
        std::min(header.chunks_used, (arena_.size() - agent::kCellsOffset) / agent::kChunkSize);
    places_.resize(chunks * agent::kChunkSize / sizeof(Node));
    const size_t records = agent::annex_offset(arena_.size()) + offsetof(agent::ArenaAnnex, records);
    for (uint32_t i = 0; i < std::min(header.records_used, agent::kMaxThreadRecords); ++i) {
      const auto offset = copy_of<uint32_t>(records + i * sizeof(uint32_t));
      if (agent::is_record_offset(offset, agent::kCellsOffset + chunks * agent::kChunkSize) &&
          !place_of(offset).is_record)
        read_record(offset, process_end);
    }
    if (!profile_.run.per_thread && profile_.threads.front().tree.size() == 1)
      profile_.threads.front().tree.reserve(places_.size());
    for (size_t cell = 0; cell < places_.size(); ++cell) {
      if (!places_[cell].is_record && read_cell(cell)) ++cell;
    }
    for (const Node& counter : side_counters_) read_side_counter(counter);
    // Only the next timed event marks a node as mixed, so a call that never ended is judged by its samples.
    for (const auto& [key, weight] : samples.weights) {
      const uint32_t thread = place_of(key.node).thread;
      if (thread != kNowhere && threads_[thread].is_throttling && key.node == threads_[thread].current &&
          key.activity != Activity::blocked)
        mixed_.insert(key.node);
    }
    for (const Thread& thread : threads_) charge_running_call(thread);
    read_mixed_times();
    read_samples(samples);
    // A thread with this much mixed time and no sample was not just unlucky.
    constexpr int64_t kLongUnsampled = 1'000'000'000;
    losses().add(Loss::unsampled_threads, std::ranges::count_if(threads_, [](const Thread& thread) {
                   return thread.mixed_time > kLongUnsampled && !thread.has_samples;
                 }));
  }

 private:
  struct Thread {
    uint32_t index;     // In the profile.
    uint32_t current;   // The node that was running at the end.
    int64_t remainder;  // The ticks from the last event to the end.
    int64_t end_clock;
    bool is_throttling;  // The thread was throttling when it ended.
    int64_t mixed_time = 0;
    bool has_samples = false;
  };

  // Where a cell went in the profile.
  struct Place {
    uint32_t thread = kNowhere;  // In threads_.
    NodeId node = CallTree::kRoot;
    bool is_record = false;
  };

  template <typename T>
  T copy_of(size_t offset) const {
    return Cursor{bytes_.subspan(offset), "shared memory"}.read<T>();
  }

  Losses& losses() { return profile_.run.losses; }
  ThreadProfile& profile_of(uint32_t thread) { return profile_.threads[threads_[thread].index]; }

  void read_record(uint32_t offset, const ProcessEnd& process_end) {
    using agent::RecordState;
    const auto record = copy_of<ThreadRecord>(offset);
    std::fill_n(&places_[cell_at(offset)], sizeof record / sizeof(Node),
                Place{static_cast<uint32_t>(threads_.size()), CallTree::kRoot, true});
    uint64_t end = std::max(record.last, record.ended);
    const bool in_call = record.current != offset;
    if (record.state == RecordState::in_use && record.ended < record.last && profile_.run.has_times) {
      const uint64_t known = process_end(record.pid);
      losses().add(Loss::unfinished_threads, known == 0 && in_call ? 1 : 0);
      end = std::max(end, known);
    }
    Thread thread{0, record.current, 0, 0, record.log != 0 && record.state != RecordState::free};
    if ((record.root.calls & agent::kHasCountedCalls) != 0) mixed_.insert(offset);
    if (record.state != RecordState::free)
      add_ticks(thread.remainder, static_cast<int64_t>(end - record.last));
    add_ticks(thread.end_clock, record.clock);
    add_ticks(thread.end_clock, thread.remainder);
    add_ticks(profile_.run.hook_cost_ns,
              static_cast<int64_t>(record.last - record.first + record.elapsed - record.clock));
    if (profile_.run.per_thread) {
      const std::string name{record.name, ::strnlen(record.name, sizeof record.name)};
      const auto [place, added] =
          collector_.thread_indices_.try_emplace({record.pid, record.tid, name}, profile_.threads.size());
      if (added) profile_.threads.push_back({record.pid, record.tid, name, {}, {}});
      thread.index = place->second;
    }
    threads_.push_back(thread);
  }

  static size_t cell_at(uint32_t offset) { return (offset - agent::kCellsOffset) / sizeof(Node); }

  // A parent is a root in a record or a cell that has been read.
  Place place_of(uint32_t offset) const {
    return cell_at(offset) < places_.size() ? places_[cell_at(offset)] : Place{};
  }

  std::optional<FunctionId> function_of(uint32_t number) {
    if (number == agent::kFoldedFunction) return kFoldedMarker;
    const uint32_t index = number - agent::kFirstFunction;
    return index < arena_.functions().size()
               ? std::optional{collector_.function_id(arena_.functions()[index])}
               : std::nullopt;
  }

  // Returns whether the cell is a Totals, which is two cells long.
  bool read_cell(size_t cell) {
    const size_t offset = agent::kCellsOffset + cell * sizeof(Node);
    auto node = copy_of<Node>(offset);
    if (node.parent == 0) return false;
    if ((node.calls & agent::kHasCountedCalls) != 0) mixed_.insert(offset);
    node.calls &= ~agent::kHasCountedCalls;
    const bool is_totals = node.totals == offset;
    const Place parent = place_of(node.parent);
    if (node.function == agent::kCalibrationFunction ||
        (is_totals && node.function == agent::kFoldedFunction)) {
      // Signal handlers that interrupted the calibration hang beneath it.
      places_[cell] = {parent.thread, CallTree::kRoot};
      return is_totals;
    }
    if (node.function == agent::kUntimedFunction || node.function == agent::kThrottledFunction ||
        (node.function >= agent::kFirstMatch && node.function <= agent::kLastBucket)) {
      side_counters_.push_back(node);
      return is_totals;
    }
    const std::optional<FunctionId> function = function_of(node.function);
    if (parent.thread == kNowhere || !function || !plausible(node.self) || !admit_calls(node.calls)) {
      losses().add(Loss::damaged_records);
    } else if (is_totals) {
      // Use the node that was checked above, since a running target may have changed it since.
      auto totals = copy_of<Totals>(offset);
      totals.node = node;
      read_totals(totals, parent.thread, *function, places_[cell]);
    } else {
      CallTree& tree = profile_of(parent.thread).tree;
      if (parent.node != CallTree::kRoot && tree[parent.node].function == kFoldedMarker)
        losses().add(Loss::folded_deep_calls, node.calls);
      places_[cell] = {parent.thread, add_node(tree, parent.node, *function, node)};
    }
    return is_totals;
  }

  void read_side_counter(const Node& node) {
    const Place parent = place_of(node.parent);
    const std::optional<FunctionId> function =
        parent.thread != kNowhere ? function_of(copy_of<Node>(node.parent).function) : std::nullopt;
    if (!function || *function == kFoldedMarker || !admit_calls(node.calls))
      return losses().add(Loss::damaged_records);
    FunctionTotals& totals = profile_of(parent.thread).totals[*function];
    if (node.function == agent::kUntimedFunction) {
      totals.untimed_calls += node.calls;
    } else if (node.function == agent::kThrottledFunction) {
      totals.sampled_calls += node.calls;
    } else if (node.function >= agent::kFirstBucket) {
      totals.durations.add(node.function - agent::kFirstBucket, node.calls);
    } else {
      const size_t predicate = node.function - agent::kFirstMatch;
      totals.matches.resize(std::max(totals.matches.size(), predicate + 1));
      totals.matches[predicate] += node.calls;
    }
  }

  // Caps the sum of all counts, far above any real one, so that forged counts cannot overflow.
  bool admit_calls(uint64_t calls) {
    if (calls > collector_.calls_left_) return false;
    collector_.calls_left_ -= calls;
    return true;
  }

  // Caps the sum of all self times at about a decade, so that forged times cannot overflow.
  void add_self(CallTree::Node& node, int64_t ticks) {
    if (std::abs(ticks) > collector_.ticks_left_) return losses().add(Loss::damaged_records);
    collector_.ticks_left_ -= std::abs(ticks);
    node.self_ns += ticks;
  }

  NodeId add_node(CallTree& tree, NodeId parent, FunctionId function, const Node& node) {
    const NodeId id = tree.child(parent, function);
    tree[id].calls += node.calls;
    add_self(tree[id], node.self);
    return id;
  }

  void read_totals(const Totals& totals, uint32_t thread, FunctionId function, Place& place) {
    ThreadProfile& profile = profile_of(thread);
    FunctionTotals& sums = profile.totals[function];
    int64_t open = 0;
    if (totals.active != 0 && plausible(totals.since) && !collector_.options_.awaits_returns)
      open = threads_[thread].end_clock - totals.since;
    add_ticks(sums.total_ns, totals.total);
    add_ticks(sums.total_ns, open);
    if (plausible(totals.longest)) sums.max_ns = std::max({sums.max_ns, totals.longest, open});
    place.thread = thread;
    if (totals.node.calls == 0 && totals.node.self == 0) return;
    const bool folded = profile_.run.has_paths;
    losses().add(Loss::folded_new_paths, folded ? totals.node.calls : 0);
    const NodeId parent = folded ? profile.tree.child(CallTree::kRoot, kFoldedMarker) : CallTree::kRoot;
    place.node = add_node(profile.tree, parent, function, totals.node);
  }

  void charge_running_call(const Thread& thread) {
    const Place place = place_of(thread.current);
    if (place.thread == kNowhere || place.node == CallTree::kRoot) return;
    add_self(profile_of(place.thread).tree[place.node], thread.remainder);
  }

  ThreadSamples& samples_of(uint32_t thread) { return collector_.samples_[threads_[thread].index]; }

  void read_mixed_times() {
    for (const uint32_t offset : mixed_) {
      const Place place = place_of(offset);
      if (place.thread == kNowhere || (place.node == CallTree::kRoot && !place.is_record)) continue;
      Thread& thread = threads_[place.thread];
      int64_t ticks = thread.current == offset ? thread.remainder : 0;
      add_ticks(ticks, copy_of<Node>(offset & -sizeof(Node)).self);
      add_ticks(thread.mixed_time, ticks);
      add_ticks(samples_of(place.thread).mixed_time[place.node], ticks);
    }
  }

  // Copies a stack to a tree with the profile's function numbers. `known` maps the nodes already copied.
  NodeId add_stack(const CallTree& from, NodeId stack, CallTree& to,
                   absl::flat_hash_map<NodeId, NodeId>& known) {
    std::vector<NodeId> unknown;
    for (; stack != CallTree::kRoot && !known.contains(stack); stack = from[stack].parent)
      unknown.push_back(stack);
    NodeId added = stack != CallTree::kRoot ? known[stack] : CallTree::kRoot;
    for (auto id = unknown.rbegin(); id != unknown.rend(); ++id) {
      const FunctionId given = from[*id].function;
      const std::optional<FunctionId> function = function_of(given & ~frame::kBehindThunk);
      known[*id] = added = to.child(added, function ? *function | (given & frame::kBehindThunk) : given);
    }
    return added;
  }

  void read_samples(const Samples& samples) {
    std::map<uint32_t, absl::flat_hash_map<NodeId, NodeId>> known_stacks;
    for (const auto& [key, weight] : samples.weights) {
      const Place place = place_of(key.node);
      if (place.thread == kNowhere) continue;
      threads_[place.thread].has_samples = true;
      ThreadSamples& to = samples_of(place.thread);
      const NodeId stack =
          add_stack(samples.stacks, key.stack, to.stacks, known_stacks[threads_[place.thread].index]);
      auto& weights = mixed_.contains(key.node) ? to.of_mixed : to.of_timed;
      weights[{place.node, stack, key.activity}].add(weight);
    }
  }

  Collector& collector_;
  Profile& profile_;
  const Arena& arena_;
  Bytes bytes_;
  std::vector<Thread> threads_;
  std::vector<Place> places_;
  std::vector<Node> side_counters_;      // These may lie before their Totals.
  absl::flat_hash_set<uint32_t> mixed_;  // The nodes in which counted calls were made.
};

Collector::Collector(const RecordingOptions& options) : options_(options), planned_{kNowhere, kNowhere} {
  RunFacts& run = profile_.run;
  run.has_max = run.has_times = agent::reads_clock(options.mode);
  run.has_paths = options.mode != agent::Mode::count;
  run.per_thread = options.per_thread;
  run.calibrated = run.has_times && options.calibrate;
  if (!options.per_thread) profile_.threads.emplace_back();
}

FunctionId Collector::function_id(uint32_t planned) {
  if (planned >= ids_.size()) ids_.resize(planned + 1, kNowhere);
  if (ids_[planned] == kNowhere) {
    ids_[planned] = static_cast<FunctionId>(planned_.size());
    planned_.push_back(planned);
  }
  return ids_[planned];
}

void Collector::add(const Arena& arena, const ProcessEnd& process_end, const Samples& samples) {
  const Result<Mapping> mapping =
      Mapping::create(arena.file(), agent::whole_arena_size(arena.size()), "a process's results");
  if (mapping) return ArenaReader{*this, arena, mapping->bytes()}.read(process_end, samples);
  profile_.run.losses.add(Loss::unhooked_programs);
  profile_.run.notes.push_back(mapping.error().message);
}

// Overloads are told apart by their parameters; other names stay short.
void Collector::name_functions(const PlanCache& plans) {
  profile_.functions.resize(planned_.size());
  profile_.functions[kFoldedMarker].name = kFoldedName;
  profile_.functions[kChildrenMarker].name = kChildrenName;
  ids_.resize(plans.function_count(), kNowhere);
  for (const CachedPlan& cached : plans.plans()) {
    const ObjectPlan& plan = cached.plan;
    const std::span ids = std::span{ids_}.subspan(cached.first_function, plan.functions.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] == kNowhere) continue;
      const PlannedFunction& source = plan.functions[i];
      std::string name = demangle(source.symbol, source.is_overloaded ? Parameters::show : Parameters::omit);
      if (source.is_marker) name = source.symbol;
      if (name.empty()) name = fmt::format("{}+{:#x}", plan.label, source.address);
      const bool imported = !source.library.empty();
      profile_.functions[ids[i]] = {
          std::move(name), imported ? source.library : plan.label,
          source.symbol,   imported ? "" : plan.path,
          source.address,  std::string{profile_.run.has_times ? source.untimed_reason : ""},
          source.probes,   {},
          source.piece};
      if (source.is_marker)
        profile_.functions[ids[i]].spelling =
            fmt::format("usdt:{}:{}", short_name(plan.label), source.symbol);
    }
  }
}

Profile Collector::finish(const PlanCache& plans, double nanoseconds_per_tick) {
  name_functions(plans);
  const auto convert = [&](int64_t& time) {
    time = std::llround(static_cast<double>(time) * nanoseconds_per_tick);
  };
  convert(profile_.run.hook_cost_ns);
  if (!profile_.run.calibrated) profile_.run.hook_cost_ns = 0;
  for (ThreadProfile& thread : profile_.threads) {
    std::vector<uint64_t> calls(planned_.size());
    for (NodeId id = 1; id < thread.tree.size(); ++id) {
      convert(thread.tree[id].self_ns);
      calls[thread.tree[id].function] += thread.tree[id].calls;
    }
    for (auto& [function, totals] : thread.totals) {
      totals.calls = calls[function] + totals.sampled_calls;
      totals.untimed_calls = profile_.run.has_times ? std::min(totals.untimed_calls, calls[function]) : 0;
      convert(totals.total_ns);
      convert(totals.max_ns);
    }
    settle_negative_times(thread);
    if (options_.awaits_returns)
      std::erase_if(thread.totals, [](const auto& entry) { return entry.second.calls == 0; });
  }
  for (auto& [index, samples] : samples_) {
    for (auto& [node, time] : samples.mixed_time) convert(time);
    if (profile_.run.sampling)
      apply_samples(profile_, profile_.threads[index], std::move(samples),
                    options_.mode == agent::Mode::timed);
  }
  if (options_.per_thread)
    std::erase_if(profile_.threads, [](const ThreadProfile& thread) { return thread.totals.empty(); });
  return std::move(profile_);
}

}  // namespace sonde::patch
