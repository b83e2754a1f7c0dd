// The filters of an ftrace recording.
//
// The kernel is given each comparison that it can evaluate exactly. Events whose filters have others are
// judged here, on their way from its buffers to the file, and each page is written anew with the ones that
// pass.
#pragma once

#include <mutex>

#include "engine/ftrace/instance.h"
#include "ir/filter/recorded_filter.h"
#include "kernel/events/record_decoder.h"
#include "model/events/page_recording.h"

namespace sonde {

class EventSieve final : public PageSink {
 public:
  explicit EventSieve(PageSink& next) : next_(next) {}

  // Leaves in `settings` the events that their filters fit, each with the kernel's share of its filter.
  Result<void> take_filters(ftrace::Settings& settings, const Tracefs& tracefs,
                            std::vector<std::string>& notes);
  uint64_t removed() const { return removed_; }

  Result<void> begin(const KernelDescription& kernel) override;
  Result<void> add_pages(int cpu, int pipe, size_t bytes) override;
  Result<void> set_names(std::string saved_cmdlines) override {
    return next_.set_names(std::move(saved_cmdlines));
  }
  Result<void> finish(const std::vector<std::string>& statistics) override {
    return next_.finish(statistics);
  }

 private:
  Result<void> add_filter(ir::Filter filter, const Tracepoint& event, const Tracefs& tracefs);
  bool keeps(RawRecord record, int cpu);

  PageSink& next_;
  std::mutex mutex_;
  EventTypes types_;
  RecordDecoder decoder_{types_, {[] { return nullptr; }, [](std::string_view) { return nullptr; }}, {}};
  std::map<uint32_t, ir::RecordedFilter> filters_;  // By the event's id.
  std::map<int, bool> removed_latest_;              // Whether each CPU's latest event was removed.
  uint32_t page_size_ = 0;
  Fd from_pipe_;
  Fd to_pipe_;
  uint64_t removed_ = 0;
};

}  // namespace sonde
