#include "engine/patch/plan/watched_instructions.h"

#include <emmintrin.h>
#include <sys/syscall.h>

#include <algorithm>
#include <bit>
#include <span>

#include "port/machine.h"
#include "symbols/code/instruction.h"
#include "symbols/elf/elf_pages.h"
#include "symbols/elf/runtimes.h"

namespace sonde::patch {
namespace {

using agent::Service;
using Code = std::span<const Instruction>;

// An instruction of the form REX.W, opcode, ModRM that has rsp as an operand.
struct StackOperands {
  static constexpr uint8_t kStore = 0x89;
  static constexpr uint8_t kLoad = 0x8b;
  static constexpr uint8_t kExchange = 0x87;

  explicit StackOperands(Bytes bytes) {
    if (bytes.size() < 3 || (bytes[0] & 0xf8) != 0x48) return;
    opcode = bytes[1];
    rsp_in_reg = (bytes[2] & 0x38) == 0x20 && (bytes[0] & 4) == 0;
    rsp_in_rm = (bytes[2] & 0xc7) == 0xc4 && (bytes[0] & 1) == 0;
  }

  bool exchanges() const { return opcode == kExchange && rsp_in_reg != rsp_in_rm; }
  bool loads() const {
    return (opcode == kLoad && rsp_in_reg) || (opcode == kStore && rsp_in_rm) || exchanges();
  }
  bool stores() const { return opcode == kStore && rsp_in_reg; }

  uint8_t opcode = 0;
  bool rsp_in_reg = false;  // rsp is in ModRM's field "reg".
  bool rsp_in_rm = false;   // rsp is in ModRM's field "r/m".
};

// Whether the bytes begin with "syscall" or "int 0x80".
bool is_system_call(Bytes bytes) {
  return bytes.size() >= 2 &&
         ((bytes[0] == 0x0f && bytes[1] == 0x05) || (bytes[0] == 0xcd && bytes[1] == 0x80));
}

// A bit for each of the next sixteen bytes that could begin a system call or a load of rsp.
unsigned possible_places(const uint8_t* bytes, bool wants_switches) {
  const auto matches = [&](int offset, uint8_t mask, uint8_t value) {
    const __m128i loaded = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + offset));
    return static_cast<unsigned>(
        _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_and_si128(loaded, _mm_set1_epi8(static_cast<char>(mask))),
                                         _mm_set1_epi8(static_cast<char>(value)))));
  };
  const unsigned calls =
      (matches(0, 0xff, 0x0f) & matches(1, 0xff, 0x05)) | (matches(0, 0xff, 0xcd) & matches(1, 0xff, 0x80));
  if (!wants_switches) return calls;
  return calls | (matches(0, 0xf8, 0x48) & matches(1, 0xf1, 0x81) &
                  (matches(2, 0x38, 0x20) | matches(2, 0xc7, 0xc4)));
}

// Finds the units whose bytes could hold a watched instruction. Decoding all of a large object takes seconds.
std::vector<uint32_t> units_to_decode(const ObjectCode& code, bool wants_switches) {
  constexpr size_t kStep = 16;
  std::vector<uint32_t> units;
  for (const Segment& segment : code.elf().segments()) {
    const Bytes bytes = segment.executable() ? segment.bytes : Bytes{};
    for (size_t start = 0; start < bytes.size(); start += kStep) {
      const bool is_whole = start + kStep + 2 <= bytes.size();
      unsigned places = is_whole ? possible_places(&bytes[start], wants_switches) : (1U << kStep) - 1;
      for (; places != 0; places &= places - 1) {
        const size_t at = std::min(start + std::countr_zero(places), bytes.size());
        if (!is_system_call(bytes.subspan(at)) &&
            !(wants_switches && StackOperands{bytes.subspan(at)}.loads()))
          continue;
        if (const CodeUnit* unit = code.unit_at(segment.address + at)) units.push_back(code.index_of(*unit));
      }
    }
  }
  std::ranges::sort(units);
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

bool is_library_switch(std::string_view symbol) {
  return symbol.ends_with("longjmp") || symbol.ends_with("longjmp_chk") || symbol == "swapcontext" ||
         symbol == "setcontext";
}

class UnitReader {
 public:
  UnitReader(const ElfFile& elf, const CodeUnit& unit, bool is_static_program)
      : elf_(elf), is_static_program_(is_static_program), code_(decode_range(elf, unit.start, unit.end)) {}

  size_t size() const { return code_.size(); }
  uint64_t address_of(size_t index) const { return code_[index].address; }

  Service service_at(size_t index, bool wants_switches) const {
    if (is_system_call(bytes_of(code_[index]))) return judge_system_call(index);
    return wants_switches && StackOperands{bytes_of(code_[index])}.loads() ? judge_load(index)
                                                                           : Service::none;
  }

  bool may_be_call_for_handlers(size_t index) const {
    if (as_text(bytes_of(code_[index])) != port::kSystemCallInstruction) return false;
    const std::optional<int64_t> number = system_call_number(index);
    return !number || std::ranges::count(kCallsForHandlers, *number) > 0;
  }

 private:
  Bytes bytes_of(const Instruction& instruction) const {
    return elf_.bytes_at(instruction.address).first(instruction.size);
  }

  // The instructions that lead straight up to this one, with no call among them.
  Code run_before(size_t index, size_t most) const {
    size_t first = index;
    while (first > 0 && index - first < most && code_[first - 1].flow == Flow::next) --first;
    return Code{code_}.subspan(first, index - first);
  }

  bool is_branch_target(uint64_t address) const {
    return std::ranges::any_of(code_, [&](const Instruction& instruction) {
      return instruction.is_direct_branch() && instruction.target == address;
    });
  }

  // A call whose number is not known here is watched, and its stub checks the number at run time.
  Service judge_system_call(size_t index) const {
    const std::optional<int64_t> number = system_call_number(index);
    if (bytes_of(code_[index])[0] == 0xcd) {
      const bool may_confine = !number || number == port::k32BitPrctl || number == port::k32BitSeccomp;
      return may_confine ? Service::before_32_bit_system_call : Service::none;
    }
    if (is_static_program_) {
      const bool is_wanted = !number || std::ranges::count(kStaticSystemCalls, *number) > 0;
      return is_wanted ? Service::before_static_system_call : Service::none;
    }
    return !number || number == SYS_prctl || number == SYS_seccomp ? Service::before_system_call
                                                                   : Service::none;
  }

  // Most calls have their number put in rax just before.
  std::optional<int64_t> system_call_number(size_t index) const {
    constexpr size_t kArgumentMoves = 8;
    const Code run = run_before(index, kArgumentMoves);
    for (auto before = run.rbegin(); before != run.rend() && !is_branch_target(before->end()); ++before) {
      const Bytes bytes = bytes_of(*before);
      if (is_system_call(bytes)) break;
      const bool sets_rax =
          bytes[0] == 0xb8 || (bytes.size() == 7 && bytes[0] == 0x48 && bytes[1] == 0xc7 && bytes[2] == 0xc0);
      if (sets_rax) return before->immediate;
      if (as_text(bytes) == "\x31\xc0") return 0;  // xor eax, eax
    }
    return std::nullopt;
  }

  static bool is_beyond_frame(const Instruction& instruction) {
    return instruction.base != Base::none && instruction.base != Base::rsp && instruction.base != Base::rbp;
  }

  bool is_followed_by_call(size_t index) const {
    const auto branch = std::ranges::find_if(Code{code_}.subspan(index), [](const Instruction& instruction) {
      return instruction.flow != Flow::next;
    });
    return branch != Code{code_}.subspan(index).end() && branch->is_call();
  }

  // Decides whether a load of rsp switches stacks. Compilers load rsp too, to free a variable-length array,
  // but only in a function that has a frame pointer. Code that keeps rsp in a register while it calls a
  // function on another stack is making an ordinary call.
  Service judge_load(size_t index) const {
    constexpr size_t kRegisterSaves = 48;
    const Instruction& load = code_[index];
    if (StackOperands{bytes_of(load)}.exchanges()) return Service::after_stack_switch;
    if (load.role != Role::load_stack) return Service::none;
    const Code earlier = Code{code_}.first(index);
    const Code run = run_before(index, kRegisterSaves);
    const bool is_saved_in_memory = std::ranges::any_of(run, [&](const Instruction& instruction) {
      return StackOperands{bytes_of(instruction)}.stores() && is_beyond_frame(instruction);
    });
    if (std::ranges::count(earlier, Role::set_frame, &Instruction::role) > 0)
      return is_saved_in_memory ? Service::after_stack_switch : Service::none;
    if (is_saved_in_memory) return Service::after_stack_switch;
    const auto copies_rsp = [](const Instruction& instruction) {
      return instruction.role == Role::save_stack ||
             (instruction.role == Role::load_address && instruction.base == Base::rsp);
    };
    // glibc's swapcontext saves a copy in one context, and loads from the same member of another.
    const auto saves_alike = [&](const Instruction& instruction) {
      return is_beyond_frame(load) && is_beyond_frame(instruction) &&
             instruction.displacement == load.displacement &&
             StackOperands{bytes_of(instruction)}.opcode == StackOperands::kStore;
    };
    if (const auto save = std::ranges::find_if(earlier, saves_alike);
        save != earlier.end() && save != earlier.begin() && copies_rsp(save[-1]))
      return Service::after_stack_switch;
    const bool restores_copy = std::ranges::any_of(earlier, [&](const Instruction& instruction) {
      return instruction.role == Role::save_stack && instruction.moved_register == load.moved_register;
    });
    if (restores_copy || load.base == Base::rsp || is_followed_by_call(index)) return Service::none;
    return std::ranges::any_of(run, copies_rsp) ? Service::after_stack_switch : Service::after_stack_load;
  }

  const ElfFile& elf_;
  bool is_static_program_;
  std::vector<Instruction> code_;
};

}  // namespace

std::vector<WatchedInstruction> find_calls_for_handlers(const ObjectCode& code) {
  std::vector<WatchedInstruction> found;
  for (const uint32_t index : units_to_decode(code, false)) {
    const CodeUnit& unit = code.units()[index];
    if (unit.frame != nullptr && unit.frame->signal_frame) continue;
    const UnitReader reader{code.elf(), unit, false};
    for (size_t i = 0; i < reader.size(); ++i) {
      if (reader.may_be_call_for_handlers(i))
        found.push_back({reader.address_of(i), index, Service::for_handlers});
    }
  }
  return found;
}

std::vector<WatchedInstruction> find_watched_instructions(const ObjectCode& code, agent::Mode mode,
                                                          bool is_static_program, const GoCode& go) {
  const bool wants_switches = mode != agent::Mode::count;
  std::vector<WatchedInstruction> found;
  for (const uint32_t index : units_to_decode(code, wants_switches)) {
    const CodeUnit& unit = code.units()[index];
    if (std::ranges::any_of(unit.symbols, is_managed_function)) continue;
    // The unwind entry of a signal's return path begins a byte early, so it cannot be decoded from there.
    if (unit.frame != nullptr && unit.frame->signal_frame) continue;
    // The stub of a C library's longjmp or swapcontext serves for the switch of stacks within it.
    const bool is_named_switch = is_static_program && std::ranges::any_of(unit.symbols, is_library_switch);
    const bool is_go = go.contains(unit.start);
    const UnitReader reader{code.elf(), unit, is_static_program || is_go};
    for (size_t i = 0; i < reader.size(); ++i) {
      const Service service = reader.service_at(i, wants_switches && !is_named_switch && !is_go);
      // Go makes no system calls by the 32-bit interface.
      if (service != Service::none && !(is_go && service == Service::before_32_bit_system_call))
        found.push_back({reader.address_of(i), index, service});
    }
  }
  if (const CodeUnit* unit = code.unit_at(go.resumption().start);
      unit != nullptr && go.resumption().end != 0) {
    const auto place =
        std::ranges::lower_bound(found, go.resumption().start, {}, &WatchedInstruction::address);
    found.insert(place, {go.resumption().start, code.index_of(*unit), Service::go_resumes});
  }
  release_pages(code.elf());
  // In an object that never switches stacks, a load by itself is a kind of longjmp, which needs no watching.
  if (std::ranges::count(found, Service::after_stack_switch, &WatchedInstruction::service) == 0)
    std::erase_if(found,
                  [](const WatchedInstruction& each) { return each.service == Service::after_stack_load; });
  return found;
}

}  // namespace sonde::patch
