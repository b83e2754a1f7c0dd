// Every place at which a stopped thread will go on: where it stands, and where its signal handlers return to.
#pragma once

#include "engine/patch/keeper/injected_agent.h"
#include "target/control/signal_frames.h"

namespace sonde::patch {

struct ResumePoint {
  uint64_t pc;
  uint64_t sp;
  bool is_in_system_call;
  bool is_in_signal_frame;
};

class ThreadPlaces {
 public:
  // Reads the thread's stacks. `mappings` only say where those end, and may be a little out of date.
  ThreadPlaces(const InjectedAgent& agent, TracedThread& thread, std::span<const CodeMapping> mappings);

  TracedThread& thread() const { return *thread_; }

  // Each of these writes back what its function changes.
  Result<void> for_each_point(const std::function<void(ResumePoint&)>& visit);
  // Any number may look like an address in a program that is not position-independent. So this is only for
  // addresses that no number has by chance.
  Result<void> replace_words(const std::function<uint64_t(uint64_t)>& replace);
  // This does nothing unless the thread is finishing a transfer, and then visits the address to go back to.
  Result<void> replace_transfer_return(const std::function<uint64_t(uint64_t)>& replace);

  // Whether the thread is in a system call of the program's, which the agent is finishing.
  bool is_finishing_transfer() const;
  // Whether one of the innermost words of the stack at this point is an address in the agent.
  bool may_be_called_by_agent(const ResumePoint& point) const;

 private:
  struct Stack {
    uint64_t start;
    std::vector<uint64_t> words;
    std::vector<SignalFrame> frames;
  };

  void read_stack(uint64_t pointer, std::span<const CodeMapping> mappings);
  Result<void> set_word(Stack& stack, size_t index, uint64_t word) const;

  const InjectedAgent* agent_;
  TracedThread* thread_;
  std::vector<Stack> stacks_;  // The one in use comes first.
};

}  // namespace sonde::patch
