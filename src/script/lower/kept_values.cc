#include "script/lower/kept_values.h"

#include <algorithm>

namespace sonde::script {
namespace {

std::vector<uint32_t> slots_saved_by(const Handler& handler, const Program& program) {
  std::vector<uint32_t> slots;
  for (const Node* node : handler.nodes) {
    if (node->kind == Node::Kind::set_global && program.globals[node->slot].is_per_call)
      slots.push_back(node->slot);
  }
  return slots;
}

std::vector<const CodeUnit*> functions_of(const Handler& handler) {
  std::vector<const CodeUnit*> functions;
  for (const Site& site : *handler.sites) {
    for (const ProbePoint& point : site.points.points) {
      if (point.enters) functions.push_back(point.unit);
    }
  }
  return functions;
}

}  // namespace

KeptValues choose_kept_values(const Program& program, uint32_t room) {
  const auto is_plain_number = [&](uint32_t slot) {
    return program.globals[slot].type == ValueType::number &&
           program.globals[slot].home == Global::Home::kernel;
  };
  KeptValues kept;
  std::map<const CodeUnit*, uint32_t> used;
  for (const Handler& handler : program.handlers) {
    const std::vector<uint32_t> slots = slots_saved_by(handler, program);
    if (!handler.site().is_hooked || slots.empty() || !std::ranges::all_of(slots, is_plain_number)) continue;
    const std::vector<const CodeUnit*> functions = functions_of(handler);
    uint32_t next = 0;
    for (const CodeUnit* function : functions) next = std::max(next, used[function]);
    if (next + slots.size() > room) continue;
    for (const uint32_t slot : slots) kept[slot] = next++;
    for (const CodeUnit* function : functions) used[function] = next;
  }
  return kept;
}

}  // namespace sonde::script
