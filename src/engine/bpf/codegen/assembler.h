// An assembler for BPF instructions, with labels.
#pragma once

#include <linux/bpf.h>

#include <vector>

#include "base/result.h"

namespace sonde::bpf {

enum Register : uint8_t { r0, r1, r2, r3, r4, r5, r6, r7, r8, r9, frame_pointer };

struct Memory {
  Register base;
  int offset = 0;

  Memory operator+(int bytes) const { return {base, offset + bytes}; }
};

struct Assembled {
  std::vector<bpf_insn> instructions;
  std::vector<uint32_t> functions;  // The index of each function's first instruction.
};

class Assembler {
 public:
  using Label = uint32_t;

  Label label();
  void place(Label label);
  void begin_function(Label label);

  void move(Register to, Register from);
  void move(Register to, int64_t value);
  void address(Register to, Memory memory);
  // `operation` is BPF_ADD or the like.
  void compute(uint8_t operation, Register to, Register from);
  void compute(uint8_t operation, Register to, int32_t value);
  void swap_bytes(Register value);

  // `size` is BPF_DW or the like.
  void load(Register to, Memory from, uint8_t size = BPF_DW);
  void store(Memory to, Register from, uint8_t size = BPF_DW);
  void store(Memory to, int32_t value, uint8_t size = BPF_DW);
  void atomic(int32_t operation, Memory memory, Register value);

  void load_map(Register to, int map);
  // Loads an address within the value of an array map that has one element.
  void load_map_value(Register to, int map, int32_t offset);
  void load_function(Register to, Label function);

  void jump(Label label);
  // `test` is BPF_JEQ or the like.
  void jump_if(Register a, uint8_t test, Register b, Label label);
  void jump_if(Register a, uint8_t test, int32_t b, Label label);
  void call(bpf_func_id helper);
  // Calls a kfunc, by its id in the kernel's BTF.
  void call_kernel_function(uint32_t id);
  void exit();

  // Resolves the labels, and drops unreachable code, which the verifier would refuse.
  Result<Assembled> finish() const;

 private:
  struct Entry {
    bpf_insn instruction;
    std::optional<Label> target;
  };

  void add(int code, Register to, uint8_t from, int offset, int32_t immediate,
           std::optional<Label> target = {});
  void add_wide(Register to, uint8_t kind, uint64_t value, std::optional<Label> target = {});
  std::vector<bool> reachable() const;

  std::vector<Entry> entries_;
  std::vector<size_t> labels_;
  std::vector<Label> functions_;
};

}  // namespace sonde::bpf
