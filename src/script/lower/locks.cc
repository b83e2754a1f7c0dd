#include "script/lower/locks.h"

#include <algorithm>
#include <bit>

namespace sonde::script {
namespace {

using ir::Condition;
using ir::Input;
using ir::Int;
using ir::Label;

// A lock is one cache line with these words, followed by a line for each stripe.
enum LockWord : int64_t {
  kClaims,   // Not zero while a handler has the lock to itself, or waits for the sharers to leave.
  kIsStuck,  // Set when a wait has timed out, and until the next release. Later waits are then short.
  kLineWords = 8
};
constexpr size_t kMostStripes = 16;

// A holder is delayed this long only if a hypervisor or an older kernel's scheduler has taken its CPU.
constexpr int64_t kLongWaitNs = 250'000'000;
constexpr int64_t kShortWaitNs = 20'000;

}  // namespace

Result<Locks> Locks::create(const Program& program, Backend& backend) {
  Locks made;
  if (program.locks.empty()) return made;
  const auto stripes = static_cast<int64_t>(std::min(std::bit_ceil(backend.cpus()), kMostStripes));
  int64_t words = 0;
  for (const bool is_shared : program.locks) {
    made.places_.push_back({words, is_shared ? stripes : 0});
    words += (1 + made.places_.back().stripes) * kLineWords;
  }
  made.words_ = TRY(backend.declare({.name = "locks", .words = static_cast<uint32_t>(words)}));
  made.takers_ = TRY(backend.declare({.name = "lock_takers", .per_cpu = true}));
  return made;
}

// Adds to this CPU's count of takers, and yields the count from before.
Int Locks::write_takers_here(ir::Builder& builder, int64_t more) const {
  return builder.fetch_add(builder.row(takers_), 0, more);
}

// `held` is set to one more than the index of the word that this handler has added to.
void Locks::write_take(ir::Builder& builder, uint32_t lock, bool is_exclusive, Int held,
                       Label refused) const {
  const auto [first, stripes] = places_[lock];
  const Int own_word = is_exclusive
                           ? first + kClaims
                           : (builder.input(Input::cpu) & (stripes - 1)) * kLineWords + (first + kLineWords);
  builder.mark_as_holding_locks();
  // Another taker on this CPU cannot go on before this handler ends, and may be the holder.
  const Int is_nested = write_takers_here(builder, 1);
  const Int began = builder.variable(0);
  const Label timed_out = builder.label();
  const Label taken = builder.label();
  builder.loop(ir::kMostRounds, [&](Int) {
    const ir::Row row = builder.row(words_);
    const Label wait = builder.label();
    builder.when(held, Condition::equal, 0, [&] {
      builder.branch(builder.load(row, first + kClaims), Condition::not_equal, 0, wait);
      const Int others = builder.fetch_add(row, own_word, 1);
      builder.when(is_exclusive ? others : builder.load(row, first + kClaims), [&] {
        builder.fetch_add(row, own_word, -1);
        builder.jump(wait);
      });
      builder.set(held, own_word + 1);
    });
    Int sharers = 0;
    for (int64_t stripe = 1; is_exclusive && stripe <= stripes; ++stripe)
      sharers = sharers | builder.load(row, first + stripe * kLineWords);
    builder.branch(sharers, Condition::equal, 0, taken);

    builder.place(wait);
    const Int now = builder.input(Input::time);
    builder.when(began, Condition::equal, 0, [&] { builder.set(began, now); });
    builder.when(now - began, Condition::greater, kShortWaitNs, [&] {
      builder.branch(is_nested | builder.load(row, first + kIsStuck), Condition::not_equal, 0, timed_out);
      builder.branch(now - began, Condition::greater, kLongWaitNs, timed_out);
    });
  });
  builder.place(timed_out);
  const ir::Row row = builder.row(words_);
  builder.when(is_nested, Condition::equal, 0, [&] { builder.store(row, first + kIsStuck, 1); });
  builder.when(held, [&] { builder.fetch_add(row, own_word, -1); });
  builder.set(held, 0);
  write_takers_here(builder, -1);
  builder.jump(refused);
  builder.place(taken);
}

void Locks::write_release(ir::Builder& builder, uint32_t lock, Int held) const {
  builder.when(held, [&] {
    const ir::Row row = builder.row(words_);
    const int64_t is_stuck = places_[lock].first_word + kIsStuck;
    builder.when(builder.load(row, is_stuck), [&] { builder.store(row, is_stuck, 0); });
    builder.fetch_add(row, held - 1, -1);
    write_takers_here(builder, -1);
  });
}

}  // namespace sonde::script
