// The routines of the port's hooks.S, and the handlers that they call.
#pragma once

#include "agent/system/system.h"
#include "ir/core/record.h"
#include "port/agent_offsets.h"

namespace sonde::agent {
extern "C" {

void sonde_enter();
void sonde_enter_injected();
void sonde_enter_without_clock();
void sonde_leave();
void sonde_leave_injected();
void sonde_leave_without_clock();
void sonde_note();
void sonde_first_count();
void sonde_script();
void sonde_service();
void sonde_go_count();
void sonde_go_service();
void sonde_return();
void sonde_calibration_hooked();
void sonde_calibration_injected();
void sonde_finish_transfer();
long sonde_system_call(long number, const long* arguments, long mark);
void sonde_after_system_call();

void sonde_on_enter(Registers& registers);
void sonde_on_leave(Registers& registers);
void sonde_on_note(Registers& registers);
void sonde_on_first_count(Registers& registers);
void sonde_on_script(Registers& registers);
void sonde_on_service(Registers& registers);
void sonde_on_go_count(Registers& registers);
void sonde_on_go_service(Registers& registers);
void sonde_on_order();
uintptr_t sonde_on_program_start();
}

inline uintptr_t address_of(void (*routine)()) { return reinterpret_cast<uintptr_t>(routine); }

}  // namespace sonde::agent
