// The one spelling of probes that every command takes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace sonde {

enum class ProbeKind {
  bare,        // A name alone: a counter, system call, tracepoint or function, whichever has it.
  pmu,         // cpu/event=0x3c/
  tracepoint,  // sched:sched_switch
  syscall,
  kernel,
  user,
  usdt,
};

struct Probe {
  ProbeKind kind = ProbeKind::bare;
  std::string text;       // The probe as it was typed.
  std::string object;     // For user and usdt, a path or short name. Empty for the target's own objects.
  std::string scope;      // A tracepoint's subsystem, a marker's provider or a PMU.
  std::string name;       // A pattern, or the terms between a PMU's slashes.
  std::string modifiers;  // perf's letters after a counter, such as "u".
  bool on_return = false;
  int group = -1;  // The index of the {group} that the probe is in, or -1.
};

// Parses a comma-separated list. An error shows the text with a caret under the fault.
Result<std::vector<Probe>> parse_probes(std::string_view list);

// Splits at each `separator` outside brackets. "::" is never a separator.
Result<std::vector<std::string_view>> split_outside_brackets(std::string_view text, char separator);

}  // namespace sonde
