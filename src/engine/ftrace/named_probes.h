// The kernel's kprobe and uprobe events, which outlive sonde and which every tracing tool shares.
#pragma once

#include "kernel/tracefs.h"
#include "probe/named/events.h"

namespace sonde {

// One site of an event, as the kernel lists it.
struct NamedProbe {
  Tracepoint event;
  bool in_program = false;
  bool on_return = false;
  std::string place;
  std::vector<std::string> fetches;
};

Result<std::vector<NamedProbe>> named_probes(const Tracefs& tracefs);

// What is written to the kernel to add one site.
std::string definition_line(const named::Event& event, const named::EventSite& site);

// Fails, saying why, unless events of this kind can be added. Changes nothing.
Result<void> check_can_add(const Tracefs& tracefs, bool in_program);

// Takes the sites that the kernel refuses out of `event`, and yields why for each. Fails if it refuses all.
Result<std::vector<std::string>> add_event(const Tracefs& tracefs, named::Event& event);

// Deletes the probe's event with all of its sites.
Result<void> delete_event(const Tracefs& tracefs, const NamedProbe& probe);

// How often the kernel has so far had to skip the kprobe events of these names.
uint64_t missed_hits(const Tracefs& tracefs, std::span<const Tracepoint> events);

}  // namespace sonde
