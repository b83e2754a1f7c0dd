// The plans of one run. A wrapper script or a build runs the same programs again and again.
#pragma once

#include <deque>
#include <map>

#include "engine/patch/plan/planner.h"

namespace sonde::patch {

struct CachedPlan {
  ObjectPlan plan;  // Without its image.
  Fd object;
  Fd image;
  uint32_t image_size = 0;
  agent::PlanHeader header{};
  std::shared_ptr<const ObjectCode> code;  // The unpatched code, if there is any.
  uint32_t first_function = 0;             // Among the functions of all plans.
  // What each function is counted as: itself, or the same import in an earlier plan.
  std::vector<uint32_t> counted_as;
};

// Takes the plan from the user's cache, or makes it and keeps it there. It may run on any thread.
Result<CachedPlan> make_plan(Fd object, const PlanRequest& request);

class PlanCache {
 public:
  // Gives the plan's functions their numbers among all plans.
  const CachedPlan& add(CachedPlan plan);

  // In the order of their functions' numbers.
  const std::deque<CachedPlan>& plans() const { return plans_; }
  uint32_t function_count() const { return function_count_; }

 private:
  std::deque<CachedPlan> plans_;
  std::map<std::pair<std::string, std::string>, uint32_t> imports_;
  uint32_t function_count_ = 0;
};

}  // namespace sonde::patch
