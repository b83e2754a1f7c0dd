#include "engine/patch/keeper/patched_code.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"

namespace sonde::patch {
namespace {

using agent::HookedObject;
using agent::MovedInstruction;
using agent::Patch;

uint64_t end_of(const Patch& patch) { return patch.address + patch.size; }

Result<void> resolve_patches(std::vector<Patch>& patches, const HookedObject& object) {
  uint64_t end = 0;
  for (Patch& patch : patches) {
    patch.address += object.base;
    const size_t least = patch.stub != 0 ? sizeof(uint32_t) : 1;
    if (patch.size < least || patch.size > sizeof patch.code || patch.address < end ||
        end_of(patch) < patch.address)
      return error("a plan in its memory is damaged");
    end = end_of(patch);
    if (patch.stub == 0) continue;
    const auto distance = static_cast<uint32_t>(object.plan + patch.stub - end);
    std::memcpy(patch.code + patch.size - sizeof distance, &distance, sizeof distance);
  }
  return {};
}

// Returns whether it has changed anything.
bool undo_patch(const Patch& patch, uint8_t* code) {
  for (size_t i = 0; i < patch.size; ++i) {
    if (code[i] != patch.code[i] && code[i] != patch.original[i] && code[i] != port::kBreakpoint)
      return false;
  }
  bool has_changed = false;
  for (size_t i = 0; i < patch.size; ++i) {
    if (code[i] != patch.code[i]) continue;
    has_changed |= code[i] != patch.original[i];
    code[i] = patch.original[i];
  }
  return has_changed;
}

Error foreign_bytes(pid_t pid, uint64_t address) {
  const Result<LinkedFile> object = open_linked_file(pid, address);
  return error(
      "the code of {} at {:#x} differs from its file, as under a debugger's breakpoint or another "
      "tracer's probe",
      object ? printable(base_name(object->path)) : "a library", address);
}

}  // namespace

Result<std::vector<HookedObject>> PatchedCode::read_entries() const {
  const agent::Control control = TRY(agent_->control());
  if (control.hooked_object_count == 0) return std::vector<HookedObject>{};
  std::vector<HookedObject> entries =
      TRY(agent_->memory().read_array<HookedObject>(control.hooked_objects, control.hooked_object_count));
  std::erase_if(entries, [](const HookedObject& entry) { return entry.plan == 0; });
  return entries;
}

Result<PatchedCode> PatchedCode::read(const InjectedAgent& agent) {
  PatchedCode code{agent};
  const RemoteMemory& memory = agent.memory();
  code.entries_ = TRY(code.read_entries());
  for (const HookedObject& entry : code.entries_) {
    const auto header = TRY(memory.read<agent::PlanHeader>(entry.plan));
    Object& object = code.objects_.emplace_back(Object{entry, header.resident_size, header.go_resumption});
    if (header.patches.count == 0) continue;
    object.patches = TRY(memory.read_array<Patch>(entry.plan + header.patches.offset, header.patches.count));
    object.moved =
        TRY(memory.read_array<MovedInstruction>(entry.plan + header.moved.offset, header.moved.count));
    TRY(resolve_patches(object.patches, entry));
  }
  return code;
}

bool PatchedCode::is_current() const {
  const Result<std::vector<HookedObject>> now = read_entries();
  return now && std::ranges::equal(*now, entries_, [](const HookedObject& one, const HookedObject& other) {
           return one.plan == other.plan && one.plan_size == other.plan_size && one.dynamic == other.dynamic;
         });
}

void PatchedCode::keep_only(std::span<const LinkedObject> loaded) {
  std::ranges::move(std::exchange(unloaded_, {}), std::back_inserter(objects_));
  const auto gone = std::ranges::stable_partition(objects_, [&](const Object& object) {
    return std::ranges::count(loaded, object.entry.dynamic, &LinkedObject::dynamic) > 0;
  });
  std::ranges::move(gone, std::back_inserter(unloaded_));
  objects_.erase(gone.begin(), gone.end());
}

std::vector<PatchedCode::Cluster> PatchedCode::clusters() const {
  constexpr uint64_t kLargestCluster = 64 << 10;
  std::vector<Cluster> all;
  for (const Object& object : objects_) {
    const std::span patches{object.patches};
    for (size_t first = 0, next = 1; first < patches.size(); ++next) {
      if (next < patches.size() && patches[next].address - end_of(patches[next - 1]) < port::kPageSize &&
          patches[next].address - patches[first].address < kLargestCluster)
        continue;
      all.push_back(patches.subspan(first, next - first));
      first = next;
    }
  }
  return all;
}

Result<std::vector<uint8_t>> PatchedCode::read_code(Cluster cluster) const {
  const uint64_t start = cluster.front().address;
  return agent_->memory().read_array<uint8_t>(start, end_of(cluster.back()) - start);
}

Result<void> PatchedCode::copy_pages(Deadline deadline) {
  const std::vector<Cluster> all = clusters();
  for (; clusters_copied_ < all.size() && !has_passed(deadline); ++clusters_copied_) {
    const Cluster cluster = all[clusters_copied_];
    const std::vector<uint8_t> code = TRY(read_code(cluster));
    if (!agent_->memory().write_bytes(cluster.front().address, code.data(), code.size()))
      return error("the kernel does not let sonde write to its code");
  }
  return {};
}

Result<void> PatchedCode::apply(Cluster cluster) const {
  std::vector<uint8_t> code = TRY(read_code(cluster));
  for (const Patch& patch : cluster) {
    uint8_t* place = &code[patch.address - cluster.front().address];
    if (std::memcmp(place, patch.original, patch.size) != 0)
      return foreign_bytes(agent_->pid(), patch.address);
    std::memcpy(place, patch.code, patch.size);
  }
  return agent_->memory().write_bytes(cluster.front().address, code.data(), code.size());
}

Result<void> PatchedCode::apply() const {
  for (const Cluster& cluster : clusters()) {
    Result<void> applied = apply(cluster);
    if (applied) continue;
    TRY(undo());
    return applied;
  }
  return {};
}

Result<void> PatchedCode::undo() const {
  Result<void> outcome;
  for (const Cluster& cluster : clusters()) {
    Result<std::vector<uint8_t>> code = read_code(cluster);
    if (!code) continue;
    const uint64_t start = cluster.front().address;
    bool has_changed = false;
    for (const Patch& patch : cluster) has_changed |= undo_patch(patch, &(*code)[patch.address - start]);
    if (!has_changed) continue;
    if (const Result<void> written = agent_->memory().write_bytes(start, code->data(), code->size());
        !written)
      outcome = written;
  }
  return outcome;
}

bool PatchedCode::has_go() const {
  return std::ranges::any_of(objects_, [](const Object& object) { return object.go_resumption.end != 0; });
}

bool PatchedCode::is_resuming_goroutine(uint64_t pc) const {
  return std::ranges::any_of(objects_, [&](const Object& object) {
    return pc - object.entry.base > object.go_resumption.start &&
           pc - object.entry.base < object.go_resumption.end;
  });
}

bool PatchedCode::is_in_stub(uint64_t address) const {
  return std::ranges::any_of(
      objects_, [&](const Object& object) { return address - object.entry.plan < object.stubs_size; });
}

std::optional<PatchedCode::Move> PatchedCode::move_from(uint64_t original) const {
  for (const Object& object : objects_) {
    const uint64_t address = original - object.entry.base;
    const auto found = std::ranges::lower_bound(object.moved, address, {}, &MovedInstruction::address);
    if (found != object.moved.end() && found->address == address)
      return Move{original, object.entry.plan + found->copy, found->begins_window != 0};
  }
  return std::nullopt;
}

// The stubs lie in the order of their windows.
std::optional<PatchedCode::Move> PatchedCode::move_to(uint64_t copy) const {
  for (const Object& object : objects_) {
    const uint64_t offset = copy - object.entry.plan;
    if (offset >= object.stubs_size) continue;
    const auto found = std::ranges::lower_bound(object.moved, offset, {}, &MovedInstruction::copy);
    if (found != object.moved.end() && found->copy == offset)
      return Move{object.entry.base + found->address, copy, found->begins_window != 0};
  }
  return std::nullopt;
}

bool PatchedCode::is_system_call(const std::optional<Move>& move) const {
  std::array<char, port::kSystemCallSize> code{};
  return move && agent_->memory().read_bytes(move->copy, code.data(), code.size()) &&
         std::string_view{code.data(), code.size()} == port::kSystemCallInstruction;
}

uint64_t PatchedCode::into_stub(uint64_t pc) const {
  const std::optional<Move> move = move_from(pc);
  return move && !move->begins_window ? move->copy : pc;
}

uint64_t PatchedCode::out_of_stub(uint64_t pc) const {
  const std::optional<Move> move = move_to(pc);
  return move ? move->original : pc;
}

uint64_t PatchedCode::into_stub_after_call(uint64_t pc) const {
  const std::optional<Move> move = move_from(pc - port::kSystemCallSize);
  return is_system_call(move) ? move->copy + port::kSystemCallSize : pc;
}

uint64_t PatchedCode::out_of_stub_after_call(uint64_t pc) const {
  const std::optional<Move> move = move_to(pc - port::kSystemCallSize);
  return is_system_call(move) ? move->original + port::kSystemCallSize : pc;
}

}  // namespace sonde::patch
