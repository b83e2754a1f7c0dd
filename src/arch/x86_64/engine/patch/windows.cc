#include "engine/patch/plan/windows.h"

#include <algorithm>

#include "engine/patch/plan/unit_scan.h"
#include "port/machine.h"
#include "symbols/elf/elf_pages.h"

namespace sonde::patch {
namespace {

constexpr std::string_view kChanged = "a debugger's breakpoint or another tracer's probe is in the way";
constexpr size_t kSearchDistance = 4;  // Instructions on either side of one that is to be covered.

bool is_padding(const Instruction& instruction) {
  return instruction.role == Role::no_op || (instruction.flow == Flow::trap && instruction.size == 1);
}

// Whether the instruction reads or writes through a pointer that may be nil.
bool may_fault(const ElfFile& elf, const Instruction& instruction) {
  constexpr uint8_t kFirstStringOperation = 0xa4;
  constexpr uint8_t kLastStringOperation = 0xaf;
  if (instruction.role == Role::load_address || is_padding(instruction)) return false;
  const uint8_t last = elf.bytes_at(instruction.address)[instruction.size - 1];
  const bool is_string_operation =
      instruction.size <= 3 && last >= kFirstStringOperation && last <= kLastStringOperation;
  return instruction.flow == Flow::trap || instruction.indexed || instruction.base == Base::other ||
         instruction.base == Base::rbp || is_string_operation;
}

class WindowChooser {
 public:
  WindowChooser(const ObjectCode& code, const CodeScan& scan, const GoCode& go)
      : code_(code), scan_(scan), go_(go) {}

  Windows choose(std::vector<Hook>& hooks, std::span<const WatchedInstruction> watched,
                 std::span<const uint64_t> changed_code) {
    windows_.changed_code = changed_code;
    for (Hook& hook : hooks) {
      if (!hook.ifunc.empty()) ifuncs_[hook.unit] = hook.ifunc;
      if (hook.refusal.empty() && hook.address != 0 && !hook.is_within) hook.refusal = add_entry_window(hook);
      if ((&hook - hooks.data()) % kHooksPerRelease == kHooksPerRelease - 1) release_pages(code_.elf());
    }
    // A window that is given up may have held another hook's short branch, so go round again.
    for (bool settled = false; !settled;) {
      settled = true;
      windows_.redirected.clear();
      for (Hook& hook : hooks) {
        if (!hook.refusal.empty() || hook.unit == nullptr) continue;
        const auto window = windows_.by_start.lower_bound(hook.address);
        hook.refusal = redirect_branches(window->second);
        if (hook.refusal.empty()) continue;
        windows_.by_start.erase(window);
        settled = false;
      }
    }
    for (Hook& hook : hooks) {
      if (!hook.is_within || !hook.refusal.empty()) continue;
      if (cover(hook.address) || end_window_at(hook.address)) {
        windows_.within.emplace(hook.address, &hook);
      } else {
        hook.refusal = decode_unit(*code_.unit_at(hook.address)).empty()
                           ? "its function has a computed jump, which could lead into the middle of a hook"
                           : "there is no room for a jump";
      }
    }
    for (const WatchedInstruction& each : watched) {
      if (is_cancellation_point(each)) continue;
      const bool stays = precedes_system_call(each.service) && end_window_at(each.address);
      const bool has_room = stays || cover(each.address);
      if (each.service != agent::Service::for_handlers) {
        if (has_room) windows_.watched.emplace(each.address, each.service);
      } else if (has_room) {
        windows_.calls_for_handlers.insert(each.address);
      } else {
        windows_.hides_memory_calls = true;
      }
    }
    return std::move(windows_);
  }

 private:
  // A moved call pushes its old return address and then jumps, by which time rsp has changed.
  bool can_move(const Instruction& instruction) const {
    if (instruction.role == Role::unmovable || windows_.is_changed(instruction.address, instruction.end()))
      return false;
    // Where a goroutine is resumed, the runtime follows only pointers of its own.
    const bool is_resuming =
        instruction.address >= go_.resumption().start && instruction.address < go_.resumption().end;
    if (go_.contains(instruction.address))
      return !instruction.is_call() && (is_resuming || !may_fault(code_.elf(), instruction));
    return instruction.flow != Flow::indirect_call || instruction.base != Base::rsp;
  }

  // A C library's handler for cancellation tells by the address whether a thread is about to block. Such a
  // call is known by the pointer to its end.
  bool is_cancellation_point(const WatchedInstruction& watched) const {
    const uint64_t end = watched.address + port::kSystemCallSize;
    return (watched.service == agent::Service::before_static_system_call ||
            watched.service == agent::Service::for_handlers) &&
           !scan_.references_into(end, end + 1).empty();
  }

  // How far a window may reach: beyond the unit's end into the padding, but not into the next unit.
  uint64_t limit_of(const CodeUnit& unit) const {
    const uint32_t next = code_.index_of(unit) + 1;
    return std::min(unit.end + kEntryReach,
                    next < code_.units().size() ? code_.units()[next].start : UINT64_MAX);
  }

  // Adds the window at a hook's entry. Returns why it cannot, or nothing.
  std::string_view add_entry_window(const Hook& hook) {
    const CodeUnit* unit = hook.unit;
    const uint64_t reach = std::max(hook.address + kEntryReach, hook.go_counted_at);
    const std::vector<Instruction> code =
        decode_range(code_.elf(), hook.address, unit ? std::min(reach, limit_of(*unit)) : reach);
    Window window{{}, &hook};
    std::string_view refusal;
    // endbr64 stays where indirect calls expect it, unless there is no room after it.
    for (size_t first = !code.empty() && code.front().role == Role::branch_target_marker ? 2 : 1;
         first-- > 0;) {
      window.moved.clear();
      refusal = fill(window, std::span{code}.subspan(first));
      if (refusal.empty()) break;
    }
    // A symbol may name an entry of the linkage table, which is also hooked as an import.
    if (refusal.empty() && windows_.overlapping(hook.address, window.end()) != nullptr)
      refusal = "its first bytes are another hook's";
    if (refusal.empty() && unit != nullptr) refusal = check_references(window);
    window.moved.shrink_to_fit();
    if (refusal.empty())
      windows_.by_start.emplace_hint(windows_.by_start.end(), window.start(), std::move(window));
    return refusal;
  }

  // Adds instructions to the window until a jump fits. Returns why it cannot, or nothing.
  std::string_view fill(Window& window, std::span<const Instruction> code) const {
    constexpr std::string_view kTooShort = "it is shorter than a jump, with no padding after it";
    const CodeUnit* unit = window.hook->unit;
    bool reachable = true;
    for (const Instruction& instruction : code) {
      if (!window.moved.empty() && window.moved.back().is_call())
        return "a call in its first bytes would return into the patch";
      if (unit != nullptr && instruction.address >= unit->end && !is_padding(instruction)) return kTooShort;
      if (windows_.is_changed(instruction.address, instruction.end())) return kChanged;
      const bool checks_stack = instruction.address < window.hook->go_counted_at;
      if (!checks_stack && !can_move(instruction)) {
        return window.hook->go_counted_at != 0
                   ? "one of its first instructions calls or may fault, and Go must know where"
                   : "one of its first instructions cannot be moved";
      }
      if (!reachable && !is_padding(instruction)) {
        // What follows a jump or return is data, or is reached in some way that must be known.
        if (unit == nullptr || scan_.branches_into(instruction.address, instruction.address + 1).empty() ||
            scan_.facts(*unit).jumps_indirectly) {
          return "its first bytes hold data, or code that an indirect jump may reach";
        }
        reachable = true;
      }
      reachable &= instruction.falls_through();
      window.moved.push_back(instruction);
      if (window.end() >= std::max(window.start() + port::kJumpSize, window.hook->go_counted_at)) return {};
    }
    return kTooShort;
  }

  static bool starts_instruction(const Window& window, uint64_t address) {
    return std::ranges::count(window.moved, address, &Instruction::address) > 0;
  }

  std::string_view check_references(const Window& window) const {
    const CodeUnit& unit = *window.hook->unit;
    const bool has_switch = scan_.facts(unit).jumps_indirectly;
    for (const Reference& reference : scan_.references_into(unit.start, window.end())) {
      if (reference.to <= window.start()) {
        if (reference.kind == Reference::Kind::jump_table && has_switch)
          return "a jump table leads back to its entry";
      } else if (starts_instruction(window, reference.to) && reference.to < unit.end &&
                 (has_switch || reference.kind != Reference::Kind::possible)) {
        return "a jump table or a pointer leads into its first bytes";
      }
    }
    return {};
  }

  // Whether a branch to the hook's entry goes on with a call in progress, and so must not be counted again.
  bool continues_call(const Branch& branch, const Hook& hook) const {
    const CodeUnit& unit = *hook.unit;
    if (branch.flow == Flow::call && unit.piece != Piece::part && hook.ifunc.empty()) return false;
    const CodeUnit* source = code_.unit_at(branch.from);
    // One implementation of an IFUNC may hand the hard cases to another.
    const auto sibling = ifuncs_.find(source);
    if (source != &unit && sibling != ifuncs_.end() && sibling->second == hook.ifunc) return true;
    if (source == nullptr || source->family != unit.family) return false;
    if (unit.piece == Piece::part && source->piece == Piece::whole) return true;
    return branch.flow != Flow::call && (source == &unit || source->piece == Piece::cold);
  }

  std::string_view redirect_branches(const Window& window) {
    const CodeUnit& unit = *window.hook->unit;
    for (Branch branch : scan_.branches_into(unit.start, window.end())) {
      const bool to_entry = branch.to <= window.start();
      // A Go function that starts again, once its stack has grown, has not been counted yet.
      if (to_entry && (!continues_call(branch, *window.hook) || window.hook->go_counted_at > unit.start))
        continue;
      // A goroutine that looped within stubs could never be preempted.
      if (window.hook->go_counted_at != 0) return "a loop leads back into its first bytes";
      if (windows_.is_changed(branch.from, branch.from + branch.size)) return kChanged;
      branch.to = std::max(branch.to, window.start());
      if (!starts_instruction(window, branch.to))
        return "a jump leads into the middle of one of its first instructions";
      if (branch.short_form && !cover(branch.from)) {
        if (!to_entry) return "a short jump that cannot be redirected leads into its first bytes";
        return "a short jump that cannot be redirected reaches its entry, and would count as a call";
      }
      windows_.redirected.emplace(branch.from, branch);
    }
    return {};
  }

  // The unit's instructions, or none unless every way into them is known. It also sets `cases_`.
  const std::vector<Instruction>& decode_unit(const CodeUnit& unit) {
    if (std::exchange(decoded_unit_, &unit) == &unit) return decoded_;
    decoded_.clear();
    std::optional<std::vector<uint64_t>> cases = all_switch_cases(code_, unit);
    if (!cases || scan_.facts(unit).undecodable) return decoded_;
    cases_ = *std::move(cases);
    return decoded_ = decode_range(code_.elf(), unit.start, limit_of(unit));
  }

  static size_t index_in(std::span<const Instruction> code, uint64_t address) {
    return static_cast<size_t>(std::ranges::find(code, address, &Instruction::address) - code.begin());
  }

  // Makes every way to an instruction pass through a window that ends at it. A system call is best left where
  // it is, since seccomp filters and signal handlers can know it by its address.
  bool end_window_at(uint64_t address) {
    const CodeUnit& unit = *code_.unit_at(address);
    const std::vector<Instruction>& code = decode_unit(unit);
    const size_t at = index_in(code, address);
    if (at == 0 || at == code.size() || code[at - 1].flow != Flow::next ||
        is_entered(address, address + 1, code))
      return false;
    if (windows_.containing(address - 1) != nullptr) return true;
    for (size_t before = 1; before <= std::min(at, kSearchDistance); ++before) {
      if (try_window(unit, code, std::span{code}.subspan(at - before, before))) return true;
    }
    return false;
  }

  // Gets an instruction into some window. A short branch can then be made long in its stub.
  bool cover(uint64_t address) {
    if (windows_.containing(address) != nullptr) return true;
    const CodeUnit& unit = *code_.unit_at(address);
    const std::vector<Instruction>& code = decode_unit(unit);
    const size_t at = index_in(code, address);
    if (at == code.size()) return false;
    for (size_t before = 0; before <= std::min(at, kSearchDistance); ++before) {
      for (size_t after = 0; after <= std::min(code.size() - at - 1, kSearchDistance); ++after) {
        if (try_window(unit, code, std::span{code}.subspan(at - before, before + 1 + after))) return true;
      }
    }
    return false;
  }

  // Whether any branch, switch case or pointer leads into [start, end).
  bool is_entered(uint64_t start, uint64_t end, std::span<const Instruction> code) const {
    const auto aims_there = [&](const Instruction& instruction) {
      return instruction.is_direct_branch() && instruction.target >= start && instruction.target < end;
    };
    const auto is_there = [&](uint64_t address) { return address >= start && address < end; };
    return std::ranges::any_of(cases_, is_there) || std::ranges::any_of(code, aims_there) ||
           !scan_.branches_into(start, end).empty() || !scan_.references_into(start, end).empty();
  }

  // Moves `run` into a new window or onto the end of the one before it, if that is safe.
  bool try_window(const CodeUnit& unit, std::span<const Instruction> code, std::span<const Instruction> run) {
    bool reachable = true;
    for (const Instruction& instruction : run) {
      const bool spare = !reachable || instruction.address >= unit.end;
      // A call that ends the window returns to the instruction after it.
      if (!can_move(instruction) || (instruction.is_call() && &instruction != &run.back()) ||
          instruction.role == Role::branch_target_marker || (spare && !is_padding(instruction)) ||
          windows_.overlapping(instruction.address, instruction.end()) != nullptr) {
        return false;
      }
      reachable &= instruction.falls_through();
    }
    const uint64_t start = run.front().address;
    if (is_entered(start + 1, run.back().end(), code)) return false;
    // Straight after another window, the run needs no jump of its own.
    const Window* previous = windows_.containing(start - 1);
    if (previous != nullptr && start != unit.start && previous->moved.back().falls_through() &&
        !previous->moved.back().is_call() && !is_entered(start, start + 1, code)) {
      std::vector<Instruction>& moved = windows_.by_start.at(previous->start()).moved;
      moved.insert(moved.end(), run.begin(), run.end());
      return true;
    }
    if (run.back().end() - start < port::kJumpSize) return false;
    windows_.by_start.emplace(start, Window{{run.begin(), run.end()}, nullptr});
    return true;
  }

  const ObjectCode& code_;
  const CodeScan& scan_;
  const GoCode& go_;
  std::map<const CodeUnit*, std::string_view> ifuncs_;
  // The unit that was decoded last, its instructions and its switch cases.
  const CodeUnit* decoded_unit_ = nullptr;
  std::vector<Instruction> decoded_;
  std::vector<uint64_t> cases_;
  Windows windows_;
};

}  // namespace

bool Windows::is_changed(uint64_t start, uint64_t end) const {
  const auto next = std::ranges::lower_bound(changed_code, start);
  return next != changed_code.end() && *next < end;
}

const Window* Windows::overlapping(uint64_t start, uint64_t end) const {
  const auto after = by_start.lower_bound(end);
  if (after == by_start.begin()) return nullptr;
  const Window& last = std::prev(after)->second;
  return last.end() > start ? &last : nullptr;
}

Windows choose_windows(const ObjectCode& code, const CodeScan& scan, const GoCode& go,
                       std::vector<Hook>& hooks, std::span<const WatchedInstruction> watched,
                       std::span<const uint64_t> changed_code) {
  return WindowChooser{code, scan, go}.choose(hooks, watched, changed_code);
}

}  // namespace sonde::patch
