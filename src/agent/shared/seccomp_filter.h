// Works out what a seccomp filter would do with a system call, since the kernel does not say.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>

#include <cstdint>

#include "port/machine.h"

namespace sonde::agent {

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

// `from` is the address after the instruction that would make the call.
inline bool filter_allows_call(const sock_fprog& filter, long number, const long* arguments, uint64_t from) {
  seccomp_data call{static_cast<int>(number), port::kAuditArchitecture, from, {}};
  for (int i = 0; i < 6; ++i) call.args[i] = static_cast<uint64_t>(arguments[i]);
  const uint32_t action = FilterMachine{call}.run(filter) & SECCOMP_RET_ACTION_FULL;
  return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG;
}

}  // namespace sonde::agent
