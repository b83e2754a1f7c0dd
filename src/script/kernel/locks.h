// The locks that keep handlers apart.
//
// The kernel gives tracing programs no lock, so these are words in a table, on which a handler spins. Only
// handlers in the kernel ever hold one, so a sonde that is stopped or killed leaves none held. A handler that
// has interrupted the holder would still wait for ever, so every wait is bounded, and then the handler is
// skipped.
#pragma once

#include "engine/bpf/maps.h"
#include "script/compile/tree.h"

namespace sonde::script {

class Locks {
 public:
  static Result<Locks> create(const Program& program, bpf::Maps& maps);

  // Goes to `refused`, holding nothing, if the wait is too long. `held` is a variable that begins as zero.
  void write_take(ir::Builder& builder, uint32_t lock, bool is_exclusive, ir::Int held,
                  ir::Label refused) const;
  // Lets go of whatever `held` says was taken, if anything.
  void write_release(ir::Builder& builder, uint32_t lock, ir::Int held) const;

 private:
  struct Place {
    int64_t first_word;
    int64_t stripes;  // The counters of those who share it. None if nobody does.
  };

  ir::Int write_takers_here(ir::Builder& builder, int64_t more) const;

  ir::Table words_;
  ir::Table takers_;  // For each CPU, the handlers on it that hold a lock or wait for one.
  std::vector<Place> places_;
};

}  // namespace sonde::script
