// Every global of a run, wherever it is kept.
#pragma once

#include "script/kernel/probes.h"
#include "script/run/store.h"

namespace sonde::script {

class Globals {
 public:
  // `probes` is null if none run in the kernel.
  Globals(const Program& program, Probes* probes);

  enum class Moment {
    at_rest,     // No probe is armed.
    meanwhile,   // Handlers in the kernel may be changing globals.
    timers_own,  // The same, but the timer's moment has been fixed: it has its copies, and what was gathered.
  };
  // A handler begins.
  void begin(Moment moment);
  // Fixes the moment of a timer that has a kernel part or begins a generation. False if it must be skipped.
  Result<bool> fix_moment(const Handler& timer);
  // The kernel's handlers have all ended, and what they gathered is taken in whatever its size.
  Result<void> gather_last();

  // A handler's first use of a gathered global takes in all of them, as they were at one moment.
  Result<Store*> store(uint32_t slot);

 private:
  Result<void> gather();
  Result<void> finish_generation(int64_t generation);
  Result<bool> has_gathered(int64_t generation) const;
  // Yields an array that has no room for it all, if there is one.
  Result<const Global*> take_in(int64_t generation);

  const Program& program_;
  Probes* probes_;
  std::vector<std::unique_ptr<Store>> stores_;
  std::vector<std::unique_ptr<Store>> copies_;  // Null for a global that is not copied.
  Moment moment_ = Moment::at_rest;
  bool is_stale_ = false;
};

// In SystemTap's words.
std::string overflow_of(const Global& array);

}  // namespace sonde::script
