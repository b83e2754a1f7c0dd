// Lets other threads hand work to the one that runs an event loop.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "base/fd.h"

namespace sonde {

// The threads share it, since they may outlive the loop. Their tasks are then never run.
class TaskQueue {
 public:
  static Result<std::shared_ptr<TaskQueue>> create();

  // Readable while there are tasks.
  const Fd& descriptor() const { return signal_; }
  void run_tasks();

  // For the other threads. Waits until the task has been run.
  void run_on_loop(const std::function<void()>& task);

 private:
  Fd signal_;
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
};

}  // namespace sonde
