// Adds up the calls of a graph by function and by path.
#pragma once

#include "model/graph/graph.h"
#include "model/profile/profile.h"

namespace sonde {

class GraphProfile final : public GraphSink {
 public:
  explicit GraphProfile(bool per_thread) { profile_.run.per_thread = per_thread; }

  void enter(const CallStep& call) override;
  void leave(const CallStep& call) override;

  // Every call must have ended first.
  Profile take();

 private:
  struct Open {
    NodeId node;
    int64_t start_ns;
    int64_t beneath_ns = 0;
  };
  struct Thread {
    size_t index;  // The index in Profile::threads.
    std::vector<Open> calls;
    absl::flat_hash_map<FunctionId, uint32_t> active;  // How many calls of each function are open.
  };

  Profile profile_;
  absl::flat_hash_map<std::string, FunctionId> functions_;  // By name and object.
  absl::flat_hash_map<int64_t, Thread> threads_;
  std::string key_;
  // The sum of all self times is capped at over a century, so that a damaged trace cannot overflow it.
  int64_t time_left_ns_ = int64_t{1} << 62;
};

}  // namespace sonde
