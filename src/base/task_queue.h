// Lets other threads hand work to the one that runs an event loop.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "base/fd.h"

namespace sonde {

// The threads share ownership of the queue, since they may outlive the loop. Their tasks are then never run.
class TaskQueue {
 public:
  static Result<std::shared_ptr<TaskQueue>> create();

  // The descriptor is readable while there are tasks.
  const Fd& descriptor() const { return signal_; }
  void run_tasks();

  // Another thread calls this, and waits until the loop has run the task.
  void run_on_loop(const std::function<void()>& task);

 private:
  Fd signal_;
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
};

}  // namespace sonde
