// Which of a handler's variables hold a value that may yet be read.
#pragma once

#include <set>

#include "ir/program.h"

namespace sonde::ir {

class Liveness {
 public:
  explicit Liveness(const Program& program);

  // The variables that are live at the first instruction of a basic block, or at the program's end.
  const std::set<uint32_t>& live_at(uint32_t block_start) const { return live_[block_start]; }

 private:
  std::vector<std::set<uint32_t>> live_;
};

}  // namespace sonde::ir
