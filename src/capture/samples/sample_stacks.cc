#include "capture/samples/sample_stacks.h"

#include <algorithm>

namespace sonde {

std::optional<Truncation> SampleStacks::unwind(const PerfRecord& record, const PerfSample& sample,
                                               const perf_event_attr& attributes,
                                               std::vector<uint64_t>& chain) {
  // The kernel's call chain ends with the frames in user mode: PERF_CONTEXT_USER, the interrupted
  // instruction, and then the return addresses.
  const auto program = std::ranges::find(chain, PERF_CONTEXT_USER);
  if (!sample.user_registers || sample.user_registers->pc == 0) {
    // A kernel thread has no such frames. A 32-bit program is left with what the kernel found.
    if (program == chain.end() || sample.user_registers) {
      chain.erase(program, chain.end());
      return std::nullopt;
    }
    return Truncation::foreign_registers;
  }
  by_frame_pointers_.assign(program + std::min<ptrdiff_t>(2, chain.end() - program), chain.end());
  chain.erase(program, chain.end());

  const unwind::State& state = *sample.user_registers;
  copy_.clear();
  copy_.add(state.sp, sample.user_stack);
  const size_t pages_tried = extender_ != nullptr ? extender_->extend(sample, copy_) : 0;
  const AddressSpace& space = tasks_.space_of(sample.pid);
  // In the middle of exec or exit, the registers are those of a program that is gone.
  const bool has_no_stack = pages_tried != 0 && !copy_.has_bytes();
  if (record.in_kernel() && (has_no_stack || space.place_of(state.pc).binary == 0)) return std::nullopt;

  const UnwoundStack& stack = unwinder_.unwind(
      space, {state, copy_, true, sample.general_registers ? &*sample.general_registers : nullptr,
              by_frame_pointers_});
  if (extender_ != nullptr) extender_->learn(stack.pages, stack.wanted);
  chain.push_back(PERF_CONTEXT_USER);
  chain.insert(chain.end(), stack.addresses.begin(), stack.addresses.end());
  const bool was_asked_for =
      stack.wanted && *stack.wanted - state.sp < attributes.sample_stack_user - sizeof state.sp;
  return was_asked_for ? Truncation::absent_page : stack.truncation;
}

}  // namespace sonde
