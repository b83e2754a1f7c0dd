#include "engine/patch/stubs_x86_64.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "engine/patch/stub_unwind_x86_64.h"

namespace sonde::patch {
namespace {

using agent::FixupKind;
using agent::Routine;

constexpr uint8_t kSavedRax = -agent::kSavedRaxDepth & 0xff;
constexpr uint8_t kJump = 0xe9;
constexpr uint8_t kCall = 0xe8;
constexpr uint8_t kTrap = 0xcc;
constexpr size_t kStubAlignment = 16;
constexpr uint8_t kSlotBranchSize = 6;

class StubWriter {
 public:
  StubWriter(PlanImage& image, const ElfFile& elf, const Windows& windows, agent::Mode mode)
      : image_(image), elf_(elf), windows_(windows), mode_(mode) {}

  Stubs write(const CodeScan& scan, const std::vector<Hook>& hooks) {
    put_far_jumps();
    for (const Hook& hook : hooks) {
      if (hook.slot != 0) put_slot_stub(hook);
    }
    for (const auto& [start, window] : windows_.by_start) put_window(window);
    for (const auto& [offset, target] : forward_) image_.overwrite(offset, copies_.at(target) - (offset + 4));

    for (const auto& [from, branch] : windows_.redirected) {
      if (windows_.containing(from) == nullptr) add_patch(from + branch.size - 4, {}, copies_.at(branch.to));
    }
    for (const Branch& branch : scan.slot_branches()) {
      const auto stub = slot_stubs_.find(branch.to);
      if (stub == slot_stubs_.end() || branch.size != kSlotBranchSize ||
          windows_.containing(branch.from) != nullptr)
        continue;
      // The prefix means nothing to a direct branch, and keeps its return address where it was.
      add_patch(branch.from, {0x67, branch.flow == Flow::indirect_call ? kCall : kJump}, stub->second);
    }
    return {std::move(patches_), put_stub_unwind_table(image_, positions_, image_.size())};
  }

 private:
  void stand_in_for(uint64_t original, uint8_t pushed = 0) {
    positions_.push_back({image_.size(), original, pushed});
  }

  void add_patch(uint64_t address, std::initializer_list<uint8_t> opcode, uint32_t stub) {
    agent::Patch patch{};
    patch.address = address;
    patch.stub = stub;
    patch.size = static_cast<uint8_t>(opcode.size() + sizeof(int32_t));
    std::ranges::copy(opcode, patch.code);
    std::ranges::copy(elf_.bytes_at(address).first(patch.size), patch.original);
    patches_.push_back(patch);
  }

  void put_object_distance(uint64_t address) {
    image_.put_fixed_up(static_cast<uint32_t>(address - (image_.size() + 4)), FixupKind::to_object);
  }

  void put_save_rax() { image_.put_bytes({0x48, 0x89, 0x44, 0x24, kSavedRax}); }  // mov [rsp - 24], rax

  // Needs rax saved. The routine comes back to what is written next.
  void put_routine_jump(Routine routine, uint32_t operand) {
    image_.put_bytes({0xc7, 0x44, 0x24, -agent::kOperandDepth & 0xff});  // mov dword [rsp - 8], operand
    if (routine != Routine::service) image_.fix_up(image_.size(), FixupKind::function);
    image_.put(operand);
    image_.put_bytes({0x48, 0x8d, 0x05, 5, 0, 0, 0});  // lea rax, [past the jump]
    image_.put(kJump);
    image_.put_fixed_up(static_cast<uint32_t>(routine), FixupKind::routine);
  }

  // For an object that is out of a direct jump's reach of the agent.
  void put_far_jumps() {
    stand_in_for(0);
    for (uint32_t routine = 0; routine < static_cast<uint32_t>(Routine::kinds); ++routine) {
      image_.put_bytes({0xff, 0x25});  // jmp [routine]
      image_.put_distance(routine * uint32_t{sizeof(uint64_t)});
    }
  }

  // Counts in line. The rare path, which makes the counter, comes before the entry.
  uint32_t put_counter(uint32_t function) {
    const uint32_t rare = image_.size();
    put_routine_jump(Routine::first_count, function);
    image_.put_bytes({0xeb, 0});  // jmp past the count
    const uint32_t after_jump = image_.size();
    const uint32_t entry = image_.size();
    put_save_rax();
    image_.put_bytes({0x64, 0x48, 0x8b, 0x04, 0x25});  // mov rax, fs:[thread]
    image_.put_fixed_up(uint32_t{0}, FixupKind::thread_pointer);
    image_.put_bytes({0x48, 0x8b, 0x80});  // mov rax, [rax + counter]
    image_.put_fixed_up(agent::kCountersOffset + function * uint32_t{sizeof(uint64_t*)}, FixupKind::counter);
    image_.put_bytes({0x48, 0x85, 0xc0, 0x74});  // test rax, rax; jz rare
    image_.put(static_cast<uint8_t>(rare - (image_.size() + 1)));
    image_.put_bytes({0x48, 0xff, 0x00});                   // inc qword [rax]
    image_.put_bytes({0x48, 0x8b, 0x44, 0x24, kSavedRax});  // mov rax, [rsp - 24]
    image_.overwrite(after_jump - 1, static_cast<uint8_t>(image_.size() - after_jump));
    return entry;
  }

  // Returns where the stub is entered.
  uint32_t put_hook(const Hook* hook) {
    const Treatment treatment = hook != nullptr ? hook->treatment : Treatment::none;
    const bool counts = mode_ == agent::Mode::count;
    uint32_t entry = image_.size();
    if (treatment != Treatment::none && counts && !hook->keep_flags) {
      entry = put_counter(hook->function);
    } else if (treatment != Treatment::none) {
      put_save_rax();
      put_routine_jump(counts                           ? Routine::first_count
                       : treatment == Treatment::follow ? Routine::enter
                                                        : Routine::note,
                       hook->function);
    }
    if (hook != nullptr && hook->service != agent::Service::none) {
      put_save_rax();
      put_routine_jump(Routine::service, static_cast<uint32_t>(hook->service));
    }
    return entry;
  }

  void put_slot_stub(const Hook& hook) {
    image_.align(kStubAlignment, kTrap);
    stand_in_for(0);
    slot_stubs_[hook.slot] = put_hook(&hook);
    image_.put_bytes({0xff, 0x25});  // jmp [slot]
    put_object_distance(hook.slot);
  }

  void put_window(const Window& window) {
    image_.align(kStubAlignment, kTrap);
    stand_in_for(window.start());
    add_patch(window.start(), {kJump}, put_hook(window.hook));
    const Instruction* last = nullptr;
    for (const Instruction& instruction : window.moved) {
      if (last != nullptr) stand_in_for(instruction.address);
      copies_[instruction.address] = image_.size();
      put_moved(instruction);
      last = &instruction;
    }
    if (!last->falls_through() || last->is_call()) return;
    stand_in_for(window.end());
    image_.put(kJump);
    put_object_distance(window.end());
  }

  void put_moved(const Instruction& instruction) {
    if (instruction.is_call()) return put_moved_call(instruction);
    if (instruction.flow == Flow::conditional_jump) {
      image_.put_bytes({0x0f, static_cast<uint8_t>(0x80 | instruction.condition)});
      return put_branch_distance(instruction);
    }
    instruction.flow == Flow::jump || instruction.flow == Flow::indirect_jump ? put_as_jump(instruction)
                                                                              : put_copy(instruction);
  }

  // The callee must see the return address that it always did, for unwinding and for its own use. A
  // real call comes first, or every return above it would be mispredicted.
  void put_moved_call(const Instruction& call) {
    image_.put_bytes({kCall, 8, 0, 0, 0});  // call past the return address
    image_.put_fixed_up(call.end(), FixupKind::object_address);
    const uint32_t return_address = image_.size() - 8;
    stand_in_for(call.address, 8);
    image_.put_bytes({0x48, 0x8d, 0x64, 0x24, 8});  // lea rsp, [rsp + 8]
    stand_in_for(call.address);
    image_.put_bytes({0xff, 0x35});  // push [return address]
    image_.put_distance(return_address);
    stand_in_for(call.address, 8);
    put_as_jump(call);
  }

  void put_as_jump(const Instruction& branch) {
    if (branch.is_direct_branch()) {
      image_.put(kJump);
      return put_branch_distance(branch);
    }
    const auto stub =
        branch.base == Base::rip ? slot_stubs_.find(branch.memory_address()) : slot_stubs_.end();
    if (stub != slot_stubs_.end()) {
      image_.put(kJump);
      return image_.put_distance(stub->second);
    }
    const uint32_t start = image_.size();
    put_copy(branch);
    constexpr uint8_t kOperationBits = 0x38;
    constexpr uint8_t kJumpOperation = 0x20;
    const uint8_t modrm = elf_.bytes_at(branch.address)[branch.modrm_offset];
    image_.overwrite(start + branch.modrm_offset,
                     static_cast<uint8_t>((modrm & ~kOperationBits) | kJumpOperation));
  }

  void put_branch_distance(const Instruction& branch) {
    const auto redirected = windows_.redirected.find(branch.address);
    if (redirected == windows_.redirected.end()) return put_object_distance(branch.target);
    forward_.emplace_back(image_.size(), redirected->second.to);
    image_.put(uint32_t{0});
  }

  void put_copy(const Instruction& instruction) {
    const uint32_t start = image_.size();
    image_.put_bytes(elf_.bytes_at(instruction.address).first(instruction.size));
    if (instruction.base != Base::rip) return;
    const uint32_t field = start + instruction.displacement_offset;
    image_.overwrite(field, static_cast<uint32_t>(instruction.memory_address() - image_.size()));
    image_.fix_up(field, FixupKind::to_object);
  }

  PlanImage& image_;
  const ElfFile& elf_;
  const Windows& windows_;
  agent::Mode mode_;
  std::vector<agent::Patch> patches_;
  std::vector<StubPosition> positions_;
  absl::flat_hash_map<uint64_t, uint32_t> copies_;      // Where each moved instruction went.
  absl::flat_hash_map<uint64_t, uint32_t> slot_stubs_;  // By slot.
  std::vector<std::pair<uint32_t, uint64_t>> forward_;  // Distances to fill in once all copies are placed.
};

}  // namespace

Stubs put_stubs(PlanImage& image, const ElfFile& elf, const CodeScan& scan, const std::vector<Hook>& hooks,
                const Windows& windows, agent::Mode mode) {
  return StubWriter{image, elf, windows, mode}.write(scan, hooks);
}

}  // namespace sonde::patch
