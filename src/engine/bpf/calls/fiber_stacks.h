// Tells which of a program's stacks a uprobe was hit on, so that each fiber has its own calls in progress.
//
// The agent's hooks see every switch of stacks, but a uprobe on each switch would cripple a program that is
// built on fibers. So a stack is recognized by its addresses. A call just beneath the top of the thread's
// stack is the thread's own. Any other call joins the fiber whose innermost call lies a little above it, or
// else begins a new fiber. A table maps the page of each call's return address to its fiber, so that the
// return finds the same fiber on any thread.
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
  ir::Table fibers_;  // From a process and a page to the fiber there.
};

}  // namespace sonde::bpf
