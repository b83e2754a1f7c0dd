// Every place at which a stopped thread will go on: where it stands, and where its signal handlers return to.
#pragma once

#include "engine/patch/keeper/injected_agent.h"
#include "target/control/signal_frames.h"

namespace sonde::patch {

struct ResumePoint {
  uint64_t pc;
  uint64_t sp;
  bool is_in_system_call;
};

class ThreadPlaces {
 public:
  // Reads the thread's stacks. `mappings` only say where those end, and may be a little out of date.
  ThreadPlaces(const InjectedAgent& agent, TracedThread& thread, std::span<const CodeMapping> mappings);

  TracedThread& thread() const { return *thread_; }

  // Each of these writes back what its function changes.
  Result<void> for_each_point(const std::function<void(ResumePoint&)>& visit);
  Result<void> replace_words(const std::function<uint64_t(uint64_t)>& replace);
  // The agent may be finishing a transfer for the thread, and will then return past the program's system
  // call. This visits the words that can hold that address.
  Result<void> replace_transfer_return(const std::function<uint64_t(uint64_t)>& replace);

  // Whether one of the innermost words of the stack is an address in the agent.
  bool may_be_called_by_agent() const;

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
