#include "agent/system/sandbox.h"

#include <linux/seccomp.h>

#include <atomic>

#include "agent/calls/hooks.h"
#include "agent/shared/protocol.h"
#include "agent/system/clock.h"

namespace sonde::agent {
namespace {

// The filters lie one after another, each behind an entry whose `k` is its length. Once they overflow this,
// every call is forbidden.
constexpr uint32_t kMostInstructions = 8000;
constinit sock_filter instructions[kMostInstructions] = {};
std::atomic<uint32_t> instructions_used;
std::atomic<int32_t> calls_in_progress;

// Classic BPF, as far as seccomp accepts it.
class FilterMachine {
 public:
  explicit FilterMachine(const seccomp_data& call) : call_(call) {}

  // A filter that the kernel would refuse is taken to kill.
  uint32_t run(const sock_fprog& filter) {
    for (uint64_t next = 0; next < filter.len;) {
      const sock_filter& instruction = filter.filter[next++];
      const uint32_t operand = BPF_SRC(instruction.code) == BPF_X ? index_ : instruction.k;
      switch (BPF_CLASS(instruction.code)) {
        case BPF_LD: accumulator_ = load(instruction); break;
        case BPF_LDX: index_ = load(instruction); break;
        case BPF_ST: memory_[instruction.k % BPF_MEMWORDS] = accumulator_; break;
        case BPF_STX: memory_[instruction.k % BPF_MEMWORDS] = index_; break;
        case BPF_ALU:
          if (BPF_OP(instruction.code) == BPF_DIV && operand == 0) return SECCOMP_RET_KILL_THREAD;
          accumulator_ = calculate(BPF_OP(instruction.code), operand);
          break;
        case BPF_JMP: next += distance(instruction, operand); break;
        case BPF_RET: return BPF_RVAL(instruction.code) == BPF_A ? accumulator_ : instruction.k;
        default:
          if (BPF_MISCOP(instruction.code) == BPF_TAX) {
            index_ = accumulator_;
          } else {
            accumulator_ = index_;
          }
      }
    }
    return SECCOMP_RET_KILL_THREAD;
  }

 private:
  uint32_t load(const sock_filter& instruction) const {
    uint32_t word = 0;
    switch (BPF_MODE(instruction.code)) {
      case BPF_ABS:
        if (instruction.k <= sizeof call_ - sizeof word)
          __builtin_memcpy(&word, reinterpret_cast<const char*>(&call_) + instruction.k, sizeof word);
        return word;
      case BPF_LEN: return sizeof call_;
      case BPF_MEM: return memory_[instruction.k % BPF_MEMWORDS];
      default: return instruction.k;
    }
  }

  uint32_t calculate(int operation, uint32_t operand) const {
    switch (operation) {
      case BPF_ADD: return accumulator_ + operand;
      case BPF_SUB: return accumulator_ - operand;
      case BPF_MUL: return accumulator_ * operand;
      case BPF_DIV: return accumulator_ / operand;
      case BPF_AND: return accumulator_ & operand;
      case BPF_OR: return accumulator_ | operand;
      case BPF_XOR: return accumulator_ ^ operand;
      case BPF_LSH: return accumulator_ << operand % 32;
      case BPF_RSH: return accumulator_ >> operand % 32;
      default: return -accumulator_;
    }
  }

  uint32_t distance(const sock_filter& jump, uint32_t operand) const {
    switch (BPF_OP(jump.code)) {
      case BPF_JEQ: return accumulator_ == operand ? jump.jt : jump.jf;
      case BPF_JGT: return accumulator_ > operand ? jump.jt : jump.jf;
      case BPF_JGE: return accumulator_ >= operand ? jump.jt : jump.jf;
      case BPF_JSET: return (accumulator_ & operand) != 0 ? jump.jt : jump.jf;
      default: return jump.k;
    }
  }

  const seccomp_data& call_;
  uint32_t accumulator_ = 0;
  uint32_t index_ = 0;
  uint32_t memory_[BPF_MEMWORDS] = {};
};

// Whether `test` holds for every filter. A filter that is still being copied, or did not fit, is passed as an
// empty one, which allows nothing.
template <typename Predicate>
bool all_filters(Predicate test) {
  const uint32_t used = instructions_used.load();
  for (uint32_t start = 0; start < used;) {
    const uint32_t length = start < kMostInstructions ? std::atomic_ref{instructions[start].k}.load() : 0;
    if (length == 0) return test(sock_fprog{});
    if (!test(sock_fprog{static_cast<uint16_t>(length), &instructions[start + 1]})) return false;
    start += length + 1;
  }
  return true;
}

bool are_equal(const sock_fprog& one, const sock_fprog& other) {
  for (uint32_t i = 0; i < one.len && i < other.len; ++i) {
    if (__builtin_bit_cast(uint64_t, one.filter[i]) != __builtin_bit_cast(uint64_t, other.filter[i]))
      return false;
  }
  return one.len == other.len;
}

}  // namespace

bool is_sandboxed() { return instructions_used.load() != 0; }

bool filter_allows(const sock_fprog& filter, long number, const long* arguments) {
  seccomp_data call{
      static_cast<int>(number), port::kAuditArchitecture, address_of(sonde_after_system_call), {}};
  for (int i = 0; i < 6; ++i) call.args[i] = static_cast<uint64_t>(arguments[i]);
  const uint32_t action = FilterMachine{call}.run(filter) & SECCOMP_RET_ACTION_FULL;
  return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG;
}

bool filters_allow(long number, const long* arguments) {
  return all_filters([&](const sock_fprog& filter) { return filter_allows(filter, number, arguments); });
}

long system_call(long number, const long* arguments) {
  // An exec that succeeds in a vfork child would leave its parent's count raised for good.
  const int32_t step = number == SYS_execve || number == SYS_execveat ? 0 : 1;
  calls_in_progress += step;
  const long result = filters_allow(number, arguments) ? sonde_system_call(number, arguments) : kForbidden;
  calls_in_progress -= step;
  return result;
}

void add_filter(const sock_fprog& filter) {
  // Many programs install the same filter in each thread.
  const bool is_new = all_filters([&](const sock_fprog& known) { return !are_equal(known, filter); });
  if (!is_new || instructions_used.load() > kMostInstructions) return;
  const uint32_t start = instructions_used.fetch_add(filter.len + 1);
  if (start + filter.len >= kMostInstructions) return;
  for (uint32_t i = 0; i < filter.len; ++i) instructions[start + 1 + i] = filter.filter[i];
  std::atomic_ref{instructions[start].k}.store(filter.len);
}

// The wait is bounded, because a fork or a jump out of a signal handler can leave the count raised.
void await_calls_in_progress() {
  for (int naps = 0; naps < kNapsPerSecond && calls_in_progress.load() > 0; ++naps) nap();
}

size_t filters_text_size() {
  return 2 * sizeof(sock_filter) * smaller(instructions_used.load(), kMostInstructions);
}

void write_filters(TextBuffer& text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(instructions);
  for (size_t i = 0; i < filters_text_size() / 2; ++i) {
    const char letters[] = {filter_letter(bytes[i] >> 4), filter_letter(bytes[i] & 15), '\0'};
    text.add(letters);
  }
}

void read_filters(const char* text) {
  constexpr size_t kMostBytes = sizeof instructions;
  auto* bytes = reinterpret_cast<uint8_t*>(instructions);
  size_t size = 0;
  for (; size < kMostBytes && text[0] != '\0' && text[1] != '\0'; text += 2)
    bytes[size++] = static_cast<uint8_t>((text[0] - filter_letter(0)) << 4 | (text[1] - filter_letter(0)));
  instructions_used = static_cast<uint32_t>(size / sizeof(sock_filter));
}

}  // namespace sonde::agent
