#include "capture/calls/stack_follower.h"

#include <algorithm>

#include "base/text.h"
#include "engine/perf/present_code.h"
#include "ir/core/record.h"
#include "kernel/cpus.h"
#include "probe/function_names.h"
#include "probe/kernel_functions.h"
#include "target/cgroup.h"
#include "target/process.h"

namespace sonde {
namespace {

namespace record = ir::record;

uint64_t packed(CodePlace place) {
  return place.binary == 0 ? 0 : record::mixed(uint64_t{place.binary}, place.address) | 1;
}

}  // namespace

StackFollower::StackFollower(RunningKernel& kernel)
    : kernel_names_(tasks_, kernel, {}, RunningKernel::release()) {
  binaries_.set_kernel_namer(
      [this](const BinaryName& binary, uint64_t address) { return kernel_names_.find(binary, address); });
}

Result<void> StackFollower::follow(const Scope& scope, pid_t command,
                                   std::span<perf::SampledCounter> counters, size_t ring_pages) {
  constexpr size_t kUsualPages = 128;
  scope_ = scope;
  command_ = scope.is_command() ? command : 0;
  if (!scope.cgroup.empty() && !counters.empty()) cgroup_ = TRY(open_cgroup(scope.cgroup));
  perf::SamplerScope where{scope.threads,  scope.cpus,    cgroup_.get(),
                           scope.inherits, command_ != 0, ring_pages != 0 ? ring_pages : kUsualPages};
  if (where.cpus.empty()) where.cpus = TRY(online_cpus());
  where.threads = command_ != 0 ? std::vector{command_} : TRY(threads_to_join(scope));
  scope_.processes = TRY(processes_to_join(scope));
  for (const pid_t thread : scope.threads) scope_.processes.push_back(TRY(process_of_thread(thread)));
  if (scope.cpus.empty() && where.threads.empty()) return error("the target has ended");
  sampler_ = TRY(perf::Sampler::open(counters, where));
  counters_ = counters;
  return {};
}

void StackFollower::start() {
  if (!sampler_) return;
  // The records of tasks are enabled before /proc is read, so that code which is mapped in between is
  // reported twice rather than missed.
  if (command_ == 0) sampler_->set_enabled(true, perf::Sampler::Which::tasks);
  std::string records;
  perf::describe_kernel(records);
  std::set<pid_t> processes{scope_.processes.begin(), scope_.processes.end()};
  if (command_ != 0) processes.insert(command_);
  for (const Thread& thread : scope_.cpus.empty() ? std::vector<Thread>{} : all_threads()) {
    if (watch_process(thread.id)) processes.insert(thread.id);
  }
  for (const pid_t pid : processes) perf::describe_process(pid, records);
  take_all(records);
  if (command_ == 0) sampler_->set_enabled(true, perf::Sampler::Which::all);
}

void StackFollower::take_all(const std::string& records) {
  for (Cursor in{as_bytes(records), "a record"}; !in.at_end();) {
    const uint64_t start = in.position();
    next_record(in);
    take(as_bytes(records).subspan(start, in.position() - start));
  }
}

void StackFollower::rejoin(const DroppedEvents::Drop& drop, uint64_t time_ns) {
  // The kernel does not drop the events of whole CPUs.
  if (!scope_.cpus.empty()) return;
  const auto follow_thread = [this](pid_t thread) {
    return static_cast<bool>(sampler_->add_thread(counters_, thread));
  };
  std::string records;
  for (const pid_t pid : dropped_.rejoin(drop, scope_.inherits, follow_thread))
    perf::describe_process(pid, records, time_ns);
  take_all(records);
}

void StackFollower::catch_up_with_waiting(pid_t command) {
  dropped_.set_waiting(command);
  catch_up(UINT64_MAX);
  dropped_.set_waiting(0);
}

void StackFollower::catch_up(uint64_t time_ns) {
  if (sampler_) sampler_->drain(time_ns, [this](Bytes record) { take(record); });
}

void StackFollower::take(Bytes bytes) {
  Cursor in{bytes, "a record"};
  PerfRecord record = next_record(in);
  if (const std::optional<DroppedEvents::Drop> drop = dropped_.take(record)) {
    record.body.bytes(16);  // The process and thread, and their parents.
    return rejoin(*drop, record.body.read<uint64_t>());
  }
  if (record.type == PERF_RECORD_EXIT) {
    const auto pid = record.body.take(8).read<int32_t>();
    const auto tid = record.body.read<int32_t>();
    if (tasks_.forget(pid, tid)) evict_rules(pid);
  } else if (const std::optional<int32_t> changed = tasks_.take(record)) {
    if (record.type == PERF_RECORD_MMAP2) {
      evict_rules_of_replaced_code(*changed);
    } else {
      evict_rules(*changed);
    }
  }
  if (observer_) observer_(bytes);
}

void StackFollower::evict_rules(int32_t pid) {
  const auto rules = cached_rules_.extract(pid);
  if (!rules) return;
  for (const auto& [key, cached] : rules.mapped()) key.tables->remove_rule(key.image, key.address);
}

// A rule stays cached if the handler can tell by the witness that other code is there now, since the rule's
// own library may be loaded again.
void StackFollower::evict_rules_of_replaced_code(int32_t pid) {
  const auto rules = cached_rules_.find(pid);
  if (rules == cached_rules_.end()) return;
  const AddressSpace& space = tasks_.space_of(pid);
  std::erase_if(rules->second, [&](const auto& entry) {
    const auto& [key, cached] = entry;
    const CodePlace place = space.place_of(key.address);
    if (place == cached.place) return false;
    const uint64_t mapping_id = mapping_id_at(key.address, place);
    if (mapping_id != 0 && cached.mapping_id != 0 && mapping_id != cached.mapping_id) return false;
    key.tables->remove_rule(key.image, key.address);
    return true;
  });
}

// The witness is zero for code that is never unloaded, which spares the handler its check.
uint64_t StackFollower::mapping_id_at(uint64_t address, CodePlace place) {
  const ElfFile* file = binaries_.file(place.binary);
  if (file == nullptr || !file->position_independent() || !file->interpreter().empty()) return 0;
  const BinaryName& name = binaries_.name(place.binary);
  if (name.inode == 0 || is_runtime_library(base_name(name.path))) return 0;
  return ir::mapping_id_of(name.inode, place.address - address);
}

const TakenStack* StackFollower::read(ir::RecordSource& source, std::span<const int64_t> words,
                                      Snapshot chunks, const RecordSchema* schema) {
  const std::optional<std::string_view> chunk = chunks.find(record::kStackChunk);
  if (!chunk) return nullptr;
  Cursor in{as_bytes(*chunk), "a stack"};
  stack_.pid = static_cast<int32_t>(words[record::kIds] >> 32);
  stack_.is_hooked = (words[record::kHead] & record::kHooked) != 0;
  if (!stack_.is_hooked) catch_up(static_cast<uint64_t>(words[record::kTime]));
  stack_.cpu = static_cast<int32_t>(in.read<int64_t>());
  stack_.kernel.clear();
  stack_.program.clear();
  for (Cursor kernel = in.take(in.read<uint64_t>()); !kernel.at_end();)
    stack_.kernel.push_back(kernel.read<uint64_t>());
  while (const auto word = in.read<uint64_t>()) stack_.program.push_back(word);
  const auto ending = in.read<int64_t>();
  stack_.hash = in.read<uint64_t>();
  stack_.is_whole = ending == record::kWhole;
  stack_.cause.reset();
  if (ending == record::kUnfinished && !stack_.is_hooked) finish_stack(source.stack_tables(), in);
  if (schema != nullptr && schema->in_kernel) drop_tracer_frames(*schema);
  return &stack_;
}

void StackFollower::finish_stack(ir::StackTables* tables, Cursor rest) {
  const auto image = rest.read<uint64_t>();
  const auto found_mapping_id = rest.read<uint64_t>();
  const auto state = rest.read<unwind::State>();
  memory_.clear();
  memory_.add_pages(rest);
  const AddressSpace& space = tasks_.space_of(stack_.pid);
  const UnwoundStack& unwound = unwinder_.unwind(space, {state, memory_, stack_.program.empty()});
  stack_.program.insert(stack_.program.end(), unwound.addresses.begin(), unwound.addresses.end());
  stack_.is_whole = !unwound.truncation;
  stack_.cause = unwound.truncation;
  if (tables == nullptr) return;
  std::map<RuleKey, CachedRule>& rules = cached_rules_[stack_.pid];
  const auto add = [&](RuleKey key, unwind::Rule rule, CachedRule cached) {
    if (rules.try_emplace(key, cached).second)
      tables->add_rule(key.image, key.address, rule, packed(cached.place), cached.mapping_id);
  };
  const uint64_t first_mapping_id = mapping_id_at(state.pc, space.place_of(state.pc));
  const auto cache = [&](uint64_t address, unwind::Rule rule) {
    const CodePlace place = space.place_of(address);
    const CachedRule cached{place, mapping_id_at(address, place)};
    add({tables, image, address}, rule, cached);
    if (cached.mapping_id == 0) return;
    // Another library already has a rule at this address, so this one is cached under its own witness.
    if (rules.at({tables, image, address}).mapping_id != cached.mapping_id) {
      add({tables, image ^ cached.mapping_id, address}, rule, cached);
      add({tables, image, ir::kLibraryReplacedFlag}, {}, {});
    }
    // On an overlay, the handler may see another inode than perf has reported.
    if (found_mapping_id != 0 && cached.mapping_id == first_mapping_id)
      add({tables, image ^ found_mapping_id, address}, rule, cached);
  };
  for (size_t i = 0; i < unwound.addresses.size(); ++i) cache(unwound.addresses[i], unwound.rules[i]);
  if (!stack_.is_whole) cache(unwound.stopped_at, binaries_.rule_at(space.place_of(unwound.stopped_at)));
}

std::string_view StackFollower::kernel_function_at(uint64_t address) {
  return split_clone_suffix(binaries_.symbol_at(tasks_.kernel().place_of(address)).symbol).origin;
}

void StackFollower::drop_tracer_frames(const RecordSchema& schema) {
  std::vector<uint64_t>& frames = stack_.kernel;
  const auto is_tracers = [&](uint64_t address) {
    const std::string_view name = kernel_function_at(address);
    return name != schema.name && (tasks_.kernel().place_of(address).binary == 0 || is_tracer_function(name));
  };
  frames.erase(frames.begin(), std::ranges::find_if_not(frames, is_tracers));
}

void StackFollower::callers_in(const TakenStack& stack, const RecordSchema* schema,
                               std::vector<CodePlace>& places) {
  places.clear();
  const bool is_function = schema != nullptr && schema->is_call && !schema->is_syscall;
  for (const uint64_t& address : stack.kernel) {
    const bool is_site =
        is_function && &address == stack.kernel.data() && kernel_function_at(address) == schema->name;
    // A call that never returns may be its function's last instruction.
    const CodePlace place = tasks_.kernel().place_of(address);
    const bool is_past_end = &address != stack.kernel.data() && binaries_.symbol_at(place).offset == 0;
    if (!is_site) places.push_back({place.binary, place.address - (is_past_end ? 1 : 0)});
  }
  for (const uint64_t& word : stack.program) {
    if (!stack.is_hooked) {
      if (!is_function || schema->in_kernel || &word != stack.program.data())
        places.push_back(tasks_.space_of(stack.pid).place_of(word));
      continue;
    }
    const auto binary = static_cast<uint32_t>(word >> record::kBinaryShift);
    const ElfFile* file = binary < binaries_.size() ? binaries_.file(binary) : nullptr;
    const std::optional<uint64_t> offset =
        file != nullptr ? file->file_offset_of(word % (uint64_t{1} << record::kBinaryShift)) : std::nullopt;
    places.push_back(offset ? CodePlace{binary, *offset} : CodePlace{});
  }
}

void StackFollower::add_shortfalls(RunFacts& facts) const {
  if (sampler_) facts.losses.add(Loss::lost_mappings, sampler_->lost_task_records());
  dropped_.add_notes(counters_.empty() ? "named in stacks" : "sampled", facts.notes);
  if (!kernel_names_.note().empty()) facts.notes.push_back(kernel_names_.note());
}

}  // namespace sonde
