#include "engine/bpf/calls/call_writer.h"

#include <array>
#include <bit>

#include "engine/bpf/calls/uprobe_meter.h"
#include "ir/library.h"
#include "ir/records/records.h"

namespace sonde::bpf {
namespace {

using ir::Condition;
using ir::Int;
using ir::Label;

template <typename... Ints>
std::array<ir::Part, sizeof...(Ints)> key_of(Ints... parts) {
  return {Int{parts}...};
}

void copy_frame(ir::Builder& builder, ir::Row to, ir::Row from) {
  for (int64_t word = 0; word < frame::kWords; ++word) builder.store(to, word, builder.load(from, word));
}

}  // namespace

Int CallWriter::now() {
  return options_.times || predicates_.needs_return() ? builder_.input(ir::Input::time) : 0;
}

void CallWriter::lose(CallLoss loss) { builder_.increase(builder_.row(tables_.losses), loss, 1); }

void CallWriter::insert_or_else(const ir::Table& table, std::span<const ir::Part> key,
                                const std::function<void(Row)>& body,
                                const std::function<void()>& otherwise) {
  const Label full = builder_.label();
  const Label past = builder_.label();
  body(builder_.insert(table, key, full));
  builder_.jump(past);
  builder_.place(full);
  otherwise();
  builder_.place(past);
}

// Records the thread's name and returns its ids. Returns zero unless counts are per thread.
Int CallWriter::write_thread() {
  if (!options_.per_thread) return 0;
  const Int ids = inputs_.ids();
  insert_or_else(
      tables_.names, key_of(ids), [&](Row row) { builder_.store_text(row, 0, builder_.thread_name()); },
      [&] { lose(kNoRoom); });
  return ids;
}

// Returns 1 if the frame's function has lost its probes, so that its return will not be seen.
Int CallWriter::is_removed(Row frame_row) {
  if (tables_.meter == nullptr) return 0;
  return tables_.meter->write_is_removed(builder_, builder_.load(frame_row, frame::kFunction));
}

Int CallWriter::write_outcome(Int mask) {
  builder_.when(mask & ir::CallPredicates::kUnreadable, [&] { lose(kUnreadable); });
  return mask & (ir::CallPredicates::kUnreadable - 1);
}

void CallWriter::count(Int function, Int passed, int64_t amount) {
  constexpr int64_t kPerRow = CallTables::kCountersPerRow;
  const bool several = apart_ && !predicates_.is_trivial();
  for (size_t predicate = 0; predicate < (several ? predicates_.size() : 1); ++predicate) {
    builder_.when(several ? passed & int64_t{1} << predicate : passed, [&] {
      const Int counter = predicate == 0 ? function : function + static_cast<int64_t>(predicate);
      if (!options_.per_thread)
        return builder_.increase(builder_.row(tables_.counts, counter >> std::countr_zero<uint64_t>(kPerRow)),
                                 counter & (kPerRow - 1), amount);
      insert_or_else(
          tables_.counts, key_of(counter, write_thread()),
          [&](Row row) { builder_.increase(row, 0, amount); }, [&] { lose(kNoRoom); });
    });
  }
}

void CallWriter::count_at_node(Int parent, Int function, Int calls, Int untimed, Int has_node) {
  insert_or_else(
      tables_.nodes, key_of(parent, function),
      [&](Row row) {
        builder_.increase(row, node::kCalls, calls);
        builder_.when(untimed, [&] { builder_.increase(row, node::kUntimed, calls); });
        builder_.set(has_node, 1);
      },
      [&] { count(function, calls, 1); });
}

// Without a stack, the jump subtracts what the entry will add: the predicates have the same outcome at both.
Result<void> CallWriter::write_loop_to_entry(const CallSite& site) {
  if (!keeps_stack()) {
    count(site.function,
          TRY(predicates_.write_entry(builder_, inputs_)).passed & (ir::CallPredicates::kUnreadable - 1), -1);
    return {};
  }
  insert_or_else(
      tables_.stacks, key_of(site.stack.owner, site.stack.coroutine),
      [&](Row row) { builder_.store(row, stack::kLoopsToEntry, site.function + 1); }, [] {});
  return {};
}

Result<void> CallWriter::write_entry(const CallSite& site, bool is_followed) {
  const auto decide = [&]() -> Result<ir::CallPredicates::AtEntry> {
    ir::CallPredicates::AtEntry entry = TRY(predicates_.write_entry(builder_, inputs_));
    entry.passed = write_outcome(entry.passed);
    return entry;
  };
  if (!keeps_stack()) {
    count(site.function, TRY(decide()).passed, 1);
    return {};
  }
  const Label done = builder_.label();
  const Label no_stack = builder_.label();
  const ir::CallPredicates::AtEntry entry = TRY(decide());
  const bool in_program = !site.slot.constant();
  if (options_.traces() && !is_followed && !in_program) {
    send_call_record(site, entry, 0, 1);
    return {};
  }
  const Row row = builder_.insert(tables_.stacks, key_of(site.stack.owner, site.stack.coroutine), no_stack);
  if (in_program) {
    builder_.when(builder_.load(row, stack::kLoopsToEntry), Condition::equal, site.function + 1, [&] {
      builder_.store(row, stack::kLoopsToEntry, 0);
      builder_.jump(done);
    });
    // Pop the calls that an exception or a longjmp has left: their slots have been passed or overwritten.
    pop_ended_calls(
        row, site.stack,
        [&](Row top, Label alive) {
          const Label over = builder_.label();
          const Int slot = builder_.load(top, frame::kSlot);
          const Int expected = builder_.load(top, frame::kReturnAddress);
          builder_.branch(slot, Condition::not_above, site.slot, over);
          builder_.branch(expected, Condition::equal, 0, alive);
          builder_.branch(builder_.read(slot, 8, alive), Condition::equal, expected, alive);
          builder_.place(over);
        },
        std::nullopt);
  }
  const Int depth = builder_.load(row, stack::kDepth);
  builder_.when(depth, Condition::equal, 0, [&] {
    const Int root = options_.paths ? write_thread() : 0;
    builder_.store(row, stack::kRoot, root);
    builder_.store(row, frame::kNode, root);
  });
  // The caller's frame is moved out of the row first, so that a failure marks this call untimed before it
  // counts.
  const Int untimed = builder_.variable(is_followed ? builder_.load(row, stack::kEnded) : 1);
  if (is_followed) {
    builder_.when(builder_.test(depth, Condition::not_equal, 0) & (untimed ^ 1), [&] {
      insert_or_else(
          tables_.frames, key_of(site.stack.owner, site.stack.coroutine, depth),
          [&](Row beneath) { copy_frame(builder_, beneath, row); },
          [&] {
            lose(kNoStack);
            builder_.set(untimed, 1);
          });
    });
  }
  const Int counted = builder_.test(entry.passed, Condition::not_equal, 0);
  const Int has_node = builder_.variable(0);
  if (options_.paths) {
    builder_.when(counted | entry.pending, [&] {
      count_at_node(builder_.load(row, frame::kNode), site.function, counted, untimed, has_node);
    });
  } else if (!options_.traces()) {
    count(site.function, entry.passed, 1);
  }
  const Int sent = options_.traces() ? send_call_record(site, entry, depth, untimed) : 0;
  builder_.branch(untimed, Condition::not_equal, 0, done);
  if (is_followed) push(row, site, entry, counted, has_node);
  if (is_followed && options_.traces()) builder_.store(row, frame::kCounted, sent);
  builder_.jump(done);

  builder_.place(no_stack);
  if (!options_.paths) lose(kNoStack);
  if (options_.traces()) builder_.when(entry.passed, [&] { tally(ir::Ring::Tally::lost_events); });
  count(site.function, entry.passed, 1);
  builder_.place(done);
  return {};
}

void CallWriter::push(Row row, const CallSite& site, const ir::CallPredicates::AtEntry& entry, Int counted,
                      Int has_node) {
  const Int parent = builder_.load(row, frame::kNode);
  builder_.store(row, stack::kDepth, builder_.load(row, stack::kDepth) + 1);
  builder_.store(row, frame::kFunction, site.function);
  builder_.store(row, frame::kSlot, site.slot);
  builder_.store(row, frame::kReturnAddress, site.return_address);
  builder_.store(row, frame::kChildren, 0);
  builder_.store(row, frame::kParent, parent);
  builder_.when(has_node, [&] { builder_.store(row, frame::kNode, node_id(parent, site.function)); });
  builder_.store(row, frame::kCounted, counted & has_node);
  builder_.store(row, frame::kPending, entry.pending);
  if (!apart_) builder_.when(counted, [&] { builder_.store(row, frame::kPending, 0); });
  for (size_t i = 0; i < entry.saved.size(); ++i)
    builder_.store(row, frame::kSaved + static_cast<int64_t>(i), entry.saved[i]);
  // The clock is read last, so that this handler's own work is no part of the call.
  const Int time = now();
  builder_.store(row, frame::kStart, time);
  builder_.store(row, stack::kLatest, time);
}

void CallWriter::pop(Row row, const StackKey& key, Int end) {
  const Int spent = builder_.variable(builder_.load(row, frame::kChildren));
  if (options_.times) {
    const Label past = builder_.label();
    const Int function = builder_.load(row, frame::kFunction);
    const Int duration = end - builder_.load(row, frame::kStart);
    builder_.branch(builder_.load(row, frame::kCounted), Condition::equal, 0, past);
    const Row sums = builder_.find(tables_.nodes, key_of(builder_.load(row, frame::kParent), function), past);
    builder_.increase(sums, node::kSelf, duration - spent);
    builder_.increase(sums, node::kTotal, duration);
    builder_.raise(sums, node::kLongest, duration);
    builder_.set(spent, duration);
    if (options_.histograms) {
      // The bucket is numbered as Durations describes.
      const Int shift = ir::bit_width(builder_, duration >> 4);
      insert_or_else(
          tables_.durations,
          key_of(builder_.load(row, stack::kRoot), function, shift * 8 + (duration >> shift)),
          [&](Row bucket) { builder_.increase(bucket, 0, 1); }, [&] { lose(kNoRoom); });
    }
    builder_.place(past);
  }
  const Label bottom = builder_.label();
  const Int depth = builder_.load(row, stack::kDepth) - 1;
  builder_.store(row, stack::kDepth, depth);
  builder_.branch(depth, Condition::equal, 0, bottom);
  copy_frame(builder_, row, builder_.find(tables_.frames, key_of(key.owner, key.coroutine, depth), bottom));
  builder_.erase(tables_.frames, key_of(key.owner, key.coroutine, depth));
  builder_.store(row, frame::kChildren, builder_.load(row, frame::kChildren) + spent);
  builder_.place(bottom);
}

// Pops frames until `branch_if_alive` jumps to `alive`. They end at the time `end`; without it, their returns
// were missed, and they are taken to have ended at the thread's latest hit. So is any call of a function that
// has lost its probes.
void CallWriter::pop_ended_calls(Row row, const StackKey& key,
                                 const std::function<void(Row, Label alive)>& branch_if_alive,
                                 std::optional<Int> end) {
  const Label done = builder_.label();
  const Int depth = builder_.load(row, stack::kDepth);
  builder_.branch(depth, Condition::equal, 0, done);
  builder_.when(is_removed(row), Condition::equal, 0, [&] { branch_if_alive(row, done); });
  builder_.loop(depth, [&](Int) {
    const Row top = builder_.find(tables_.stacks, key_of(key.owner, key.coroutine), done);
    const Int ended_at = builder_.variable(builder_.load(top, stack::kLatest));
    builder_.when(is_removed(top), Condition::equal, 0, [&] {
      branch_if_alive(top, done);
      if (end) return builder_.set(ended_at, *end);
      builder_.when(
          (options_.times ? builder_.load(top, frame::kCounted) : 0) | builder_.load(top, frame::kPending),
          [&] { lose(kUnseenReturns); });
    });
    pop(top, key, ended_at);
  });
  builder_.place(done);
}

// Brings the returning call's frame to the top, by popping calls whose returns were missed. Goes to `none` if
// the call has no frame, as when it began before the run.
void CallWriter::find_returning_frame(Row row, const CallSite& site, Label none) {
  constexpr int64_t kFarthest = 32;
  const Label found = builder_.label();
  const auto branch_if_match = [&](Row frame_row, Label label) {
    const Int differs = (builder_.load(frame_row, frame::kFunction) ^ site.function) |
                        (builder_.load(frame_row, frame::kSlot) ^ site.slot);
    builder_.branch(differs, Condition::equal, 0, label);
  };
  const Int depth = builder_.load(row, stack::kDepth);
  builder_.branch(depth, Condition::equal, 0, none);
  branch_if_match(row, found);
  if (!site.slot.constant()) {
    pop_ended_calls(
        row, site.stack,
        [&](Row top, Label alive) {
          builder_.branch(builder_.load(top, frame::kSlot), Condition::above, site.slot, alive);
          branch_if_match(top, alive);
        },
        std::nullopt);
    builder_.branch(builder_.load(row, stack::kDepth), Condition::equal, 0, none);
    branch_if_match(row, found);
    builder_.jump(none);
  } else {
    const Label beneath = builder_.label();
    builder_.branch(builder_.load(row, frame::kSlot), Condition::above, frame::kInSyscall, none);
    builder_.loop(kFarthest, [&](Int round) {
      branch_if_match(builder_.find(tables_.frames,
                                    key_of(site.stack.owner, site.stack.coroutine, depth - 1 - round), none),
                      beneath);
    });
    builder_.jump(none);
    builder_.place(beneath);
    pop_ended_calls(row, site.stack, branch_if_match, std::nullopt);
    builder_.branch(builder_.load(row, stack::kDepth), Condition::equal, 0, none);
  }
  builder_.place(found);
}

Result<void> CallWriter::write_return(const CallSite& site, Int result, Int has_result) {
  const Label done = builder_.label();
  const Int time = options_.traces() ? builder_.input(ir::Input::time) : now();
  const Row row = builder_.find(tables_.stacks, key_of(site.stack.owner, site.stack.coroutine), done);
  find_returning_frame(row, site, done);
  builder_.when(has_result, Condition::equal, 0, [&] {
    builder_.when((options_.times || options_.traces() ? builder_.load(row, frame::kCounted) : 0) |
                      builder_.load(row, frame::kPending),
                  [&] { lose(kTailJumps); });
  });
  const Int flags =
      options_.traces()
          ? builder_.variable(builder_.test(has_result, Condition::equal, 0) * ir::record::kNoResult)
          : 0;
  if (predicates_.needs_return()) {
    ir::CallPredicates::AtReturn call{builder_.load(row, frame::kPending),
                                      {},
                                      result,
                                      has_result,
                                      time - builder_.load(row, frame::kStart)};
    for (size_t i = 0; i < ir::CallPredicates::kMostSaved; ++i)
      call.saved.push_back(builder_.load(row, frame::kSaved + static_cast<int64_t>(i)));
    const Int passed = write_outcome(TRY(predicates_.write_return(builder_, inputs_, call)));
    if (!options_.paths) count(site.function, passed, 1);
    builder_.when(options_.traces() ? call.pending : 0, [&] {
      builder_.when(passed, Condition::equal, 0, [&] { builder_.set(flags, flags | ir::record::kRejected); });
    });
    builder_.when(options_.paths ? passed : 0, [&] {
      const Int has_node = builder_.variable(0);
      count_at_node(builder_.load(row, frame::kParent), site.function, 1, 0, has_node);
      builder_.store(row, frame::kCounted, has_node);
    });
  }
  if (options_.traces()) send_end_record(row, site, flags, time, result);
  pop(row, site.stack, time);
  builder_.store(row, stack::kLatest, time);
  // No probe reports the end of a coroutine, so its stack is erased whenever it is empty.
  builder_.when(site.stack.coroutine, [&] {
    builder_.when(builder_.load(row, stack::kDepth), Condition::equal, 0,
                  [&] { builder_.erase(tables_.stacks, key_of(site.stack.owner, site.stack.coroutine)); });
  });
  builder_.place(done);
  return {};
}

void CallWriter::write_end(const StackKey& key, Int time) {
  const Row row = builder_.find(tables_.stacks, key_of(key.owner, key.coroutine), builder_.end());
  builder_.store(row, stack::kEnded, 1);
  pop_ended_calls(
      row, key, [](Row, Label) {}, time);
}

}  // namespace sonde::bpf
