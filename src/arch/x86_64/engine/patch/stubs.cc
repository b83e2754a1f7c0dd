#include "engine/patch/plan/stubs.h"

#include <absl/container/flat_hash_map.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "arch/x86_64/engine/patch/stub_unwind.h"
#include "port/agent.h"
#include "port/agent_offsets.h"
#include "port/machine.h"
#include "symbols/elf/elf_pages.h"

namespace sonde::patch {
namespace {

using agent::FixupKind;
using agent::Routine;
using agent::Service;

constexpr uint8_t kSavedRax = -agent::kSavedRaxDepth & 0xff;
constexpr uint8_t kJump = 0xe9;
constexpr uint8_t kCall = 0xe8;
constexpr uint8_t kTrap = 0xcc;
constexpr uint8_t kFsPrefix = 0x64;
constexpr uint8_t kGsPrefix = 0x65;
constexpr uint8_t kBelow = 2;  // The conditions of jumps.
constexpr uint8_t kNotBelow = 3;
constexpr uint8_t kZero = 4;
constexpr uint8_t kNotZero = 5;
constexpr uint8_t kAbove = 7;
constexpr std::array<long, 2> kConfiningCalls = {SYS_prctl, SYS_seccomp};
constexpr size_t kStubAlignment = 16;
constexpr size_t kCacheLineSize = 64;
constexpr uint8_t kSlotBranchSize = 6;
constexpr uint8_t kCallInPlaceSize = 4;

class StubWriter {
 public:
  StubWriter(PlanImage& image, const ElfFile& elf, const Windows& windows, const StubSettings& settings)
      : image_(image),
        elf_(elf),
        windows_(windows),
        mode_(settings.mode),
        is_injected_(settings.is_injected),
        go_(settings.go),
        handlers_(settings.handlers) {}

  Stubs write(const CodeScan& scan, const std::vector<Hook>& hooks) {
    positions_.reserve(hooks.size() * 8);
    patches_.reserve(hooks.size() * 2);
    put_far_jumps();
    handlers_.put_code(image_, positions_);
    for (const auto& [from, branch] : windows_.redirected) copies_[branch.to] = 0;
    for (const Hook& hook : hooks) {
      if (hook.slot != 0) put_slot_stub(hook);
    }
    for (int written = 0; const auto& [start, window] : windows_.by_start) {
      put_window(window);
      if (++written % kHooksPerRelease == 0) release_pages(elf_);
    }
    for (const SlowPath& slow : slow_paths_) put_slow_path(slow);
    for (const auto& [offset, target] : forward_) image_.overwrite(offset, copies_.at(target) - (offset + 4));

    for (const auto& [from, branch] : windows_.redirected) {
      if (windows_.containing(from) == nullptr) add_patch(from + branch.size - 4, {}, copies_.at(branch.to));
    }
    for (const Branch& branch : scan.slot_branches()) {
      const auto stub = slot_stubs_.find(branch.to);
      if (stub == slot_stubs_.end() || branch.size != kSlotBranchSize ||
          windows_.containing(branch.from) != nullptr ||
          windows_.is_changed(branch.from, branch.from + branch.size))
        continue;
      // The prefix means nothing to a direct branch, and keeps its return address where it was.
      add_patch(branch.from, {0x67, branch.flow == Flow::indirect_call ? kCall : kJump}, stub->second);
    }
    const uint32_t end = image_.size();
    const uint32_t unwind_index = put_stub_unwind_table(image_, positions_, end);
    positions_.push_back({0, end, 0, StubPart::hook});
    return {std::move(patches_), std::move(moved_), std::move(positions_), unwind_index};
  }

 private:
  // The out-of-line code for a call whose thread has no counter for the function.
  struct SlowPath {
    const Hook* hook;
    uint64_t original;
    std::array<uint32_t, 4> branch_ends;  // The ends of the jumps that lead here. Any may be zero.
    uint32_t resume;
  };

  // Records that the code written next stands in for the instruction at `original`, for unwinders.
  void stand_in_for(uint64_t original, StubPart part, uint8_t pushed = 0) {
    if (!positions_.empty() && positions_.back().offset == image_.size()) positions_.pop_back();
    positions_.push_back({original, image_.size(), pushed, part});
  }

  // Overwrites the object's code at `address`. If there is a `stub`, the distance to it follows `code`.
  void add_patch(uint64_t address, std::initializer_list<uint8_t> code, uint32_t stub = 0) {
    agent::Patch patch{address, stub, static_cast<uint8_t>(code.size() + (stub != 0 ? sizeof(int32_t) : 0))};
    std::ranges::copy(code, patch.code);
    std::ranges::copy(elf_.bytes_at(address).first(patch.size), patch.original);
    patches_.push_back(patch);
  }

  void put_object_distance(uint64_t address) {
    image_.put_fixed_up(static_cast<uint32_t>(address - (image_.size() + 4)), FixupKind::to_object);
  }

  void put_save_rax() { image_.put_bytes({0x48, 0x89, 0x44, 0x24, kSavedRax}); }  // mov [rsp - 24], rax

  // Needs rax saved. The routine comes back to `resume`, or to what is written next.
  void put_routine_jump(Routine routine, uint32_t operand, std::optional<uint32_t> resume = {}) {
    image_.put_bytes({0xc7, 0x44, 0x24, -agent::kOperandDepth & 0xff});  // mov dword [rsp - 8], operand
    if (routine != Routine::service) image_.fix_up(image_.size(), FixupKind::function);
    image_.put(operand);
    image_.put_bytes({0x48, 0x8d, 0x05});  // lea rax, [resume]
    image_.put_distance(resume.value_or(image_.size() + sizeof(int32_t) + port::kJumpSize));
    image_.put(kJump);
    image_.put_fixed_up(static_cast<uint32_t>(routine), FixupKind::routine);
  }

  // Writes an indirect jump to each routine, for an object that is too far from the agent for direct ones.
  void put_far_jumps() {
    stand_in_for(0, StubPart::hook);
    for (uint32_t routine = 0; routine < static_cast<uint32_t>(Routine::kinds); ++routine) {
      image_.put_bytes({0xff, 0x25});  // jmp [routine]
      image_.put_distance(routine * uint32_t{sizeof(uint64_t)});
    }
  }

  // Writes a conditional jump whose distance is filled in later, and returns its end.
  uint32_t put_jump_if(uint8_t condition) {
    image_.put_bytes({0x0f, static_cast<uint8_t>(0x80 | condition), 0, 0, 0, 0});
    return image_.size();
  }

  // Writes an instruction whose last operand is one of the agent's variables for the thread. A preloaded
  // agent has it in thread-local storage, and an injected one at `offset` in the Thread that gs points at.
  void put_with_thread_variable(std::initializer_list<uint8_t> code, FixupKind variable, uint32_t offset) {
    image_.put(is_injected_ ? kGsPrefix : kFsPrefix);
    image_.put_bytes(code);
    if (is_injected_) return image_.put(offset);
    image_.put_fixed_up(uint32_t{0}, variable);
  }

  // Leaves rax zero if gs points at the thread's own state. Returns the end of a jump that is taken
  // otherwise.
  uint32_t put_check_of_owner() {
    image_.put_bytes({0x31, 0xc0, kFsPrefix, 0x48, 0x8b, 0x00});  // xor eax, eax; mov rax, fs:[rax]
    image_.put_bytes({kGsPrefix, 0x48, 0x2b, 0x04, 0x25});        // sub rax, gs:[control block]
    image_.put(uint32_t{THREAD_CONTROL_BLOCK});
    return put_jump_if(kNotZero);
  }

  // mov rax, thread
  void put_load_of_thread() {
    put_with_thread_variable({0x48, 0x8b, 0x04, 0x25}, FixupKind::thread_pointer, THREAD_SELF);
  }

  // Counts in line, if the thread has a counter for the function. The slow path is kept out of line, so that
  // most stubs fit one cache line.
  void put_counter(const Hook& hook, uint64_t original) {
    SlowPath slow{&hook, original};
    stand_in_for(original, StubPart::counter);
    put_save_rax();
    put_count(slow);
    put_end_of_fast_path(slow);
  }

  // Runs the handler's shortcut. A call that passes a filter is then counted in line, if the run only counts.
  void put_shortcut(const Hook& hook, Handlers::Shortcut shortcut, uint64_t original) {
    SlowPath slow{&hook, original};
    stand_in_for(original, StubPart::hook);
    put_save_rax();
    if (is_injected_) slow.branch_ends[2] = put_check_of_owner();
    put_load_of_thread();
    image_.put_bytes({0x48, 0x05});  // add rax, shortcut state
    image_.put(uint32_t{THREAD_SHORTCUT_STATE});
    if (shortcut.site) {
      image_.put_bytes({0xc7, 0x44, 0x24, -agent::kSiteDepth & 0xff});  // mov dword [rsp - 16], site
      image_.put(*shortcut.site);
    }
    image_.put(kCall);
    image_.put_distance(shortcut.entry);
    image_.put_bytes({0x83, 0xf8, static_cast<uint8_t>(ir::ShortcutOutcome::passes_filter)});  // cmp eax
    slow.branch_ends[3] = put_jump_if(has_counter(&hook) ? kAbove : kNotBelow);
    if (has_counter(&hook)) {
      const uint32_t rejected = put_jump_if(kBelow);
      put_count(slow);
      image_.overwrite(rejected - sizeof(int32_t), image_.size() - rejected);
    }
    put_end_of_fast_path(slow);
  }

  void put_count(SlowPath& slow) {
    const Hook& hook = *slow.hook;
    if (is_injected_) {
      slow.branch_ends[0] = put_check_of_owner();
      image_.put_bytes({kGsPrefix, 0x48, 0x0b, 0x80});  // or rax, gs:[rax + counter]
    } else {
      put_load_of_thread();
      image_.put_bytes({0x48, 0x8b, 0x80});  // mov rax, [rax + counter]
    }
    image_.put_fixed_up(agent::kCountersOffset + hook.function * uint32_t{sizeof(uint64_t*)},
                        FixupKind::counter);
    if (!is_injected_) image_.put_bytes({0x48, 0x85, 0xc0});  // test rax, rax
    slow.branch_ends[1] = put_jump_if(kZero);
    image_.put_bytes({0x48, 0xff, 0x00});  // inc qword [rax]
    // mov [has_counted], eax. A counter's alignment keeps the low half of its address from being zero.
    if (mode_ == agent::Mode::throttled)
      put_with_thread_variable({0x89, 0x04, 0x25}, FixupKind::has_counted, THREAD_OWN_HAS_COUNTED);
  }

  void put_end_of_fast_path(SlowPath& slow) {
    image_.put_bytes({0x48, 0x8b, 0x44, 0x24, kSavedRax});  // mov rax, [rsp - 24]
    slow.resume = image_.size();
    slow_paths_.push_back(slow);
  }

  // The same for Go, in r12, which is free at an entry. It does not touch the stack.
  void put_go_counter(const Hook& hook) {
    SlowPath slow{&hook, hook.go_counted_at};
    stand_in_for(hook.go_counted_at, StubPart::counter);
    image_.put_bytes(
        {0x45, 0x31, 0xe4, kFsPrefix, 0x4d, 0x8b, 0x24, 0x24});  // xor r12d, r12d; mov r12, fs:[r12]
    image_.put_bytes({kGsPrefix, 0x4c, 0x2b, 0x24, 0x25});       // sub r12, gs:[control block]
    image_.put(uint32_t{THREAD_CONTROL_BLOCK});
    slow.branch_ends[0] = put_jump_if(kNotZero);
    image_.put_bytes({kGsPrefix, 0x4c, 0x0b, 0x24, 0x25});  // or r12, gs:[counter]
    image_.put_fixed_up(agent::kCountersOffset + hook.function * uint32_t{sizeof(uint64_t*)},
                        FixupKind::counter);
    slow.branch_ends[1] = put_jump_if(kZero);
    image_.put_bytes({0x49, 0xff, 0x04, 0x24});  // inc qword [r12]
    // mov [has_counted], r12d
    if (mode_ == agent::Mode::throttled)
      put_with_thread_variable({0x44, 0x89, 0x24, 0x25}, FixupKind::has_counted, THREAD_OWN_HAS_COUNTED);
    slow.resume = image_.size();
    slow_paths_.push_back(slow);
  }

  // Needs r12, r13 and the flags free. The routine comes back to what is written next.
  void put_go_routine_jump(Routine routine, uint32_t operand) {
    image_.put_bytes({0x4c, 0x8d, 0x25, port::kJumpSize, 0, 0, 0, kJump});  // lea r12, [operand]; jmp routine
    image_.put_fixed_up(static_cast<uint32_t>(routine), FixupKind::routine);
    if (routine == Routine::go_count) image_.fix_up(image_.size(), FixupKind::function);
    image_.put(operand);
  }

  // `syscall` overwrites rcx and r11, so they can keep the two registers meanwhile.
  void put_go_system_call_service(Service service, uint64_t original) {
    stand_in_for(original, StubPart::hook);
    image_.put_bytes({0x4c, 0x89, 0xe1, 0x4d, 0x89, 0xeb});  // mov rcx, r12; mov r11, r13
    put_go_routine_jump(Routine::go_service, static_cast<uint32_t>(service));
    image_.put_bytes({0x49, 0x89, 0xcc, 0x4d, 0x89, 0xdd});  // mov r12, rcx; mov r13, r11
  }

  void put_go_resumption(uint64_t original) {
    stand_in_for(original, StubPart::hook);
    image_.put_bytes({0x48, 0x8d, 0xbc, 0x24});  // lea rdi, [rsp + frame size]
    image_.put(go_.resumption().frame_size);
    put_go_routine_jump(Routine::go_service, static_cast<uint32_t>(Service::go_resumes));
  }

  void put_slow_path(const SlowPath& slow) {
    stand_in_for(slow.original, StubPart::hook);
    for (const uint32_t end : slow.branch_ends) {
      if (end != 0) image_.overwrite(end - sizeof(int32_t), image_.size() - end);
    }
    if (slow.hook->go_counted_at == 0)
      return put_routine_jump(routine_for(*slow.hook), slow.hook->function, slow.resume);
    put_go_routine_jump(Routine::go_count, slow.hook->function);
    image_.put(kJump);
    image_.put_distance(slow.resume);
  }

  bool has_counter(const Hook* hook) const {
    if (hook == nullptr || hook->treatment == Treatment::none || hook->keep_flags) return false;
    return mode_ == agent::Mode::count || (mode_ == agent::Mode::throttled && hook->may_throttle);
  }

  // Routine::note must see every call, since it may have to put back a return address.
  std::optional<Handlers::Shortcut> shortcut_of(const Hook* hook) const {
    if (hook == nullptr || !hook->handler || hook->keep_flags || routine_for(*hook) == Routine::note)
      return std::nullopt;
    return handlers_.shortcut_of(*hook->handler);
  }

  Routine routine_for(const Hook& hook) const {
    if (mode_ == agent::Mode::count) return Routine::first_count;
    if (hook.treatment == Treatment::script) return Routine::script;
    return hook.treatment == Treatment::follow ? Routine::enter : Routine::note;
  }

  // Begins a stub, and returns where it is entered.
  uint32_t put_hook(const Hook* hook, uint64_t original) {
    image_.align(has_counter(hook) ? kCacheLineSize : kStubAlignment, kTrap);
    const uint32_t entry = image_.size();
    if (hook != nullptr && hook->go_counted_at != 0) return entry;
    if (const std::optional<Handlers::Shortcut> shortcut = shortcut_of(hook)) {
      put_shortcut(*hook, *shortcut, original);
    } else if (has_counter(hook)) {
      put_counter(*hook, original);
    } else if (hook != nullptr && hook->treatment != Treatment::none) {
      stand_in_for(original, StubPart::hook);
      put_save_rax();
      put_routine_jump(routine_for(*hook), hook->function);
    }
    if (hook != nullptr && hook->service != agent::Service::none) {
      stand_in_for(original, StubPart::hook);
      put_save_rax();
      put_routine_jump(Routine::service, static_cast<uint32_t>(hook->service));
    }
    return entry;
  }

  void put_slot_stub(const Hook& hook) {
    slot_stubs_[hook.slot] = put_hook(&hook, 0);
    image_.put_bytes({0xff, 0x25});  // jmp [slot]
    put_object_distance(hook.slot);
  }

  void put_window(const Window& window) {
    add_patch(window.start(), {kJump}, put_hook(window.hook, window.start()));
    const uint64_t go_counted_at = window.hook != nullptr ? window.hook->go_counted_at : 0;
    for (const Instruction& instruction : window.moved) {
      if (instruction.address == go_counted_at) put_go_counter(*window.hook);
      if (const auto copy = copies_.find(instruction.address); copy != copies_.end())
        copy->second = image_.size();
      put_hooks_before(instruction.address);
      if (is_injected_)
        moved_.push_back({instruction.address, image_.size(), instruction.address == window.start()});
      stand_in_for(instruction.address, StubPart::program);
      if (can_call_in_place(window, instruction)) return put_call_in_place(instruction);
      put_watched(instruction);
    }
    if (window.end() == go_counted_at) put_go_counter(*window.hook);
    const Instruction& last = window.moved.back();
    if (!last.falls_through() || last.is_call()) return;
    if (windows_.containing(window.end()) == nullptr) put_hooks_before(window.end());
    stand_in_for(window.end(), StubPart::program);
    if (const std::optional<Instruction> exit = exit_after(window)) return put_moved(*exit);
    image_.put(kJump);
    put_object_distance(window.end());
  }

  Service watch_at(uint64_t address) const {
    const auto found = windows_.watched.find(address);
    return found != windows_.watched.end() ? found->second : Service::none;
  }

  void put_hooks_before(uint64_t address) {
    const auto [first, last] = windows_.within.equal_range(address);
    for (const auto& [place, hook] : std::ranges::subrange(first, last))
      put_routine_call(routine_for(*hook), hook->function, address);
    const Service service = watch_at(address);
    if (service == Service::before_system_call) put_system_call_watch(address, service, kConfiningCalls);
    if (service == Service::before_static_system_call)
      put_system_call_watch(address, service, kStaticSystemCalls);
    if (service == Service::go_resumes) put_go_resumption(address);
    if (service == Service::before_32_bit_system_call || service == Service::backtrace_ends)
      put_routine_call(Routine::service, static_cast<uint32_t>(service), address);
    if (windows_.calls_for_handlers.contains(address)) put_call_for_handlers(address);
  }

  // rcx is zero afterwards only if the agent has made the system call. The instruction is then passed over:
  // its copy, which comes next, or else the original, which the window ends at.
  void put_call_for_handlers(uint64_t address) {
    put_system_call_watch(address, Service::for_handlers, kCallsForHandlers);
    stand_in_for(address, StubPart::hook);
    if (windows_.containing(address) != nullptr)
      return image_.put_bytes({0xe3, port::kSystemCallSize});   // jrcxz
    image_.put_bytes({0xe3, 2, 0xeb, port::kJumpSize, kJump});  // jrcxz made; jmp past; made: jmp
    put_object_distance(address + port::kSystemCallSize);
  }

  void put_watched(const Instruction& instruction) {
    const Service service = watch_at(instruction.address);
    const bool loads_stack = service == Service::after_stack_switch || service == Service::after_stack_load;
    // mov [left_stack], rsp
    if (loads_stack)
      put_with_thread_variable({0x48, 0x89, 0x24, 0x25}, FixupKind::left_stack, THREAD_LEFT_STACK);
    put_moved(instruction);
    if (loads_stack) put_routine_call(Routine::service, static_cast<uint32_t>(service), instruction.end());
  }

  // Enters the agent if the system call is one of `numbers`. Other calls touch neither the stack nor the
  // flags, since a thread that is ending may have unmapped its stack. rcx is free, because `syscall`
  // overwrites it.
  void put_system_call_watch(uint64_t original, Service service, std::span<const long> numbers) {
    constexpr size_t kTestSize = 8;
    stand_in_for(original, StubPart::counter);
    for (size_t i = 0; i < numbers.size(); ++i) {
      image_.put_bytes({0x8d, 0x88});  // lea ecx, [rax - number]
      image_.put(static_cast<int32_t>(-numbers[i]));
      image_.put_bytes(
          {0xe3, static_cast<uint8_t>((numbers.size() - 1 - i) * kTestSize + 2)});  // jrcxz watch
    }
    image_.put_bytes({0xeb, 0});  // jmp past
    const uint32_t watch = image_.size();
    if (go_.contains(original)) {
      put_go_system_call_service(service, original);
    } else {
      put_routine_call(Routine::service, static_cast<uint32_t>(service), original);
    }
    image_.overwrite(watch - 1, static_cast<uint8_t>(image_.size() - watch));
  }

  // Enters the agent from the middle of a function, where the red zone is in use and no return address is on
  // top.
  void put_routine_call(Routine routine, uint32_t operand, uint64_t original) {
    constexpr uint8_t kToEntry = 10;
    constexpr uint8_t kReturnAddress = sizeof(uint64_t);
    stand_in_for(original, StubPart::hook);
    image_.put_bytes({0x48, 0x8d, 0x64, 0x24, -port::kRedZone & 0xff});  // lea rsp, [rsp - 128]
    stand_in_for(original, StubPart::hook, port::kRedZone);
    image_.put_bytes({kCall, kToEntry, 0, 0, 0});
    image_.put_bytes({0x48, 0x8d, 0xa4, 0x24, port::kRedZone, 0, 0, 0});  // lea rsp, [rsp + 128]
    stand_in_for(original, StubPart::hook);
    image_.put_bytes({0xeb, 0});  // jmp past
    const uint32_t entry = image_.size();
    stand_in_for(original, StubPart::hook, port::kRedZone + kReturnAddress);
    put_save_rax();
    put_routine_jump(routine, operand);
    image_.put(uint8_t{0xc3});  // ret
    image_.overwrite(entry - 1, static_cast<uint8_t>(image_.size() - entry));
  }

  // Where all that is left to do is a return or a jump, a copy of it saves the jump back. Nothing more is
  // copied, since the kernel knows a restartable sequence, and other tracers a marker, by its address.
  std::optional<Instruction> exit_after(const Window& window) const {
    const CodeUnit* unit = window.hook != nullptr ? window.hook->unit : nullptr;
    if (unit == nullptr || window.end() >= unit->end) return std::nullopt;
    const std::vector<Instruction> next =
        decode_range(elf_, window.end(), std::min(unit->end, window.end() + port::kJumpSize));
    if (next.empty() || next.front().role == Role::unmovable ||
        windows_.is_changed(window.end(), next.front().end()) ||
        windows_.overlapping(window.end(), next.front().end()) != nullptr)
      return std::nullopt;
    const bool is_exit = next.front().flow == Flow::return_ || next.front().flow == Flow::jump;
    return is_exit ? std::optional{next.front()} : std::nullopt;
  }

  bool can_call_in_place(const Window& window, const Instruction& call) const {
    return !is_injected_ && call.flow == Flow::call &&
           call.end() >= window.start() + port::kJumpSize + kCallInPlaceSize &&
           !windows_.redirected.contains(call.address);
  }

  // The processor predicts a return only to the end of a real call, so each return from a moved call costs a
  // misprediction. Where the jump to the stub leaves room, a shorter call is put at the end of the old one.
  void put_call_in_place(const Instruction& call) {
    constexpr uint32_t kCodeAfterPush = 10;
    const uint64_t address = call.end() - kCallInPlaceSize;
    add_patch(address, {0xff, 0x54, 0x24, 0xf8});  // call [rsp - 8]
    stand_in_for(call.address, StubPart::counter);
    image_.put_bytes({0xff, 0x35});  // push [target]
    image_.put(kCodeAfterPush);
    stand_in_for(call.address, StubPart::counter, 8);
    image_.put_bytes({0x48, 0x8d, 0x64, 0x24, 8});  // lea rsp, [rsp + 8]
    stand_in_for(call.address, StubPart::counter);
    image_.put(kJump);
    put_object_distance(address);
    image_.put_fixed_up(call.target, FixupKind::object_address);
  }

  void put_moved(const Instruction& instruction) {
    if (instruction.is_call()) return put_moved_call(instruction);
    if (instruction.flow == Flow::conditional_jump) {
      image_.put_bytes({0x0f, static_cast<uint8_t>(0x80 | instruction.condition)});
      return put_branch_distance(instruction);
    }
    if (instruction.flow == Flow::jump || instruction.flow == Flow::indirect_jump)
      return put_as_jump(instruction);
    put_copy(instruction);
  }

  // The callee must see the return address that it always did, for unwinding and for its own use. A
  // real call comes first, or every return above it would be mispredicted.
  void put_moved_call(const Instruction& call) {
    image_.put_bytes({kCall, 8, 0, 0, 0});  // call past the return address
    image_.put_fixed_up(call.end(), FixupKind::object_address);
    const uint32_t return_address = image_.size() - 8;
    stand_in_for(call.address, StubPart::counter, 8);
    image_.put_bytes({0x48, 0x8d, 0x64, 0x24, 8});  // lea rsp, [rsp + 8]
    stand_in_for(call.address, StubPart::counter);
    image_.put_bytes({0xff, 0x35});  // push [return address]
    image_.put_distance(return_address);
    stand_in_for(call.address, StubPart::counter, 8);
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
  bool is_injected_;
  const GoCode& go_;
  Handlers& handlers_;
  std::vector<agent::Patch> patches_;
  std::vector<agent::MovedInstruction> moved_;
  std::vector<StubPosition> positions_;
  std::vector<SlowPath> slow_paths_;
  absl::flat_hash_map<uint64_t, uint32_t> copies_;      // Where the targets of redirected branches went.
  absl::flat_hash_map<uint64_t, uint32_t> slot_stubs_;  // By slot.
  std::vector<std::pair<uint32_t, uint64_t>> forward_;  // Distances to fill in once all copies are placed.
};

}  // namespace

Stubs put_stubs(PlanImage& image, const ElfFile& elf, const CodeScan& scan, const std::vector<Hook>& hooks,
                const Windows& windows, const StubSettings& settings) {
  return StubWriter{image, elf, windows, settings}.write(scan, hooks);
}

}  // namespace sonde::patch
