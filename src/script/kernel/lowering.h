// The kernel's part of a handler, in the handler language.
#pragma once

#include "script/kernel/tables.h"

namespace sonde::script {

// What depends on how the handler is attached.
struct Attachment {
  ir::Int site;  // Among the handler's.
  std::function<ir::Int()> ids;
  std::function<ir::Int()> load_bias;
  // Adds the chunks for these Capture bits, and sends the draft.
  std::function<void(ir::Int captures)> send;
};

void lower(ir::Builder& builder, const Program& program, const Tables& tables, uint32_t handler,
           const Attachment& attachment);

// The program that sonde runs before the timer, which is among the program's handlers.
ir::Program lower_timer_part(const Program& program, const Tables& tables, uint32_t timer);

}  // namespace sonde::script
