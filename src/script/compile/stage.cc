// Staging divides each handler between the kernel and sonde.
//
// An event's handler must read registers and memory during the event, which only the kernel can do. But the
// kernel cannot format, sort, recurse or call out. So the kernel runs what it can and logs the values that
// the rest needs (script/lower/log.h), and sonde runs the rest afterwards. Where only sonde can decide a
// test, the kernel runs both branches *speculatively*: it reads and logs, but changes no global.
//
// A global can stay in the kernel only if that gives exact results. It cannot, for example, if sonde's
// deferred part of some handler changes it. It then moves to sonde, which moves the nodes that use it, which
// may move other globals. So the pass repeats until nothing moves. Work only ever moves towards sonde, so it
// ends.
//
// A timer runs in sonde, but must see the globals as they were at one moment, and change them at that moment.
// If it uses any that the kernel holds, it gets a *kernel part*: a second tree, which under a lock copies
// those globals and makes the timer's changes to them. sonde then runs the whole timer on the copies. A
// change that the kernel cannot compute moves the global to sonde. If the timer uses other state too, the
// same moment begins a generation of the gathered globals, and divides the records into those that sonde
// finishes before the timer and after it.
#include <algorithm>

#include "script/compile/passes.h"
#include "script/compile/stager.h"

namespace sonde::script {
namespace {

using Kind = Node::Kind;

// An array that wraps (%) is inexact by some hundreds of rows in the kernel, so sonde holds the smaller ones.
constexpr uint32_t kSmallestKernelRing = 1024;

// Events wait while an array is copied for a timer, which for this many rows takes tens of milliseconds.
constexpr uint32_t kLargestCopiedArray = 1 << 18;

// Returns the place that keeps the kernel from holding this global exactly, if there is one.
std::optional<Location> reason_for_sonde(const Global& global, const GlobalUses& uses) {
  if (uses.deferred_change) return uses.deferred_change;
  if (uses.deferred_read && (uses.kernel_changes || (uses.kernel_reads && uses.timer_changes)))
    return uses.deferred_read;
  if (uses.kernel_changes && global.wraps && global.size < kSmallestKernelRing) return global.at;
  return global.is_copied && global.size > kLargestCopiedArray ? uses.timer_use : std::nullopt;
}

Global::Home home_for(const Global& global, const GlobalUses& uses) {
  if (!uses.kernel_reads && !uses.kernel_changes) return Global::Home::sonde;
  const bool is_gathered =
      !uses.kernel_reads && (!uses.kernel_assigns || (global.is_array() && !uses.kernel_adds));
  return is_gathered ? Global::Home::gathered : Global::Home::kernel;
}

bool may_fail(const Node& node, const Program& program) {
  return (can_fail(node, program) && !node.is_caught) ||
         std::ranges::any_of(node.operands, [&](const Node& operand) { return may_fail(operand, program); });
}

// Marks what the kernel must log for a node that sonde runs. sonde computes constants, concatenations and
// lookups of names itself, since their operands take less room than their results.
void choose_logged(Node& node, const Program& program) {
  const bool needs_kernel = node.is_on_global() || (node.kind != Kind::loop && can_fail(node, program));
  node.is_logged = node.in_kernel && needs_kernel;
  for (Node& operand : node.operands) {
    const Kind kind = operand.kind;
    operand.in_sonde |=
        kind <= Kind::site_fact || (operand.is_used && (kind == Kind::concatenation || kind == Kind::pick));
    if (operand.in_sonde) {
      choose_logged(operand, program);
    } else {
      operand.is_logged = operand.is_used || may_fail(operand, program);
    }
  }
}

bool uses_any(Handler& handler, const std::function<bool(uint32_t slot)>& is_meant) {
  bool found = false;
  handler.for_each([&](const Node& node) { found |= node.is_on_global() && is_meant(node.slot); });
  return found;
}

// Makes the timers' kernel parts. It starts afresh each time, since a global that has moved to sonde is no
// longer copied.
Result<void> stage_timers(Program& program, std::vector<GlobalUses>& uses) {
  program.timer_parts.clear();
  for (Handler& timer : program.handlers) {
    timer.kernel_part = kNone;
    if (!runs_while_armed(timer.site().kind) ||
        !uses_any(timer, [&](uint32_t slot) { return program.globals[slot].is_copied; }))
      continue;
    timer.kernel_part = static_cast<uint32_t>(program.timer_parts.size());
    Handler& part = program.timer_parts.emplace_back(timer);
    part.for_each([](Node& node) {
      node.in_kernel = true;
      node.in_sonde = false;
    });
    std::vector<bool> replayed(part.locals.size());
    while (TRY(stage_handler(program, part, uses, replayed))) {
    }
  }
  return {};
}

// A timer that has only one source of state needs no new generation. It gathers when it first uses such a
// global.
void plan_snapshot(Handler& timer, Program& program, std::span<const GlobalUses> uses) {
  const bool is_of_hooks = uses_any(timer, [&](uint32_t slot) {
    return !program.globals[slot].is_constant && program.globals[slot].has_table_in(Engine::hooks);
  });
  timer.engine = is_of_hooks ? Engine::hooks : Engine::kernel;
  if (timer.kernel_part != kNone) program.timer_parts[timer.kernel_part].engine = timer.engine;
  const bool has_part = timer.kernel_part != kNone;
  const bool gathers =
      uses_any(timer, [&](uint32_t slot) { return program.globals[slot].home == Global::Home::gathered; });
  const bool follows_records = uses_any(timer, [&](uint32_t slot) {
    return uses[slot].deferred_change || (uses[slot].deferred_read && uses[slot].timer_changes);
  });
  timer.divides_records = follows_records && (has_part || gathers);
  timer.begins_generation = timer.divides_records || (has_part && gathers);
}

void note_engines(Program& program) {
  for (Handler& handler : program.handlers) {
    if (!handler.site().runs_in_kernel()) continue;
    handler.engine = handler.site().is_hooked ? Engine::hooks : Engine::kernel;
    program.engines.insert(handler.engine);
    handler.for_each([&](const Node& node) {
      if (node.is_on_global()) program.globals[node.slot].engines.insert(handler.engine);
    });
  }
  for (Handler& handler : program.handlers)
    handler.logs_origin = handler.names_addresses() || program.engines.size() > 1;
}

}  // namespace

bool can_fail(const Node& node, const Program& program) {
  switch (node.kind) {
    case Kind::read:
    case Kind::read_text:
    case Kind::loop: return true;
    case Kind::arithmetic:
      return (node.as<ir::Op>() == ir::Op::divide || node.as<ir::Op>() == ir::Op::remainder) &&
             (node.operands[1].kind != Kind::number || node.operands[1].number == 0);
    case Kind::extract: return node.as<Extractor>() > Extractor::sum;
    case Kind::set_global:
    case Kind::add:
    case Kind::sample: return program.globals[node.slot].is_array();
    default: return false;
  }
}

Result<void> stage(Program& program) {
  note_engines(program);
  std::vector<GlobalUses> at_start(program.globals.size());
  for (Handler& handler : program.handlers) {
    if (handler.site().runs_in_kernel()) continue;
    const Site::Kind kind = handler.site().kind;
    handler.for_each([&](Node& node) {
      node.in_kernel = false;
      node.in_sonde = true;
      if (!node.is_on_global() || !runs_while_armed(kind)) return;
      at_start[node.slot].timer_use = at_start[node.slot].timer_use.value_or(node.at);
      at_start[node.slot].timer_changes |= node.changes_global();
    });
  }
  std::vector<std::vector<bool>> replayed;
  for (const Handler& handler : program.handlers) replayed.emplace_back(handler.locals.size());
  std::vector<GlobalUses> uses;
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    uses = at_start;
    for (size_t i = 0; i < program.handlers.size(); ++i) {
      if (program.handlers[i].site().runs_in_kernel())
        has_changed |= TRY(stage_handler(program, program.handlers[i], uses, replayed[i]));
    }
    for (size_t slot = 0; slot < uses.size(); ++slot) {
      Global& global = program.globals[slot];
      const GlobalUses& its = uses[slot];
      global.home = home_for(global, its);
      global.kernel_assigns = its.kernel_assigns;
      global.kernel_changes = its.kernel_changes;
      global.is_constant = !its.kernel_changes && !its.timer_changes && !its.deferred_change;
      global.is_copied =
          global.home == Global::Home::kernel && its.timer_use && (its.kernel_changes || its.timer_changes);
    }
    if (!has_changed) TRY(stage_timers(program, uses));
    for (size_t slot = 0; slot < uses.size(); ++slot) {
      Global& global = program.globals[slot];
      const std::optional<Location> reason = reason_for_sonde(global, uses[slot]);
      if (!reason || global.why_in_sonde.source != nullptr) continue;
      global.why_in_sonde = *reason;
      has_changed = true;
    }
  }
  for (Handler& handler : program.handlers) {
    if (handler.site().runs_in_kernel() && handler.body.in_sonde) choose_logged(handler.body, program);
    if (runs_while_armed(handler.site().kind)) plan_snapshot(handler, program, uses);
  }
  return {};
}

}  // namespace sonde::script
