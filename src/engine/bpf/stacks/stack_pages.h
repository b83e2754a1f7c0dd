// Handler code that copies pages of the current thread's stack, for sonde to unwind.
//
// A stack may be megabytes deep, nearly all of it the buffers of a few large frames, and a handler cannot
// tell which pages hold return addresses. Unless it is told better, it copies both ends: the innermost part,
// and the part beneath the top. That is all of most stacks, and all that matters around one large frame.
#pragma once

#include <array>

#include "ir/builder.h"
#include "port/machine.h"
#include "symbols/types/btf.h"

namespace sonde::bpf {

class StackPages {
 public:
  static Result<StackPages> create(const Btf& types);

  struct Range {
    ir::Int start;
    ir::Int end;
  };

  // Returns the address above the outermost frame, or zero on a stack that the program has made for itself.
  // The stack of any thread but the first is assumed to have at most `thread_bytes`.
  static constexpr int64_t kDeepestStack = 64 << 20;
  ir::Int write_top(ir::Builder& builder, ir::Int stack_pointer, int64_t thread_bytes = kDeepestStack) const;

  // Returns the stack's inner and outer ends, of at most `bytes` each. They do not overlap, and the outer may
  // be empty. If `top` is zero there is only the inner end, which then has `blind_bytes`.
  static std::array<Range, 2> write_ends(ir::Builder& builder, ir::Int stack_pointer, ir::Int top,
                                         int64_t bytes, int64_t blind_bytes);

  // Puts the range in the event buffer a page at a time, as StackCopy::add_pages() takes it. `before` and
  // `after` may emit code around each page.
  static void write_pages(ir::Builder& builder, const Range& range, const std::function<void()>& before = {},
                          const std::function<void()>& after = {});
  static constexpr size_t kSentPageSize = port::kPageSize + 16;

 private:
  int64_t memory_ = 0, leader_ = 0, thread_pointer_ = 0;  // Offsets in task_struct.
  int64_t first_stack_ = 0;                               // The offset of start_stack in mm_struct.
};

}  // namespace sonde::bpf
