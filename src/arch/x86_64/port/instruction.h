// What sonde needs to know about one x86-64 instruction.
//
// Code outside the port uses Flow, Role, the members up to `target`, `immediate` and the functions. The rest
// is for the port's own analyses.
#pragma once

#include <cstdint>

namespace sonde {

enum class Flow : uint8_t {
  next,
  jump,
  conditional_jump,
  call,
  indirect_jump,
  indirect_call,
  return_,
  trap,  // ud2, hlt, int3.
};

enum class Base : uint8_t { none, rip, rsp, rbp, absolute, other };

// Instructions that the analyses single out.
enum class Role : uint8_t {
  other,
  no_op,
  branch_target_marker,  // endbr64.
  load_address,          // lea.
  push,
  pop,
  adjust_stack,  // Adds `immediate` to rsp.
  load_stack,    // Sets rsp from memory, or from `moved_register` if that is not rbp.
  save_stack,    // Copies rsp to `moved_register`, if that is not rbp.
  set_frame,     // mov rbp, rsp.
  fence,         // A locked operation, which compilers aim at the top of the stack.
  unmovable,     // loop, jrcxz, xbegin and far branches.
};

struct Instruction {
  uint64_t address = 0;
  uint8_t size = 0;
  Flow flow = Flow::next;
  Role role = Role::other;
  // A direct branch:
  uint64_t target = 0;
  bool short_form = false;
  uint8_t condition = 0;
  // Its memory operand, if it has one:
  Base base = Base::none;
  bool indexed = false;
  int64_t displacement = 0;
  uint8_t displacement_offset = 0;
  uint8_t modrm_offset = 0;
  int64_t immediate = 0;
  uint8_t moved_register = 0;  // By its encoding; 16 for memory.

  uint64_t end() const { return address + size; }
  bool is_direct_branch() const {
    return flow == Flow::jump || flow == Flow::conditional_jump || flow == Flow::call;
  }
  bool is_call() const { return flow == Flow::call || flow == Flow::indirect_call; }
  bool falls_through() const { return flow == Flow::next || flow == Flow::conditional_jump || is_call(); }
  // The fixed address that the memory operand names, or zero.
  uint64_t memory_address() const {
    if (base == Base::rip) return end() + displacement;
    return base == Base::absolute ? displacement : 0;
  }
};

}  // namespace sonde
