// The locks that keep handlers apart. plan_locks() decides which handlers take which.
//
// The kernel gives tracing programs no lock, so each is built from words in a table, on which a handler
// spins. Only handlers in the kernel ever hold one, so a sonde that is stopped or killed leaves none held. A
// handler that has interrupted the holder would wait for ever, so every wait is bounded, and a handler whose
// wait runs out is skipped.
//
// These are reader-writer locks. A handler takes one exclusively by raising its claim count from zero, and
// then waiting for the sharers to leave. It shares one by adding to a counter, called a stripe, and then
// checking that there is no claim. The CPU's number picks the stripe, so that sharers seldom slow each other.
#pragma once

#include "script/compile/tree.h"
#include "script/lower/backend.h"

namespace sonde::script {

class Locks {
 public:
  static Result<Locks> create(const Program& program, Backend& backend);

  // Writes code that takes the lock, or jumps to `refused` without it if the wait is too long. `held` is a
  // variable that begins as zero, and records what must be released.
  void write_take(ir::Builder& builder, uint32_t lock, bool is_exclusive, ir::Int held,
                  ir::Label refused) const;
  // Writes code that releases the lock, if `held` says that it was taken.
  void write_release(ir::Builder& builder, uint32_t lock, ir::Int held) const;

 private:
  struct Place {
    int64_t first_word;
    int64_t stripes;  // The number of sharers' counters, which is zero if no handler shares the lock.
  };

  ir::Int write_takers_here(ir::Builder& builder, int64_t more) const;

  ir::Table words_;
  ir::Table takers_;  // For each CPU, the number of handlers on it that hold a lock or wait for one.
  std::vector<Place> places_;
};

}  // namespace sonde::script
