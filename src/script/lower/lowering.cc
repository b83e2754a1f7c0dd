// The frame around a lowered handler: its lock, its log and its failures.
#include "script/lower/lowering.h"

#include "script/lower/lowerer.h"

namespace sonde::script {

void Lowerer::write() {
  const bool has_log = handler_.body.in_sonde;
  if (state_.has_generations) generation_ = builder_.variable(control(kGeneration));
  bool locks_later = false;
  for_each_node(handler_.body, [&](const Node& node) { locks_later |= node.takes_lock; });
  if (!locks_later) take_lock();
  if (has_log) begin_log();
  const Label done = builder_.label();
  const size_t start = builder_.size();
  lower_node(handler_.body, false);
  builder_.prefault_reads_since(start);
  builder_.jump(done);
  builder_.place(failed_);
  if (has_log) log_failure(failed_logged_node_, failed_node_, failed_address_);
  record_failure();
  builder_.place(stopped_);
  builder_.store(builder_.row(state_.control_table), kRunning, 0);
  builder_.place(done);
  // The log is sent under the lock, so that sonde finishes handlers in the order in which they held it.
  if (has_log) builder_.when(work_ & kHasWork, [&] { hooks_.send(work_); });
  release_lock();
  if (has_log) builder_.discard_event();
}

void Lowerer::write_timer_part(const Handler& timer) {
  std::set<uint32_t> copied;
  bool has_effect = false;
  for (const Node* node : timer.nodes) {
    const bool is_on_copy = node->is_on_global() && program_.globals[node->slot].is_copied;
    if (is_on_copy) copied.insert(node->slot);
    has_effect |= (is_on_copy && node->changes_global()) || node->kind == Kind::exit;
  }
  for (const uint32_t slot : copied) {
    if (program_.globals[slot].is_array()) builder_.erase_rows(state_.globals[slot].copy);
  }
  take_lock();
  builder_.increase(builder_.row(state_.control_table), kTimerPartRuns, 1);
  if (timer.begins_generation)
    builder_.store(builder_.row(state_.control_table), kGeneration, control(kGeneration) ^ 1);
  for (const uint32_t slot : copied) copy_for_timer(slot);
  if (has_effect) lower_node(handler_.body, false);
  builder_.place(failed_);
  builder_.place(stopped_);
  release_lock();
}

void Lowerer::take_lock() {
  const Locking& locking = handler_.locking;
  if (locking.lock == kNone) return;
  const Label taken = builder_.label();
  const Label past = builder_.label();
  if (locking.is_exclusive_in_thread_zero) {
    builder_.when(hooks_.ids(), Condition::equal, 0, [&] {
      state_.locks.write_take(builder_, locking.lock, true, held_, refused_);
      builder_.jump(taken);
    });
  }
  if (locking.mode == Locking::Mode::none) {
    builder_.jump(past);
  } else {
    state_.locks.write_take(builder_, locking.lock, locking.mode == Locking::Mode::exclusive, held_,
                            refused_);
  }
  builder_.place(taken);
  // During the wait, the holder may have ended the script, and a timer may have begun a generation.
  builder_.branch(control(kRunning), Condition::equal, 0, releasing_);
  if (state_.has_generations && !is_timer_part()) builder_.set(generation_, control(kGeneration));
  builder_.place(past);
}

void Lowerer::release_lock() {
  if (handler_.locking.lock == kNone) return;
  builder_.jump(releasing_);
  builder_.place(refused_);
  builder_.increase(builder_.row(state_.control_table), kSkipped, 1);
  builder_.place(releasing_);
  state_.locks.write_release(builder_, handler_.locking.lock, held_);
}

void Lowerer::copy_for_timer(uint32_t slot) {
  const Global& global = program_.globals[slot];
  const Storage& storage = state_.globals[slot];
  if (global.is_array()) return builder_.copy_rows(storage.table, storage.copy);
  builder_.loop(global.words(), [&](Int round) {
    const Int word = round + storage.first_word;
    builder_.store(builder_.row(storage.copy), word, builder_.load(builder_.row(storage.table), word));
  });
}

void Lowerer::clear(uint32_t slot) {
  const Global& global = program_.globals[slot];
  const Storage& storage = state_.globals[slot];
  if (global.is_array()) return builder_.erase_rows(storage.table);
  builder_.loop(global.words(), [&](Int round) {
    builder_.store(builder_.row(storage.table), round + storage.first_word, 0);
  });
}

void Lowerer::begin_log() {
  constexpr size_t kRoomWithLoops = 60 << 10;
  size_t room = 64;
  for (const Node* node : handler_.nodes) {
    room += node->is_logged ? 32 + node->longest : 0;
    if (node->kind == Kind::loop && node->in_kernel && node->in_sonde) builder_.limit_event(kRoomWithLoops);
  }
  builder_.limit_event(room);
  builder_.put(hooks_.site << log::kSiteShift | int64_t{index_} << log::kHandlerShift |
               generation_ << log::kGenerationShift);
  if (!handler_.logs_origin) return;
  builder_.put(hooks_.origin());
  builder_.put(builder_.input(ir::Input::time));
}

void Lowerer::log_value(const Node& node, const Part& value) {
  constexpr uint16_t kLongestWhole = 64;
  if (!node.is_used) return log_entry(node, log::kDone);
  if (!node.is_text()) {
    log_entry(node, log::kNumber);
    return builder_.put(number_of(value));
  }
  const Text text = text_of(value);
  if (text.capacity <= kLongestWhole) {
    log_entry(node, log::kWords + text.capacity / 8);
    builder_.put(text);
  } else {
    log_entry(node, log::kText);
    builder_.put_short(text);
  }
}

void Lowerer::log_failure(Int logged_node, Int node, Int address) {
  for (const Int word : {logged_node << log::kIdShift | log::kFailure, node, address}) builder_.put(word);
  ask_for_sonde();
}

void Lowerer::record_failure() {
  const ir::Row row = builder_.row(state_.control_table);
  builder_.when(builder_.fetch_add(row, kFailures, 1), Condition::equal, 0, [&] {
    builder_.store(row, kFailedHandler, index_);
    builder_.store(row, kFailedNode, failed_node_);
    builder_.store(row, kFailedAddress, failed_address_);
  });
}

void Lowerer::fail(const Node& node, Int address) {
  if (node.escape != kNone) {
    if (!node.is_caught && !is_timer_part()) log_failure(logged_node_, node.id, address);
    return builder_.jump(ends_.at(node.escape));
  }
  builder_.set(failed_logged_node_, logged_node_);
  builder_.set(failed_node_, node.id);
  builder_.set(failed_address_, address);
  builder_.jump(failed_);
}

ir::Part Lowerer::declare(bool is_text, uint32_t longest) {
  return is_text ? Part{builder_.declare_text(longest)} : Part{builder_.declare()};
}

void Lowerer::assign(const Part& to, const Part& from) {
  if (std::holds_alternative<Text>(to)) {
    builder_.set(text_of(to), text_of(from));
  } else {
    builder_.set(number_of(to), number_of(from));
  }
}

ir::Part Lowerer::copy_of(const Node& node, const Part& value) {
  Part copy = declare(node.is_text(), node.longest);
  assign(copy, value);
  return copy;
}

ir::Part Lowerer::local(uint32_t slot) {
  const auto [known, is_new] = locals_.try_emplace(slot);
  if (is_new)
    known->second = declare(handler_.locals[slot].type == ValueType::text, handler_.locals[slot].longest);
  return known->second;
}

void lower(ir::Builder& builder, const Program& program, const SharedState& state, uint32_t handler,
           const EventHooks& hooks) {
  Lowerer{builder, program, state, handler, program.handlers[handler], hooks}.write();
}

ir::Program lower_timer_part(const Program& program, const SharedState& state, uint32_t timer) {
  const Handler& whole = program.handlers[timer];
  ir::Builder builder;
  Lowerer{builder, program, state, timer, program.timer_parts[whole.kernel_part], {}}.write_timer_part(whole);
  return builder.finish();
}

}  // namespace sonde::script
