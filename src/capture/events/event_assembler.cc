#include "capture/events/event_assembler.h"

#include <sys/wait.h>

#include "capture/events/event_stacks.h"
#include "capture/events/field_values.h"
#include "ir/core/record.h"
#include "syscall/codes.h"

namespace sonde {
namespace {

using namespace ir::record;
using Outcome = Event::Outcome;

constexpr size_t kMostUndelivered = 1 << 16;
constexpr size_t kValues = 6;
constexpr size_t kAfterDetail = kDetail + 1;

int32_t process_in(std::span<const int64_t> record) { return static_cast<int32_t>(record[kIds] >> 32); }
uint64_t schema_in(std::span<const int64_t> record) { return static_cast<uint64_t>(record[kDetail]) >> 32; }

}  // namespace

bool EventAssembler::is_sound(Record record) const {
  if (record.size() < kAfterDetail || record[kTime] < 0) return false;
  const bool has_room = open_calls_ < options_.most_open_calls;
  switch (record[kHead] & kKindMask) {
    case kSyscall: return has_room && record.size() >= kAfterDetail + kValues;
    case kCall:
      return has_room && schemas_.of_calls != nullptr && schema_in(record) < schemas_.of_calls->size() &&
             record.size() >= kCallValues + (*schemas_.of_calls)[schema_in(record)].registers;
    case kCallEnd: return record.size() > kCallValues;
    default: return (record[kHead] & kKindMask) <= kThreadEnd;
  }
}

void EventAssembler::take(Record record) {
  if (!is_sound(record)) return losses_.add(Loss::damaged_records);
  switch (record[kHead] & kKindMask) {
    case kSyscall: return start_syscall(record);
    case kSyscallEnd: return end_syscall(record);
    case kCall: return start_call(record);
    case kCallEnd: return end_call(record);
    case kThreadEnd: return end_thread(record);
    default: return take_signal(record);
  }
}

// A track that has no calls is erased as soon as another one is used.
EventAssembler::Track& EventAssembler::track_of(Record record, int64_t context) {
  const int64_t key = context != 0
                          ? context ^ static_cast<int64_t>(static_cast<uint64_t>(process_in(record)) << 40)
                          : record[kIds];
  if (latest_ != nullptr && key == latest_key_) return *latest_;
  if (latest_ != nullptr && latest_->calls.empty()) tracks_.erase(latest_key_);
  latest_key_ = key;
  latest_ = &tracks_[key];
  return *latest_;
}

EventAssembler::Open& EventAssembler::open(Track& track, Record record, Snapshot chunks, Event::Kind kind) {
  if (spare_.empty()) spare_.push_back(std::make_unique<Open>());
  Open& call = *track.calls.emplace_back(std::move(spare_.back()));
  spare_.pop_back();
  ++open_calls_;
  Event& event = call.event;
  event.kind = kind;
  event.pid = process_in(record);
  event.tid = static_cast<int32_t>(record[kIds]);
  event.coroutine = {};
  const std::optional<Chunk> first = chunks.take();
  const std::string_view name = first && first->key == chunk::kThreadName ? first->bytes.value_or("") : "";
  constexpr size_t kLongestName = 16;
  event.comm = name.substr(0, std::min(name.find('\0'), kLongestName));
  event.depth = track.shown;
  event.start_ns = record[kTime];
  for (Values* values : {&event.arguments, &event.result, &event.after}) values->reset(options_.keeps_types);
  event.has_all_arguments = true;
  event.error = {};
  event.shown.reset();
  event.stack.clear();
  event.is_truncated = false;
  call.is_tentative = (record[kHead] & kTentative) != 0;
  event.schema = event.show_schema = call.schema = nullptr;
  return call;
}

void EventAssembler::show_beginning(Track& track, Open& call) {
  call.event.shown = call.event.arguments.text().size();
  ++track.shown;
  sink_.begin(call.event);
}

void EventAssembler::close(Track& track, size_t index, int64_t time_ns, Outcome outcome, bool is_wanted) {
  Event& event = track.calls[index]->event;
  event.end_ns = time_ns;
  event.outcome = outcome;
  if (event.shown) --track.shown;
  if (event.shown || is_wanted) sink_.end(event);
  if (event.is_truncated && (event.shown || is_wanted)) stacks_->count_truncation(event);
  spare_.push_back(std::move(track.calls[index]));
  --open_calls_;
  track.calls.erase(track.calls.begin() + static_cast<ptrdiff_t>(index));
}

void EventAssembler::abandon(Track& track, size_t index, int64_t time_ns, Outcome outcome) {
  Open& call = *track.calls[index];
  if (call.event.kind == Event::Kind::syscall) print_syscall(call, {});
  close(track, index, time_ns, outcome, false);
}

// Ends the lane's calls that lie deeper, and yields the place of the one at that level.
std::optional<size_t> EventAssembler::unwind(Track& track, Lane lane, uint32_t level, int64_t time_ns) {
  for (size_t index = track.calls.size(); index-- > 0;) {
    const Open& call = *track.calls[index];
    if (call.lane != lane) continue;
    if (call.level <= level) return call.level == level ? std::optional{index} : std::nullopt;
    abandon(track, index, time_ns);
  }
  return std::nullopt;
}

void EventAssembler::finish(int64_t time_ns, Outcome outcome) {
  std::multimap<int64_t, Track*> by_start;
  for (auto& [key, track] : tracks_) {
    if (!track.calls.empty()) by_start.emplace(track.calls.back()->event.start_ns, &track);
  }
  // The latest call is ended first, because the sink may still have its line open.
  for (; !by_start.empty(); by_start.erase(std::prev(by_start.end()))) {
    for (Track& track = *by_start.rbegin()->second; !track.calls.empty();)
      abandon(track, track.calls.size() - 1, time_ns, outcome);
  }
}

void EventAssembler::start_syscall(Record record) {
  Track& track = track_of(record);
  if (const std::optional<size_t> former = unwind(track, Lane::syscall, 0, record[kTime]))
    abandon(track, *former, record[kTime]);
  const Snapshot chunks{record.subspan(kAfterDetail + kValues)};
  Open& call = open(track, record, chunks, Event::Kind::syscall);
  if (stacks_ != nullptr) stacks_->read(record, chunks, nullptr, call.event);
  call.lane = Lane::syscall;
  call.level = 0;
  call.prototype = &decode::prototype_of(static_cast<uint64_t>(record[kDetail]));
  call.event.name = call.prototype->name;
  call.event.probe = call.prototype->probe;
  call.event.schema = &call.prototype->schema;
  call.start.assign(record.begin() + kAfterDetail, record.end());
  call.paths.clear();
  call.progress = {.paths = options_.paths.empty() ? nullptr : &call.paths};
  if (const auto schema = schemas_.of_syscalls.find(static_cast<uint32_t>(record[kDetail]));
      schema != schemas_.of_syscalls.end())
    call.event.show_schema = call.schema = &schema->second;
  if (!call.is_tentative) print_syscall(call, {});
  if (!call.is_tentative && options_.status == EventOptions::Status::any && has_wanted_path(call))
    show_beginning(track, call);
  if (!call.prototype->returns) close(track, track.calls.size() - 1, record[kTime], Outcome::unseen, false);
}

bool EventAssembler::has_wanted_path(const Open& call) const {
  return options_.paths.empty() || std::ranges::any_of(call.paths, [&](const std::string& path) {
           return options_.paths.contains(path);
         });
}

void EventAssembler::print_syscall(Open& call, Record end) {
  decode::Call captured{{}, Snapshot{Record{call.start}.subspan(kValues)}};
  std::copy_n(call.start.begin(), kValues, captured.arguments.begin());
  if (!end.empty()) {
    captured.at_end = Snapshot{end.subspan(kAfterDetail)};
    captured.has_ended = true;
    captured.result = end[kDetail];
  }
  Event& event = call.event;
  if (!options_.values) {
    event.error = captured.has_ended && !captured.has_succeeded() ? error_name(-end[kDetail]) : "";
    return;
  }
  if (call.progress.next <= call.prototype->parameters.size()) {
    decode::print_arguments(*call.prototype, captured, options_.print, call.progress, event);
    if (event.has_all_arguments) ++call.progress.next;
    if (event.has_all_arguments && call.schema != nullptr)
      call.progress.unread += print_fields(call.schema->arguments, {{}, captured.at_start}, event.arguments);
  }
  if (end.empty()) return;
  decode::print_result(*call.prototype, captured, options_.print, event);
  if (call.schema != nullptr)
    print_fields(call.schema->after, {end.subspan(kDetail), captured.at_end}, event.after);
}

void EventAssembler::end_syscall(Record record) {
  Track& track = track_of(record);
  const std::optional<size_t> index = unwind(track, Lane::syscall, 0, record[kTime]);
  if (!index) return;
  Open& call = *track.calls[*index];
  const bool has_failed = record[kDetail] < 0 && record[kDetail] >= -decode::kMostErrors;
  bool is_wanted =
      (record[kHead] & kRejected) == 0 &&
      options_.status != (has_failed ? EventOptions::Status::succeeded : EventOptions::Status::failed);
  if (is_wanted) print_syscall(call, record);
  is_wanted &= has_wanted_path(call);
  // The path that could not be read may have been the wanted one.
  losses_.add(Loss::unread_arguments, is_wanted || !options_.paths.empty() ? call.progress.unread : 0);
  const bool has_new_program = call.event.name.starts_with("execve") && !has_failed;
  close(track, *index, record[kTime], Outcome::returned, is_wanted);
  for (size_t beneath = has_new_program ? *index : 0; beneath-- > 0;) abandon(track, beneath, record[kTime]);
}

void EventAssembler::start_call(Record record) {
  const RecordSchema& schema = (*schemas_.of_calls)[schema_in(record)];
  const Lane lane = (record[kHead] & kHooked) != 0 ? Lane::hooks : Lane::kernel;
  const auto level = static_cast<uint32_t>(record[kDetail]);
  Track& track = track_of(record, record[kContext]);
  if (const std::optional<size_t> former =
          schema.is_call ? unwind(track, lane, level, record[kTime]) : std::nullopt)
    abandon(track, *former, record[kTime]);
  const Snapshot chunks{record.subspan(kCallValues + schema.registers)};
  Open& call = open(track, record, chunks, schema.is_call ? Event::Kind::function : Event::Kind::point);
  if (stacks_ != nullptr) stacks_->read(record, chunks, &schema, call.event);
  // A task without ids has a context too, which is no coroutine.
  if (record[kIds] != 0)
    call.event.coroutine = {call.event.pid, static_cast<uint64_t>(record[kContext]),
                            lane == Lane::hooks || (record[kContext] & kFiberMark) != 0};
  call.lane = lane;
  call.level = level;
  call.event.schema = call.schema = &schema;
  call.event.name = schema.is_call ? schema.name : schema.probe;
  call.event.probe = schema.probe;
  call.event.predicate = schema.predicate;
  losses_.add(Loss::unread_arguments,
              print_fields(schema.arguments, {record.subspan(kCallValues), chunks, schema.in_kernel},
                           call.event.arguments));
  if ((record[kHead] & kUnfollowed) != 0)
    return close(track, track.calls.size() - 1, record[kTime], Outcome::unseen, true);
  if (!call.is_tentative) show_beginning(track, call);
}

void EventAssembler::end_call(Record record) {
  Track& track = track_of(record, record[kContext]);
  const Lane lane = (record[kHead] & kHooked) != 0 ? Lane::hooks : Lane::kernel;
  const std::optional<size_t> index =
      unwind(track, lane, static_cast<uint32_t>(record[kDetail]), record[kTime]);
  if (!index) return;
  Open& call = *track.calls[*index];
  const bool is_wanted = (record[kHead] & kRejected) == 0;
  const bool has_returned = (record[kHead] & kNoResult) == 0;
  if (is_wanted && has_returned) {
    const FieldSource source{record.subspan(kCallValues, 1), Snapshot{record.subspan(kCallValues + 1)},
                             call.schema->in_kernel};
    if (const std::optional<Field>& result = call.schema->result)
      losses_.add(Loss::unread_arguments, print_result(*result, source, call.event));
    print_fields(call.schema->after, source, call.event.after);
  }
  close(track, *index, record[kTime], has_returned ? Outcome::returned : Outcome::unseen, is_wanted);
}

void EventAssembler::take_signal(Record record) {
  const std::string_view info = Snapshot{record.subspan(kAfterDetail)}.find(chunk::kSignalInfo).value_or("");
  const std::pair key{process_in(record), record[kDetail]};
  if (signal_name(record[kDetail]).empty()) return;
  if ((record[kHead] & (kKindMask | kDiscarded)) == kSignalSent) {
    if (undelivered_.size() == kMostUndelivered) undelivered_.erase(undelivered_.begin());
    undelivered_[key] = info.substr(0, sizeof(siginfo_t));
    return;
  }
  undelivered_.erase(key);
  show_signal(record, record[kDetail], info);
}

void EventAssembler::show_signal(Record record, int64_t number, std::string_view info) {
  if ((options_.signals >> (number - 1) & 1) == 0) return;
  Track& track = track_of(record);
  Event& event = open(track, record, Snapshot{record.subspan(kAfterDetail)}, Event::Kind::signal).event;
  event.name = signal_name(number);
  event.probe = "signal";
  event.arguments.open("info");
  decode::print_signal_info(info, event.arguments);
  event.arguments.close();
  close(track, track.calls.size() - 1, record[kTime], Outcome::returned, true);
}

void EventAssembler::end_thread(Record record) {
  Track& track = track_of(record);
  while (!track.calls.empty()) abandon(track, track.calls.size() - 1, record[kTime]);
  const bool is_superseded = record[kDetail] == kSuperseded;
  const int status = is_superseded ? 0 : static_cast<int>(record[kDetail]);
  const int32_t pid = process_in(record);
  const int signal = WIFSIGNALED(status) && WTERMSIG(status) <= kMostSignals ? WTERMSIG(status) : 0;
  if (const auto fatal = undelivered_.extract({pid, signal}); fatal && signal != SIGKILL)
    show_signal(record, signal, fatal.mapped());
  if (pid == static_cast<int32_t>(record[kIds]))
    undelivered_.erase(undelivered_.lower_bound({pid, 0}), undelivered_.upper_bound({pid, kMostSignals}));
  if (signal != 0 ? (options_.signals >> (signal - 1) & 1) == 0 : !options_.thread_ends) return;

  Event& event = open(track, record, Snapshot{record.subspan(kAfterDetail)}, Event::Kind::thread_end).event;
  Values& values = event.arguments;
  event.probe = "exit";
  values.put(is_superseded || signal != 0 ? "by " : "with ");
  if (is_superseded) {
    event.name = "superseded";
    values.open("superseded_by");
    values.put("execve");
  } else if (signal != 0) {
    event.name = "killed";
    values.open("signal");
    values.put(signal_name(signal));
  } else {
    event.name = "exited";
    values.open("status");
    values.signed_number(WEXITSTATUS(status));
  }
  values.close();
  if (signal != 0 && WCOREDUMP(status)) values.put(" (core dumped)");
  close(track, 0, record[kTime], Outcome::returned, true);
}

}  // namespace sonde
