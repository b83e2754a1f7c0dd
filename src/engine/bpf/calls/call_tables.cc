#include "engine/bpf/calls/call_tables.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace sonde::bpf {
namespace {

constexpr uint32_t kMostStacks = 1 << 14;
constexpr uint32_t kMostKeyedCounts = 1 << 16;

ir::Table hash_table(std::string name, size_t key_words, uint32_t capacity, int64_t words) {
  return {0,
          std::move(name),
          ir::Table::Kind::hash,
          capacity,
          static_cast<uint32_t>(words),
          std::vector<uint16_t>(key_words)};
}

class Reader {
 public:
  Reader(const CallTables& tables, const Maps& maps, std::span<const CountedFunction> functions)
      : tables_(tables), options_(tables.options), maps_(maps), functions_(functions) {
    RunFacts& run = profile_.run;
    run.has_max = run.has_times = options_.times;
    run.has_paths = options_.paths;
    run.per_thread = options_.per_thread || options_.per_cpu;
    run.hooked_functions = functions.size();
    profile_.functions.push_back({std::string{kFoldedName}});
    for (const CountedFunction& counted : functions) profile_.functions.push_back(counted.function);
    if (!run.per_thread) thread_of(0);
  }

  Result<Profile> read() {
    TRY(options_.per_thread ? read_thread_counts() : read_cpu_counts());
    if (options_.paths) TRY(read_nodes());
    if (options_.histograms)
      TRY(maps_.for_each_row(tables_.durations, [&](Words key, Words words) { add_bucket(key, words); }));
    if (options_.per_thread)
      TRY(maps_.for_each_row(tables_.names, [&](Words key, Words words) { name_thread(key[0], words); }));
    const std::span<const int64_t> lost = maps_.shared_row(tables_.losses);
    constexpr std::array kKinds = {Loss::table_full, Loss::untimed_crowded_calls, Loss::unseen_returns,
                                   Loss::unreadable_values, Loss::tail_jumps};
    for (size_t i = 0; i < kKinds.size(); ++i)
      profile_.run.losses.add(kKinds[i], static_cast<uint64_t>(lost[i]));
    for (ThreadProfile& thread : profile_.threads) {
      std::erase_if(thread.totals, [](const auto& entry) { return entry.second.calls == 0; });
      settle_negative_times(thread);
    }
    return std::move(profile_);
  }

 private:
  ThreadProfile& thread_of(int64_t key) {
    const auto [place, added] = threads_.try_emplace(key, profile_.threads.size());
    if (!added) return profile_.threads[place->second];
    ThreadProfile& thread = profile_.threads.emplace_back();
    if (options_.per_cpu) thread.cpu = static_cast<int>(key);
    if (options_.per_thread)
      std::tie(thread.pid, thread.tid) =
          std::pair{static_cast<int32_t>(key >> 32), static_cast<int32_t>(key)};
    return thread;
  }

  void name_thread(int64_t key, Words words) {
    const auto* text = reinterpret_cast<const char*>(words.data());
    if (threads_.contains(key)) thread_of(key).name.assign(text, ::strnlen(text, words.size_bytes()));
  }

  FunctionId function_of(int64_t counter) const {
    return static_cast<FunctionId>(
        std::ranges::upper_bound(functions_, counter, {}, &CountedFunction::counter) - functions_.begin());
  }

  // A jump back to an entry subtracts one before the entry adds one, so a count may be negative for a moment.
  void add_count(int64_t thread_key, int64_t counter, int64_t count) {
    if (count <= 0) return;
    const FunctionId function = function_of(counter);
    const CountedFunction& counted = functions_[function - 1];
    const auto calls = static_cast<uint64_t>(count);
    ThreadProfile& thread = thread_of(thread_key);
    FunctionTotals& totals = thread.totals[function];
    totals.calls += calls;
    if (counted.counters > 1) {
      totals.matches.resize(counted.counters);
      totals.matches[static_cast<size_t>(counter) - counted.counter] += calls;
    }
    // With paths, these are the calls that the tree had no room for.
    profile_.run.losses.add(Loss::untimed_crowded_calls, options_.paths ? calls : 0);
    totals.untimed_calls += options_.times ? calls : 0;
    const NodeId parent = options_.paths ? thread.tree.child(CallTree::kRoot, 0) : CallTree::kRoot;
    const NodeId place = thread.tree.child(parent, function);
    thread.tree[place].calls += calls;
  }

  Result<void> read_thread_counts() {
    return maps_.for_each_row(tables_.counts,
                              [&](Words key, Words words) { add_count(key[1], key[0], words[0]); });
  }

  Result<void> read_cpu_counts() {
    constexpr uint32_t kPerRow = CallTables::kCountersPerRow;
    const uint32_t used = functions_.empty() ? 0 : functions_.back().counter + functions_.back().counters;
    for (uint32_t first = 0; first < used; first += kPerRow) {
      const std::vector<int64_t> copies = TRY(maps_.read_row(tables_.counts, first / kPerRow));
      for (uint32_t counter = first; counter < std::min(used, first + kPerRow); ++counter) {
        int64_t sum = 0;
        for (size_t cpu = 0; cpu < possible_cpus(); ++cpu) {
          sum += copies[cpu * kPerRow + counter - first];
          if (options_.per_cpu) add_count(static_cast<int64_t>(cpu), counter, std::exchange(sum, 0));
        }
        add_count(0, counter, sum);
      }
    }
    return {};
  }

  struct Node {
    int64_t function;
    std::vector<int64_t> words;
  };

  Result<void> read_nodes() {
    absl::flat_hash_map<int64_t, std::vector<Node>> children;
    TRY(maps_.for_each_row(tables_.nodes, [&](Words key, Words words) {
      children[key[0]].push_back({key[1], {words.begin(), words.end()}});
    }));
    std::vector<int64_t> roots{0};
    if (options_.per_thread)
      TRY(maps_.for_each_row(tables_.names, [&](Words key, Words) { roots.push_back(key[0]); }));
    for (const int64_t root : roots) {
      if (children.contains(root)) read_tree(root, children);
    }
    return {};
  }

  // A call within another of the same function adds nothing to its total.
  void read_tree(int64_t root, absl::flat_hash_map<int64_t, std::vector<Node>>& children) {
    struct Visit {
      int64_t id;
      NodeId place;
      FunctionId encloses;  // The function whose time this node's total covers, or zero.
    };
    ThreadProfile& thread = thread_of(root);
    std::vector<uint32_t> enclosing(profile_.functions.size());
    for (std::vector<Visit> path{{root, CallTree::kRoot, 0}}; !path.empty();) {
      std::vector<Node>& rest = children[path.back().id];
      if (rest.empty()) {
        --enclosing[path.back().encloses];
        path.pop_back();
        continue;
      }
      const Node next = std::move(rest.back());
      rest.pop_back();
      const FunctionId function = function_of(next.function);
      const NodeId place = thread.tree.child(path.back().place, function);
      const auto calls = static_cast<uint64_t>(next.words[node::kCalls]);
      thread.tree[place].calls += calls;
      thread.tree[place].self_ns += next.words[node::kSelf];
      thread.totals[function].add(
          {calls, options_.times ? static_cast<uint64_t>(next.words[node::kUntimed]) : 0,
           enclosing[function] == 0 ? next.words[node::kTotal] : 0, 0, next.words[node::kLongest]});
      path.push_back(
          {node_id(path.back().id, next.function).constant().value_or(0), place, calls > 0 ? function : 0});
      ++enclosing[path.back().encloses];
    }
  }

  void add_bucket(Words key, Words words) {
    thread_of(key[0]).totals[function_of(key[1])].durations.add(static_cast<uint64_t>(key[2]),
                                                                static_cast<uint64_t>(words[0]));
  }

  const CallTables& tables_;
  const CallOptions& options_;
  const Maps& maps_;
  std::span<const CountedFunction> functions_;
  Profile profile_;
  std::map<int64_t, size_t> threads_;
};

}  // namespace

Result<CallTables> CallTables::create(Maps& maps, const CallOptions& options, bool follows_calls,
                                      uint32_t counters) {
  CallTables tables{options, follows_calls || options.paths || options.traces()};
  tables.losses = TRY(maps.add({.name = "losses", .words = kCallLosses}));
  tables.counts = TRY(maps.add(options.per_thread ? hash_table("counts", 2, kMostKeyedCounts, 1)
                                                  : ir::Table{.name = "counts",
                                                              .capacity = counters / kCountersPerRow + 1,
                                                              .words = kCountersPerRow,
                                                              .per_cpu = true}));
  if (options.per_thread)
    tables.names = TRY(maps.add(hash_table("names", 1, kMostKeyedCounts, ir::kNameCapacity / 8)));
  if (tables.follows_calls) {
    tables.stacks = TRY(maps.add(hash_table("stacks", 2, kMostStacks, stack::kWords)));
    tables.frames = TRY(maps.add(hash_table("frames", 3, kMostFrames, frame::kWords)));
  }
  if (options.paths) tables.nodes = TRY(maps.add(hash_table("paths", 2, options.max_nodes, node::kWords)));
  if (options.histograms)
    tables.durations = TRY(maps.add(hash_table("durations", 3, 4 * kMostKeyedCounts, 1)));
  return tables;
}

Result<Profile> CallTables::read(const Maps& maps, std::span<const CountedFunction> functions) const {
  return Reader{*this, maps, functions}.read();
}

}  // namespace sonde::bpf
