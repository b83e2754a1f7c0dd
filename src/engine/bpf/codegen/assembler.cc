#include "engine/bpf/codegen/assembler.h"

#include <limits>

namespace sonde::bpf {
namespace {

constexpr uint8_t kWide = BPF_LD | BPF_DW;  // Loads 64 bits, and takes two slots. BPF_IMM is zero.

}  // namespace

Assembler::Label Assembler::label() {
  labels_.push_back(SIZE_MAX);
  return static_cast<Label>(labels_.size() - 1);
}

void Assembler::place(Label label) { labels_[label] = entries_.size(); }

void Assembler::begin_function(Label label) {
  place(label);
  functions_.push_back(label);
}

void Assembler::add(int code, Register to, uint8_t from, int offset, int32_t immediate,
                    std::optional<Label> target) {
  INVARIANT(offset == static_cast<int16_t>(offset));
  bpf_insn instruction{static_cast<uint8_t>(code), 0, 0, static_cast<int16_t>(offset), immediate};
  instruction.dst_reg = to & 0xf;
  instruction.src_reg = from & 0xf;
  entries_.push_back({instruction, target});
}

void Assembler::add_wide(Register to, uint8_t kind, uint64_t value, std::optional<Label> target) {
  add(kWide, to, kind, 0, static_cast<int32_t>(value), target);
  add(0, r0, 0, 0, static_cast<int32_t>(value >> 32));
}

void Assembler::move(Register to, Register from) {
  if (to != from) compute(BPF_MOV, to, from);
}

void Assembler::move(Register to, int64_t value) {
  if (value == static_cast<int32_t>(value)) {
    compute(BPF_MOV, to, static_cast<int32_t>(value));
  } else {
    add_wide(to, 0, static_cast<uint64_t>(value));
  }
}

void Assembler::address(Register to, Memory memory) {
  move(to, memory.base);
  if (memory.offset != 0) compute(BPF_ADD, to, memory.offset);
}

void Assembler::compute(uint8_t operation, Register to, Register from) {
  add(BPF_ALU64 | operation | BPF_X, to, from, 0, 0);
}
void Assembler::compute(uint8_t operation, Register to, int32_t value) {
  add(BPF_ALU64 | operation | BPF_K, to, 0, 0, value);
}
void Assembler::swap_bytes(Register value) { add(BPF_ALU | BPF_END | BPF_TO_BE, value, 0, 0, 64); }
void Assembler::load(Register to, Memory from, uint8_t size) {
  add(BPF_LDX | BPF_MEM | size, to, from.base, from.offset, 0);
}
void Assembler::store(Memory to, Register from, uint8_t size) {
  add(BPF_STX | BPF_MEM | size, to.base, from, to.offset, 0);
}
void Assembler::store(Memory to, int32_t value, uint8_t size) {
  add(BPF_ST | BPF_MEM | size, to.base, 0, to.offset, value);
}

void Assembler::atomic(int32_t operation, Memory memory, Register value) {
  add(BPF_STX | BPF_ATOMIC | BPF_DW, memory.base, value, memory.offset, operation);
}

void Assembler::load_map(Register to, int map) {
  add_wide(to, BPF_PSEUDO_MAP_FD, static_cast<uint32_t>(map));
}

void Assembler::load_map_value(Register to, int map, int32_t offset) {
  add_wide(to, BPF_PSEUDO_MAP_VALUE, static_cast<uint64_t>(offset) << 32 | static_cast<uint32_t>(map));
}

void Assembler::load_function(Register to, Label function) { add_wide(to, BPF_PSEUDO_FUNC, 0, function); }
void Assembler::jump(Label label) { add(BPF_JMP | BPF_JA, r0, 0, 0, 0, label); }
void Assembler::jump_if(Register a, uint8_t test, Register b, Label label) {
  add(BPF_JMP | test | BPF_X, a, b, 0, 0, label);
}
void Assembler::jump_if(Register a, uint8_t test, int32_t b, Label label) {
  add(BPF_JMP | test | BPF_K, a, 0, 0, b, label);
}
void Assembler::call(bpf_func_id helper) { add(BPF_JMP | BPF_CALL, r0, 0, 0, helper); }
void Assembler::call_kernel_function(uint32_t id) {
  add(BPF_JMP | BPF_CALL, r0, BPF_PSEUDO_KFUNC_CALL, 0, static_cast<int32_t>(id));
}
void Assembler::exit() { add(BPF_JMP | BPF_EXIT, r0, 0, 0, 0); }

std::vector<bool> Assembler::reachable() const {
  std::vector<bool> reached(entries_.size());
  for (std::vector<size_t> pending{0}; !pending.empty();) {
    const size_t at = pending.back();
    pending.pop_back();
    INVARIANT(at < entries_.size());
    if (reached[at]) continue;
    reached[at] = true;
    const Entry& entry = entries_[at];
    if (entry.target) pending.push_back(labels_[*entry.target]);
    if (entry.instruction.code != (BPF_JMP | BPF_JA) && entry.instruction.code != (BPF_JMP | BPF_EXIT))
      pending.push_back(at + 1);
  }
  return reached;
}

Result<Assembled> Assembler::finish() const {
  const std::vector<bool> reached = reachable();
  std::vector<int> places(entries_.size() + 1);
  for (size_t at = 0; at < entries_.size(); ++at) places[at + 1] = places[at] + (reached[at] ? 1 : 0);
  Assembled assembled;
  for (size_t at = 0; at < entries_.size(); ++at) {
    if (!reached[at]) continue;
    const Entry& entry = entries_[at];
    bpf_insn& instruction = assembled.instructions.emplace_back(entry.instruction);
    const int distance = entry.target ? places[labels_[*entry.target]] - places[at] - 1 : 0;
    if (!entry.target) continue;
    if (instruction.code == kWide) {
      instruction.imm = distance;
    } else if (distance == static_cast<int16_t>(distance)) {
      instruction.off = static_cast<int16_t>(distance);
    } else {
      return error("the handler is too long for the kernel: a jump spans more than 32,767 instructions");
    }
  }
  for (const Label function : functions_) {
    if (reached[labels_[function]])
      assembled.functions.push_back(static_cast<uint32_t>(places[labels_[function]]));
  }
  return assembled;
}

}  // namespace sonde::bpf
