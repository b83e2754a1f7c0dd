// Moves each CPU's pages from an instance to a sink as they fill, on a thread for each and without copying
// them through sonde.
#pragma once

#include <atomic>
#include <deque>
#include <thread>

#include "engine/ftrace/instance.h"
#include "model/events/page_recording.h"

namespace sonde::ftrace {

class PagePump {
 public:
  static Result<std::unique_ptr<PagePump>> start(const Instance& instance, std::span<const int> cpus,
                                                 PageSink& sink);
  PagePump(const PagePump&) = delete;
  PagePump& operator=(const PagePump&) = delete;
  ~PagePump() { [[maybe_unused]] const Result<void> ended = finish(); }

  bool has_failed() const { return has_failed_; }
  // Call this after the instance has stopped. It takes the pages that are left, and closes the buffers.
  Result<void> finish();

 private:
  struct Lane {
    int cpu;
    Fd pages, from_pipe, to_pipe;
    std::thread thread;
    Result<void> status;
  };

  PagePump(PageSink& sink, uint32_t page_size) : sink_(sink), page_size_(page_size) {}
  Result<void> run(const Lane& lane) const;
  Result<bool> move_full_pages(const Lane& lane) const;
  Result<bool> move_last_page(const Lane& lane) const;

  PageSink& sink_;
  uint32_t page_size_;
  Fd end_;
  std::atomic<bool> has_failed_ = false;
  std::deque<Lane> lanes_;
};

}  // namespace sonde::ftrace
