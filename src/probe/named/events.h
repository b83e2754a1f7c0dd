// From a definition to the events that the kernel is to make.
//
// The kernel's probe events know only addresses, registers and offsets, while a definition names functions,
// lines and variables. One function may have several copies, and each keeps its variables in other places. So
// an event gets a site in each copy, and each site has its own fetch arguments.
#pragma once

#include "probe/named/code.h"
#include "probe/named/definition.h"

namespace sonde::named {

struct EventSite {
  std::string place;
  std::vector<std::string> fetches;
  std::string where;  // The site as messages show it: "work+27".
  std::optional<SourceLine> source;
};

struct Event {
  std::string group;
  std::string name;
  std::string path;  // The program's path, or empty for the kernel.
  bool on_return = false;
  std::vector<EventSite> sites;
  // The event is one of several from a definition, so it may be refused without failing.
  bool is_optional = false;
};

struct Plan {
  std::vector<Event> events;
  std::vector<std::string> notes;
};

enum class Inlines { probe, leave };

// Plans one event for each function that the definition names.
Result<Plan> plan_events(const Definition& definition, Code& code, Inlines inlines);

}  // namespace sonde::named
