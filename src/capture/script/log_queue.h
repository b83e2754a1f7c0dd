// The logs of a script's engines, in the order of their events.
//
// Each engine has a ring, and each log of a script with two engines has its time. A thread finishes one log
// before it begins the next. So once a log has been read, any that came before it in the same thread can be
// read from the other ring, and there is no need to wait in case more come.
#pragma once

#include "ir/records/record_source.h"
#include "script/sites/site.h"

namespace sonde {

class LogQueue {
 public:
  // The ring must outlive the queue.
  void add(script::Engine engine, ir::RecordSource& ring) { feeds_.push_back({engine, &ring}); }

  struct Log {
    script::Engine engine;
    std::span<const int64_t> words;  // They are valid until the next call.
  };
  // Returns nothing if no log is ready.
  std::optional<Log> next();

  // Says that the handlers have ended, so that nothing is worth waiting for.
  void close() { is_closed_ = true; }

  // Where the logs end that an engine's handlers have begun so far.
  uint64_t end_of(script::Engine engine) const;
  // The length in its ring of those before `end` that next() has yet to return.
  uint64_t left_before(script::Engine engine, uint64_t end) const;

 private:
  struct Feed {
    script::Engine engine;
    ir::RecordSource* ring;
    std::span<const int64_t> head;  // A log that has been read, and not yet returned.
    uint64_t head_start = 0;
  };

  bool read_heads();

  std::vector<Feed> feeds_;
  bool is_closed_ = false;
};

}  // namespace sonde
