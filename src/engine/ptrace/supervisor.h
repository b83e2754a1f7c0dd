// The process that holds the targets with ptrace.
#pragma once

#include "engine/ptrace/handlers.h"
#include "target/scope.h"

namespace sonde::ptrace {

// This signal tells the supervisor to stop recording. The kernel also sends it when sonde dies.
constexpr int kStopSignal = SIGALRM;

struct Duty {
  Scope scope;
  pid_t command;
  pid_t sonde;
  bool is_filtered;  // The command will stop only at the calls that are traced, and can never be let go.
  int printer;       // A socket on which sonde answers each byte once it has printed every record; or -1.
};

// With a code of zero, every target is attached.
struct Refusal {
  pid_t id;
  int code;
};

// Call this in a new child of sonde. Writes a Refusal to `report`, and closes that after its last record.
[[noreturn]] void supervise(const Duty& duty, Handlers& handlers, ir::Ring& ring, Fd report);

}  // namespace sonde::ptrace
