// What a plan tells the agent about its object as a whole: where its segments and its compiled code lie.
#pragma once

#include <span>

#include "agent/shared/plan.h"
#include "engine/patch/plan/go_code.h"
#include "engine/patch/plan/plan_image.h"

namespace sonde::patch {

// Sets those members of the header, and adds their tables to the image.
void put_object_facts(PlanImage& image, agent::PlanHeader& header, const ObjectCode& code, const GoCode& go,
                      std::span<const agent::Patch> patches);

}  // namespace sonde::patch
