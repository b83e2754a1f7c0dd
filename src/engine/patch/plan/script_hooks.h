// A script as the planner takes it: handlers that are compiled already, and the places at which they run.
#pragma once

#include <map>

#include "agent/shared/arena.h"
#include "ir/native/compiler.h"
#include "symbols/elf/elf_file.h"

namespace sonde::patch {

struct ScriptHandler {
  ir::NativeCode code;
  std::optional<ir::NativeCode> shortcut;
  bool is_one_step = false;  // As for ir::Transaction::run().
  bool uses_result = false;
  bool keeps_values = false;  // As in agent::ScriptStep.
};

struct ScriptPlace {
  // An index into ScriptHooks::handlers, and what that handler gets as ir::Input::site.
  struct Step {
    uint32_t handler;
    uint32_t site;
  };

  uint64_t address = 0;
  bool is_entry = false;          // Otherwise it is a statement, a marker or the start of an inlined copy.
  bool is_linkage_entry = false;  // It is an entry of the PLT, which leads to `function`.
  std::string function;
  uint64_t semaphore = 0;
  std::vector<Step> entering;  // Each list is in the order in which its handlers run.
  std::vector<Step> leaving;
};

struct ScriptHooks {
  std::span<const ScriptPlace> places_in(FileId file) const {
    const auto found = places.find({file.device, file.inode});
    return found != places.end() ? found->second : std::span<const ScriptPlace>{};
  }

  agent::ScriptSettings settings{};
  bool takes_stacks = false;
  std::vector<ScriptHandler> handlers;
  std::map<std::pair<uint64_t, uint64_t>, std::vector<ScriptPlace>> places;  // By device and inode.
};

// A place that cannot be hooked, or whose function cannot be followed to its return.
struct RefusedPlace {
  size_t index;  // Among the places of its object.
  bool is_only_return;
  std::string reason;
};

}  // namespace sonde::patch
