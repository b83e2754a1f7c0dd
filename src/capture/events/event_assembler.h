// Turns records into events: pairs each call's start with its end, and decodes them. Records are not trusted.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <memory>
#include <set>

#include "model/events/record_schema.h"
#include "model/losses.h"
#include "syscall/decoder.h"

namespace sonde {

struct EventOptions {
  enum class Status { any, succeeded, failed };

  decode::PrintOptions print;
  bool values = true;  // Otherwise events are only counted.
  bool keeps_types = false;
  // `status` and `paths` choose among system calls.
  Status status = Status::any;
  std::set<std::string> paths;
  uint64_t signals = ~uint64_t{0};  // Bit 0 is for signal 1, and so on.
  bool thread_ends = true;
  // This is twice as many hooked calls as one thread may have in progress. Without a limit, a target could
  // fill sonde's memory.
  size_t most_open_calls = 1 << 20;
};

class EventStacks;

class EventAssembler {
 public:
  struct Schemas {
    const std::deque<RecordSchema>* of_calls = nullptr;  // More may be added during the run.
    std::map<uint32_t, RecordSchema> of_syscalls;        // By number, where --show adds to one.
  };

  EventAssembler(const EventOptions& options, Schemas schemas, EventSink& sink, EventStacks* stacks = nullptr)
      : options_(options), schemas_(std::move(schemas)), sink_(sink), stacks_(stacks) {}

  void take(std::span<const int64_t> record);
  // Ends the calls that are in progress.
  void finish(int64_t time_ns, Event::Outcome outcome);

  const Losses& losses() const { return losses_; }

 private:
  using Record = std::span<const int64_t>;

  // Each engine numbers the levels of a thread's calls by itself, so a call's level holds only within its
  // lane.
  enum class Lane { syscall, kernel, hooks };

  struct Open {
    Event event;
    Lane lane = Lane::syscall;
    uint32_t level = 0;
    bool is_tentative = false;  // A filter awaits its end.
    const RecordSchema* schema = nullptr;
    const decode::Prototype* prototype = nullptr;
    std::vector<int64_t> start;  // A system call's record.
    decode::Progress progress;
    std::vector<std::string> paths;
  };

  // One thread's or coroutine's calls in progress, outermost first.
  struct Track {
    std::vector<std::unique_ptr<Open>> calls;
    size_t shown = 0;
  };

  bool is_sound(Record record) const;
  Track& track_of(Record record, int64_t context = 0);
  Open& open(Track& track, Record record, Snapshot chunks, Event::Kind kind);
  void show_beginning(Track& track, Open& call);
  void close(Track& track, size_t index, int64_t time_ns, Event::Outcome outcome, bool is_wanted);
  std::optional<size_t> unwind(Track& track, Lane lane, uint32_t level, int64_t time_ns);
  void abandon(Track& track, size_t index, int64_t time_ns, Event::Outcome outcome = Event::Outcome::unseen);

  void start_syscall(Record record);
  void end_syscall(Record record);
  void print_syscall(Open& call, Record end);
  bool has_wanted_path(const Open& call) const;
  void start_call(Record record);
  void end_call(Record record);
  void take_signal(Record record);
  void show_signal(Record record, int64_t number, std::string_view info);
  void end_thread(Record record);

  const EventOptions& options_;
  Schemas schemas_;
  EventSink& sink_;
  EventStacks* stacks_;
  absl::flat_hash_map<int64_t, Track> tracks_;
  Track* latest_ = nullptr;
  int64_t latest_key_ = 0;
  std::vector<std::unique_ptr<Open>> spare_;
  size_t open_calls_ = 0;
  std::map<std::pair<int32_t, int64_t>, std::string> undelivered_;  // siginfo, by process and signal.
  Losses losses_;
};

}  // namespace sonde
