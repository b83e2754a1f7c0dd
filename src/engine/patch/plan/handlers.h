// The handlers of one object's functions, for the agent's interpreter.
#pragma once

#include <map>

#include "engine/patch/plan/plan_image.h"
#include "ir/filter/filter.h"

namespace sonde::patch {

class Handlers {
 public:
  // Returns the handler's number. Predicates that compile to the same code share one.
  Result<size_t> add(const ir::CallPredicates& predicates, bool counts_apart, bool counts_stacks);

  // Writes the handlers to the plan, and returns each one's offset.
  std::vector<uint32_t> put(PlanImage& image) const;

 private:
  struct Entry {
    ir::Program filter;
    std::optional<ir::Program> recorder;
    bool needs_return;
    bool counts_apart;
    uint32_t schema = 0;
    bool only_beneath = false;
  };

  std::vector<Entry> handlers_;
  std::map<std::string, size_t> numbers_;
};

}  // namespace sonde::patch
