// Lowers the kernel's part of a handler from its tree to the handler language (ir/).
#pragma once

#include "script/lower/shared_state.h"

namespace sonde::script {

// The code that depends on how a handler is attached, which the engine supplies.
struct EventHooks {
  ir::Int site;  // The index of the site that was hit, among the handler's sites.
  std::function<ir::Int()> ids;
  std::function<ir::Int()> origin;  // As in log.h.
  std::function<ir::Int()> load_bias;
  // Adds the chunks for these Capture bits to the event buffer, and sends it.
  std::function<void(ir::Int captures)> send;
  // The rest are only for hooks. The last three take the number of a kept value (kept_values.h).
  std::function<ir::Int()> program;
  std::function<void(uint32_t, ir::Int value)> keep;
  std::function<ir::Int(uint32_t)> has_kept;
  std::function<ir::Int(uint32_t)> kept;
};

// Appends the handler at this index of Program::handlers to `builder`.
void lower(ir::Builder& builder, const Program& program, const SharedState& state, uint32_t handler,
           const EventHooks& hooks);

// Returns the kernel part of the timer at this index of Program::handlers. sonde calls it before the timer.
ir::Program lower_timer_part(const Program& program, const SharedState& state, uint32_t timer);

}  // namespace sonde::script
