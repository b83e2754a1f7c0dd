// What a run has changed in tracefs, kept in a file so that it is undone however the run ends: by the run, by
// a watcher process once the run is dead, or by the next run.
#pragma once

#include <memory>

#include "kernel/tracefs.h"

namespace sonde::ftrace {

// Replaces what a file of tracefs holds.
Result<void> write_setting(const Tracefs& tracefs, std::string_view file, std::string_view value);

// Undoes what runs left that died together with their watchers. Does nothing without the right to.
void sweep_journals();

class Journal {
 public:
  // This forks, so call it before there are threads.
  static Result<std::unique_ptr<Journal>> open(const Tracefs& tracefs);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal() { [[maybe_unused]] const Result<void> undone = undo(); }

  // The folder in tracefs that is this run's to make. It is removed before any setting is put back.
  std::string instance() const { return "instances/" + name_; }

  // Claims something that the kernel has only once. Fails if another run's claim stands in the way.
  enum class Claim { shared, sole };
  Result<void> claim(std::string_view what, Claim how);

  // Records the value to restore. Call this before changing the file.
  Result<void> remember(std::string_view file, std::string_view old_value);
  // Takes back the latest remember().
  void forget();

  Result<void> undo();

 private:
  Journal(const Tracefs& tracefs, Fd folder, std::string name)
      : tracefs_(tracefs), folder_(std::move(folder)), name_(std::move(name)) {}
  Result<void> start_watcher() const;

  const Tracefs& tracefs_;
  Fd folder_;
  std::string name_;
  Fd file_;  // Locked for as long as the run lives.
  off_t size_before_latest_ = 0;
};

}  // namespace sonde::ftrace
