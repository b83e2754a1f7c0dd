#include "base/task_queue.h"

#include <sys/eventfd.h>

#include <future>

namespace sonde {

Result<std::shared_ptr<TaskQueue>> TaskQueue::create() {
  auto made = std::make_shared<TaskQueue>();
  made->signal_ = Fd{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  if (!made->signal_) return os_error(errno, "cannot create a queue of tasks");
  return made;
}

void TaskQueue::run_tasks() {
  eventfd_t ignored = 0;
  ::eventfd_read(signal_.get(), &ignored);
  std::unique_lock locked{mutex_};
  const std::deque<std::function<void()>> tasks = std::exchange(tasks_, {});
  locked.unlock();
  for (const std::function<void()>& task : tasks) task();
}

void TaskQueue::run_on_loop(const std::function<void()>& task) {
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> outcome = done->get_future();
  {
    const std::scoped_lock locked{mutex_};
    tasks_.emplace_back([&task, done] {
      task();
      done->set_value();
    });
  }
  ::eventfd_write(signal_.get(), 1);
  outcome.wait();
}

}  // namespace sonde
