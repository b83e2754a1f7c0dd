// Tells whether some threads, or any task that they go on to make, are still running.
//
// The threads get a perf event that counts nothing, and their threads and children inherit it. The kernel
// hangs up on its descriptor once the last of them has ended.
#pragma once

#include <sys/types.h>

#include <memory>
#include <span>

#include "base/fd.h"

namespace sonde::perf {

class FamilyWatch {
 public:
  static Result<FamilyWatch> open(std::span<const pid_t> threads);

  bool has_survivors() const;

 private:
  std::vector<Fd> events_;
  std::shared_ptr<void> ring_;
};

}  // namespace sonde::perf
