// Tells which of a program's stacks a uprobe was hit on, so that each fiber has its own calls in progress.
//
// Hooks see every switch of stacks, but a uprobe on each would cripple a program that is built on fibers. So
// a stack is known by its addresses. The thread's own is the one beneath its top. A call on any other joins
// the fiber whose innermost call lies a little above it, or else begins a fiber. A table notes the page of
// each call's return address, so its return finds the same fiber on any thread.
#pragma once

#include "engine/bpf/calls/call_writer.h"
#include "engine/bpf/stacks/stack_pages.h"

namespace sonde::bpf {

class FiberStacks {
 public:
  static Result<FiberStacks> create(Maps& maps, const Btf& types);

  // `slot` is where the function's return address is. Only a call whose return is probed begins a fiber.
  StackKey write_key(ir::Builder& builder, const CallTables& tables, ir::Int slot, bool is_followed) const;

 private:
  StackPages own_stack_;
  ir::Table fibers_;  // By process and page.
};

}  // namespace sonde::bpf
