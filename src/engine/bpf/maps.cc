#include "engine/bpf/maps.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/capability.h>

#include "base/mapping.h"
#include "kernel/perf/perf_event.h"
#include "kernel/rights.h"

namespace sonde::bpf {
namespace {

size_t copies_of(const ir::Table& table) { return table.per_cpu ? possible_cpus() : 1; }

}  // namespace

Error explain_bpf_failure(int code, std::string_view what) {
  if (is_denial(code)) {
    const char* cure = has_capability(CAP_BPF) && has_capability(CAP_PERFMON)
                           ? "this kernel asks for root or CAP_SYS_ADMIN, beyond CAP_BPF and CAP_PERFMON"
                           : "it needs root, or CAP_BPF and CAP_PERFMON";
    return Error{fmt::format("cannot {}: {}", what, why_denied(cure)), code};
  }
  if (code == ENOSYS)
    return Error{fmt::format("cannot {}: this kernel has no BPF; it needs CONFIG_BPF_SYSCALL", what), code};
  return os_error(code, "cannot {}", what);
}

Result<Fd> create_map(bpf_map_type type, const std::string& name, size_t key_size, size_t value_size,
                      size_t capacity, uint32_t flags) {
  libbpf_set_print(nullptr);
  bpf_map_create_opts options{sizeof options};
  options.map_flags = flags;
  const int map =
      bpf_map_create(type, ("sonde_" + name).c_str(), static_cast<uint32_t>(key_size),
                     static_cast<uint32_t>(value_size), static_cast<uint32_t>(capacity), &options);
  if (map < 0) return explain_bpf_failure(-map, is_denial(-map) ? "use BPF" : "make the table of " + name);
  return Fd{map};
}

size_t possible_cpus() {
  static const auto count = static_cast<size_t>(std::max(libbpf_num_possible_cpus(), 1));
  return count;
}

Result<ir::Table> Maps::add(ir::Table table) {
  table.number = static_cast<uint32_t>(tables_.size());
  const bool is_array = table.kind == ir::Table::Kind::array;
  const bool is_shared_row = is_array && table.capacity == 1 && !table.per_cpu;
  bpf_map_type type = table.per_cpu ? BPF_MAP_TYPE_PERCPU_HASH : BPF_MAP_TYPE_HASH;
  if (table.evicts) type = BPF_MAP_TYPE_LRU_HASH;
  if (is_array) type = table.per_cpu ? BPF_MAP_TYPE_PERCPU_ARRAY : BPF_MAP_TYPE_ARRAY;
  const size_t size = size_t{table.words} * 8;
  Fd map = TRY(create_map(type, table.name, is_array ? 4 : table.key_words() * 8, size, table.capacity,
                          is_shared_row ? BPF_F_MMAPABLE : 0));
  if (is_shared_row) {
    const std::shared_ptr<void> row = map_shared(map.get(), size);
    if (!row) return os_error(errno, "cannot map the table of {}", table.name);
    mapped_[table.number] = {row, {static_cast<int64_t*>(row.get()), table.words}};
  }
  maps_.push_back(std::move(map));
  return tables_.emplace_back(std::move(table));
}

Result<void> Maps::set_cgroup(const Fd& folder) {
  cgroup_ = TRY(create_map(BPF_MAP_TYPE_CGROUP_ARRAY, "cgroup", 4, 4, 1));
  const uint32_t index = 0;
  const int descriptor = folder.get();
  if (bpf_map_update_elem(cgroup_.get(), &index, &descriptor, BPF_ANY) != 0)
    return os_error(errno, "BPF cannot follow this cgroup");
  return {};
}

Result<void> Maps::open_events(size_t bytes) {
  events_ = TRY(create_map(BPF_MAP_TYPE_RINGBUF, "events", 0, 0, bytes));
  callback_ = std::make_unique<std::function<void(Words)>>();
  const auto pass_on = [](void* callback, void* data, size_t size) {
    (*static_cast<std::function<void(Words)>*>(callback))({static_cast<const int64_t*>(data), size / 8});
    return 0;
  };
  reader_ = {ring_buffer__new(events_.get(), pass_on, callback_.get(), nullptr), ring_buffer__free};
  if (!reader_) return os_error(errno, "cannot map the ring of events");
  return {};
}

Result<int> Maps::open_records(size_t bytes) {
  records_ = TRY(create_map(BPF_MAP_TYPE_RINGBUF, "records", 0, 0, bytes));
  return records_.get();
}

Result<void> Maps::send_to_perf_events(const std::map<int, int>& events) {
  records_ = TRY(create_map(BPF_MAP_TYPE_PERF_EVENT_ARRAY, "outputs", 4, 4, possible_cpus()));
  records_are_samples_ = true;
  for (const auto& [cpu, event] : events) {
    if (bpf_map_update_elem(records_.get(), &cpu, &event, BPF_ANY) != 0)
      return os_error(errno, "cannot let BPF write to the ring of CPU {}", cpu);
  }
  return {};
}

void Maps::read_events(const std::function<void(Words)>& take) {
  *callback_ = take;
  ring_buffer__consume(reader_.get());
}

Linkage Maps::linkage(Hook hook) const {
  Linkage linkage{hook, tables_};
  for (const Fd& map : maps_) linkage.maps.push_back(map.get());
  linkage.events = events_.get();
  linkage.records = records_ ? records_.get() : events_.get();
  linkage.records_are_samples = records_are_samples_;
  linkage.cgroup = cgroup_.get();
  linkage.preemption = preemption_;
  return linkage;
}

Result<std::vector<int64_t>> Maps::read_row(const ir::Table& table, uint32_t index) const {
  std::vector<int64_t> words(table.words * copies_of(table));
  if (bpf_map_lookup_elem(maps_[table.number].get(), &index, words.data()) != 0)
    return os_error(errno, "cannot read the table of {}", table.name);
  return words;
}

bool Maps::find_row(const ir::Table& table, std::span<const uint64_t> key, std::span<uint64_t> words) const {
  return bpf_map_lookup_elem(maps_[table.number].get(), key.data(), words.data()) == 0;
}

bool Maps::set_row(const ir::Table& table, std::span<const uint64_t> key,
                   std::span<const uint64_t> words) const {
  return bpf_map_update_elem(maps_[table.number].get(), key.data(), words.data(), BPF_ANY) == 0;
}

bool Maps::has_rows(const ir::Table& table) const {
  std::vector<int64_t> key(table.key_words());
  return bpf_map_get_next_key(maps_[table.number].get(), nullptr, key.data()) == 0;
}

// Since Linux 1ae80cf31938, an update of a map of maps waits for the BPF programs that are running.
Result<void> Maps::wait_for_handlers() {
  if (!outer_) {
    inner_ = TRY(create_map(BPF_MAP_TYPE_ARRAY, "inner", 4, 4, 1));
    bpf_map_create_opts options{sizeof options};
    options.inner_map_fd = static_cast<uint32_t>(inner_.get());
    outer_ = Fd{bpf_map_create(BPF_MAP_TYPE_ARRAY_OF_MAPS, "sonde_outer", 4, 4, 1, &options)};
  }
  const uint32_t index = 0;
  const int inner = inner_.get();
  if (!outer_ || bpf_map_update_elem(outer_.get(), &index, &inner, BPF_ANY) != 0)
    return explain_bpf_failure(errno, "wait for handlers to finish");
  return {};
}

void Maps::erase_row(const ir::Table& table, std::span<const uint64_t> key) const {
  bpf_map_delete_elem(maps_[table.number].get(), key.data());
}

Result<void> Maps::for_each_row(const ir::Table& table,
                                const std::function<void(Words key, Words words)>& visit) const {
  if (table.kind == ir::Table::Kind::array) {
    for (int64_t index = 0; index < table.capacity; ++index)
      visit({&index, 1}, TRY(read_row(table, static_cast<uint32_t>(index))));
    return {};
  }
  constexpr uint32_t kBatch = 1024;
  const size_t key_words = table.key_words();
  const size_t row_words = table.words * copies_of(table);
  std::vector<int64_t> keys(kBatch * key_words);
  std::vector<int64_t> rows(kBatch * row_words);
  uint64_t position = 0;
  for (void* from = nullptr;; from = &position) {
    uint32_t count = kBatch;
    const int status = bpf_map_lookup_batch(maps_[table.number].get(), from, &position, keys.data(),
                                            rows.data(), &count, nullptr);
    if (status != 0 && status != -ENOENT) return os_error(-status, "cannot read the table of {}", table.name);
    for (size_t i = 0; i < count; ++i)
      visit(Words{keys}.subspan(i * key_words, key_words), Words{rows}.subspan(i * row_words, row_words));
    if (status != 0) return {};
  }
}

}  // namespace sonde::bpf
