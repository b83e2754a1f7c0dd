// A graph's calls as rows.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "model/graph/graph.h"
#include "model/rows/row.h"

namespace sonde {

class GraphRows final : public GraphSink {
 public:
  explicit GraphRows(RowSink& sink) : sink_(sink) {}

  void enter(const CallStep& call) override;
  void leave(const CallStep& call) override;

 private:
  struct Thread {
    std::vector<std::pair<int64_t, std::string>> calls;  // The start and the arguments of each open call.
    int64_t latest_ns = 0;
  };

  void add(const CallStep& call, Row row);

  RowSink& sink_;
  absl::flat_hash_map<int64_t, Thread> threads_;
  Cells cells_;
};

}  // namespace sonde
