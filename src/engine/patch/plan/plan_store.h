// Keeps plans in the user's cache, since planning a large program takes seconds.
#pragma once

#include "base/files/cache_folder.h"
#include "engine/patch/plan/planner.h"

namespace sonde::patch {

// The place of one object's plan. Its key holds all that the plan depends on, sonde's own build included.
class PlanStore {
 public:
  // Returns nothing if the plan is not to be stored.
  static std::optional<PlanStore> open(const ElfFile& object, const std::optional<ElfFile>& debug,
                                       const PlanRequest& request);

  struct Stored {
    ObjectPlan plan;  // Without its image.
    Fd image;
  };
  std::optional<Stored> load() const;
  void store(const ObjectPlan& plan, std::string_view image) const;

 private:
  PlanStore(CacheFolder folder, std::string key) : folder_(std::move(folder)), key_(std::move(key)) {}

  CacheFolder folder_;
  std::string key_;
};

}  // namespace sonde::patch
