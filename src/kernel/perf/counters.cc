#include "kernel/perf/counters.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <linux/perf_event.h>

#include "base/text.h"

namespace sonde {
namespace {

struct Named {
  const char* name;
  const char* alias;
  uint64_t config;
  Quantity quantity = Quantity::events;
};

constexpr Named kHardware[] = {
    {"branch-instructions", "branches", PERF_COUNT_HW_BRANCH_INSTRUCTIONS, Quantity::branches},
    {"branch-misses", "", PERF_COUNT_HW_BRANCH_MISSES, Quantity::branch_misses},
    {"bus-cycles", "", PERF_COUNT_HW_BUS_CYCLES},
    {"cache-misses", "", PERF_COUNT_HW_CACHE_MISSES, Quantity::cache_misses},
    {"cache-references", "", PERF_COUNT_HW_CACHE_REFERENCES, Quantity::cache_references},
    {"cpu-cycles", "cycles", PERF_COUNT_HW_CPU_CYCLES, Quantity::cycles},
    {"instructions", "", PERF_COUNT_HW_INSTRUCTIONS, Quantity::instructions},
    {"ref-cycles", "", PERF_COUNT_HW_REF_CPU_CYCLES},
    {"stalled-cycles-backend", "idle-cycles-backend", PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
     Quantity::backend_stalls},
    {"stalled-cycles-frontend", "idle-cycles-frontend", PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
     Quantity::frontend_stalls},
};

constexpr Named kSoftware[] = {
    {"alignment-faults", "", PERF_COUNT_SW_ALIGNMENT_FAULTS},
    {"bpf-output", "", PERF_COUNT_SW_BPF_OUTPUT},
    {"cgroup-switches", "", PERF_COUNT_SW_CGROUP_SWITCHES},
    {"context-switches", "cs", PERF_COUNT_SW_CONTEXT_SWITCHES},
    {"cpu-clock", "", PERF_COUNT_SW_CPU_CLOCK, Quantity::clock},
    {"cpu-migrations", "migrations", PERF_COUNT_SW_CPU_MIGRATIONS},
    {"dummy", "", PERF_COUNT_SW_DUMMY},
    {"emulation-faults", "", PERF_COUNT_SW_EMULATION_FAULTS},
    {"major-faults", "", PERF_COUNT_SW_PAGE_FAULTS_MAJ},
    {"minor-faults", "", PERF_COUNT_SW_PAGE_FAULTS_MIN},
    {"page-faults", "faults", PERF_COUNT_SW_PAGE_FAULTS},
    {"task-clock", "", PERF_COUNT_SW_TASK_CLOCK, Quantity::clock},
};

constexpr Named kTools[] = {
    {"duration_time", "", static_cast<uint64_t>(ToolCounter::duration)},
    {"user_time", "", static_cast<uint64_t>(ToolCounter::user_time)},
    {"system_time", "", static_cast<uint64_t>(ToolCounter::system_time)},
};

struct Cache {
  const char* name;
  std::string_view operations;  // Of load, store and prefetch, by their first letters.
  Quantity loads = Quantity::events;
  Quantity load_misses = Quantity::events;
};

// In the order of perf_hw_cache_id.
constexpr Cache kCaches[] = {
    {"L1-dcache", "lsp", Quantity::l1_data_loads, Quantity::l1_data_misses},
    {"L1-icache", "lp", Quantity::l1_code_loads, Quantity::l1_code_misses},
    {"LLC", "lsp", Quantity::last_level_loads, Quantity::last_level_misses},
    {"dTLB", "lsp", Quantity::data_tlb_loads, Quantity::data_tlb_misses},
    {"iTLB", "l", Quantity::code_tlb_loads, Quantity::code_tlb_misses},
    {"branch", "l"},
    {"node", "lsp"},
};

void add_cache_counters(std::vector<Counter>& all) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kOperations = {
      {{"load", "loads"}, {"store", "stores"}, {"prefetch", "prefetches"}}};
  for (uint64_t id = 0; id < std::size(kCaches); ++id) {
    const Cache& cache = kCaches[id];
    for (uint64_t operation = 0; operation < kOperations.size(); ++operation) {
      const auto& [one, many] = kOperations[operation];
      if (cache.operations.find(one.front()) == std::string_view::npos) continue;
      const bool loads = operation == PERF_COUNT_HW_CACHE_OP_READ;
      const uint64_t config = id | operation << 8;
      all.push_back({fmt::format("{}-{}", cache.name, many),
                     {},
                     CounterKind::cache,
                     PERF_TYPE_HW_CACHE,
                     {config},
                     loads ? cache.loads : Quantity::events});
      all.push_back({fmt::format("{}-{}-misses", cache.name, one),
                     {},
                     CounterKind::cache,
                     PERF_TYPE_HW_CACHE,
                     {config | PERF_COUNT_HW_CACHE_RESULT_MISS << 16},
                     loads ? cache.load_misses : Quantity::events});
    }
  }
}

std::vector<Counter> make_generic_counters() {
  constexpr double kMillisecondsPerNanosecond = 1e-6;
  std::vector<Counter> all;
  const auto add = [&](const Named& named, CounterKind kind, uint32_t type) -> Counter& {
    return all.emplace_back(Counter{named.name, named.alias, kind, type, {named.config}, named.quantity});
  };
  for (const Named& named : kHardware) add(named, CounterKind::hardware, PERF_TYPE_HARDWARE);
  for (const Named& named : kSoftware) {
    Counter& counter = add(named, CounterKind::software, PERF_TYPE_SOFTWARE);
    if (named.quantity != Quantity::clock) continue;
    counter.scale = kMillisecondsPerNanosecond;
    counter.unit = "msec";
  }
  for (const Named& named : kTools) add(named, CounterKind::tool, 0).unit = "ns";
  add_cache_counters(all);
  return all;
}

// perf takes a cache counter in either case, and its words in the singular or plural.
std::string cache_spelling(std::string_view name) {
  return absl::StrReplaceAll(
      absl::AsciiStrToLower(std::string{name}),
      {{"loads", "load"}, {"stores", "store"}, {"prefetches", "prefetch"}, {"misses", "miss"}});
}

}  // namespace

const std::vector<Counter>& generic_counters() {
  static const std::vector<Counter> all = make_generic_counters();
  return all;
}

std::optional<Counter> find_generic_counter(std::string_view name) {
  const std::string as_cache = cache_spelling(name);
  for (const Counter& counter : generic_counters()) {
    if (counter.name == name || (!name.empty() && counter.alias == name) ||
        (counter.kind == CounterKind::cache && cache_spelling(counter.name) == as_cache))
      return counter;
  }
  // Without a digit it is more likely a word, such as "read".
  if (name.starts_with('r') && name.find_first_of("0123456789") != std::string_view::npos) {
    if (const std::optional<uint64_t> code = parse_number(name.substr(name.starts_with("r0x") ? 3 : 1), 16))
      return Counter{std::string{name}, {}, CounterKind::raw, PERF_TYPE_RAW, {*code}};
  }
  return std::nullopt;
}

}  // namespace sonde
