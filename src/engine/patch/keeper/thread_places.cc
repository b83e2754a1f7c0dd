#include "engine/patch/keeper/thread_places.h"

#include <algorithm>

namespace sonde::patch {
namespace {

// The first thread's stack is a mapping of its own, and another's ends at its control block. Any other stack,
// such as a coroutine's, may lie in a heap, and nothing tells where it ends.
uint64_t end_of_stack(uint64_t pointer, uint64_t control_block, std::span<const CodeMapping> mappings) {
  constexpr uint64_t kLargestStack = 64 << 20;
  constexpr uint64_t kLargestOtherStack = 256 << 10;
  const auto mapping = std::ranges::upper_bound(mappings, pointer, {}, &CodeMapping::end);
  if (mapping == mappings.end()) return pointer + kLargestOtherStack;
  if (mapping->path == "[stack]" && mapping->end - pointer < kLargestStack) return mapping->end;
  if (control_block - pointer < kLargestStack && (control_block < mapping->end || pointer < mapping->start))
    return control_block;
  return pointer < mapping->start ? pointer + kLargestOtherStack
                                  : std::min(mapping->end, pointer + kLargestOtherStack);
}

}  // namespace

ThreadPlaces::ThreadPlaces(const InjectedAgent& agent, TracedThread& thread,
                           std::span<const CodeMapping> mappings)
    : agent_(&agent), thread_(&thread) {
  constexpr size_t kMostStacks = 8;
  read_stack(thread.registers().sp(), mappings);
  // A handler on a signal stack has interrupted code on another, so the list grows as it is searched.
  for (size_t searched = 0; searched < stacks_.size() && stacks_.size() < kMostStacks;) {
    const Stack& stack = stacks_[searched++];
    std::vector<uint64_t> interrupted;
    interrupted.reserve(stack.frames.size());
    for (const SignalFrame& frame : stack.frames) interrupted.push_back(stack.words[frame.sp]);
    for (const uint64_t pointer : interrupted) read_stack(pointer, mappings);
  }
}

void ThreadPlaces::read_stack(uint64_t pointer, std::span<const CodeMapping> mappings) {
  pointer &= -sizeof(uint64_t);
  const auto has_it = [&](const Stack& known) {
    return pointer - known.start < known.words.size() * sizeof(uint64_t);
  };
  if (std::ranges::any_of(stacks_, has_it)) return;
  const uint64_t size = end_of_stack(pointer, thread_->registers().control_block(), mappings) - pointer;
  Stack& stack = stacks_.emplace_back(Stack{pointer, std::vector<uint64_t>(size / sizeof(uint64_t))});
  const size_t copied =
      agent_->memory().read_some(pointer, stack.words.data(), stack.words.size() * sizeof(uint64_t));
  stack.words.resize(copied / sizeof(uint64_t));
  stack.frames = find_signal_frames(stack.words, pointer);
}

Result<void> ThreadPlaces::set_word(Stack& stack, size_t index, uint64_t word) const {
  if (std::exchange(stack.words[index], word) == word) return {};
  return agent_->memory().write(stack.start + index * sizeof word, word);
}

Result<void> ThreadPlaces::for_each_point(const std::function<void(ResumePoint&)>& visit) {
  port::ThreadRegisters& registers = thread_->registers();
  ResumePoint own{registers.pc(), registers.sp(), registers.is_in_system_call(), false};
  visit(own);
  registers.set_pc(own.pc);
  registers.set_sp(own.sp);
  for (Stack& stack : stacks_) {
    for (const SignalFrame& frame : stack.frames) {
      ResumePoint saved{stack.words[frame.pc], stack.words[frame.sp], false, true};
      visit(saved);
      TRY(set_word(stack, frame.pc, saved.pc));
      TRY(set_word(stack, frame.sp, saved.sp));
    }
  }
  return {};
}

Result<void> ThreadPlaces::replace_words(const std::function<uint64_t(uint64_t)>& replace) {
  for (Stack& stack : stacks_) {
    for (size_t i = 0; i < stack.words.size(); ++i) TRY(set_word(stack, i, replace(stack.words[i])));
  }
  return {};
}

bool ThreadPlaces::is_finishing_transfer() const {
  const port::ThreadRegisters& registers = thread_->registers();
  return registers.is_in_system_call() && agent_->contains(registers.pc()) &&
         registers.pc() != agent_->base() + agent_->image().after_system_call;
}

// The word before the address is the address of the code that finishes transfers.
Result<void> ThreadPlaces::replace_transfer_return(const std::function<uint64_t(uint64_t)>& replace) {
  Stack& stack = stacks_.front();
  const size_t mark = std::ranges::find(stack.words, agent_->finisher().entry) - stack.words.begin();
  if (!is_finishing_transfer() || mark + 1 >= stack.words.size()) return {};
  return set_word(stack, mark + 1, replace(stack.words[mark + 1]));
}

bool ThreadPlaces::may_be_called_by_agent(const ResumePoint& point) const {
  std::array<uint64_t, 64> innermost{};
  agent_->memory().read_some(point.sp, innermost.data(), sizeof innermost);
  return std::ranges::any_of(innermost, [&](uint64_t word) { return agent_->contains(word); });
}

}  // namespace sonde::patch
