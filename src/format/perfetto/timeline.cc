#include "format/perfetto/timeline.h"

#include <absl/strings/numbers.h>

#include "format/perfetto/packets.h"
#include "model/profile/profile.h"

namespace sonde::perfetto {
namespace {

using Mark = Packets::Mark;

std::optional<const Cell*> cell_named(const Row& row, std::string_view name) {
  const std::vector<Column>& columns = row.type->columns;
  const auto column = std::ranges::find(columns, name, &Column::name);
  if (column == columns.end()) return std::nullopt;
  return &row.cells->of_column(static_cast<size_t>(column - columns.begin()));
}

std::string_view text_named(const Row& row, std::string_view name) {
  const std::optional<const Cell*> cell = cell_named(row, name);
  return cell ? row.cells->text_of(**cell) : "";
}

std::optional<int64_t> number_named(const Row& row, std::string_view name) {
  const std::optional<const Cell*> cell = cell_named(row, name);
  if (!cell || (*cell)->kind != Cell::Kind::number) return std::nullopt;
  return static_cast<int64_t>((*cell)->value);
}

class Timeline final : public RowSink {
 public:
  explicit Timeline(std::unique_ptr<Sink> out) : out_(std::move(out)), packets_(*out_) {}

  bool is_timeline() const override { return true; }
  bool failed() const override { return out_->failed(); }

  void add(const Row& row) override {
    if (!row.time_ns) {
      ++untimed_;
      return;
    }
    const int64_t time = *row.time_ns;
    const int64_t end = time + std::clamp<int64_t>(row.duration_ns.value_or(0), 0, INT64_MAX - time);
    if (row.level) return add_level(row, time, end);
    if (!row.type->has.task)
      return packets_.mark(named_track(0, "Lost events"), Mark::instant, time, "lost", &row);
    Thread& thread = thread_of(row);
    const std::string_view name = row.type->short_name();
    if (row.type->kind == RowType::Kind::tracepoint && add_known(row, name, thread, time)) return;
    const bool is_of_function = name == "function" || row.type->kind != RowType::Kind::tracepoint;
    std::string_view label = row.label;
    if (label.empty() && is_of_function) label = text_named(row, "function");
    if (label.empty()) label = name;
    const bool is_slice = row.part == Row::Part::start || row.duration_ns;
    const Track track = row.coroutine.id == 0
                            ? thread.track
                            : named_track(process_track(row.pid.value_or(row.tid)),
                                          fmt::format("{} {:#x}", row.coroutine.kind(), row.coroutine.id));
    Mark mark = is_slice ? Mark::begin : Mark::instant;
    if (row.part == Row::Part::end) mark = Mark::end;
    packets_.mark(track, mark, time, label, &row);
    if (row.duration_ns) packets_.mark(track, Mark::end, end, "");
  }

  Result<void> finish(RunFacts& run) override {
    for (auto& [id, thread] : threads_) flush_unpaired_entry(thread);
    // Each counter ends with a zero, or its last value would seem to last for ever.
    for (const auto& [track, end] : level_ends_) packets_.count(track, end, 0);
    if (untimed_ != 0)
      run.notes.push_back(fmt::format("the timeline lacks {} without a time", counted(untimed_, "event")));
    return out_->finish();
  }

 private:
  struct Thread {
    Track track = 0;
    std::string name;
    std::optional<Row> syscall;  // The entry of a system call whose exit has yet to come.
    Cells syscall_cells;
    size_t markers = 0;  // How many of atrace's slices are open.
  };
  struct Running {
    int64_t since_ns = 0;
    int64_t tid = 0;
    std::string name;
  };

  // A thread whose process is not known is shown as a process of its own.
  Thread& thread_of(const Row& row) {
    const int32_t pid = row.pid.value_or(row.tid);
    const auto [place, is_new] = threads_.try_emplace({pid, row.tid != 0 ? row.tid : -1 - row.cpu});
    Thread& thread = place->second;
    if (!is_new && (row.comm == thread.name || row.comm == "<...>" || row.tid == 0)) return thread;
    thread.name = row.comm;
    if (row.tid == 0) {
      thread.track = named_track(0, fmt::format("Idle task of CPU {}", row.cpu));
      return thread;
    }
    if (is_new) thread.track = packets_.new_track();
    if (!processes_.contains(pid) || pid == row.tid)
      packets_.describe_process(process_track(pid), pid, pid == row.tid ? row.comm : "");
    packets_.describe_thread(thread.track, pid, row.tid, row.comm);
    return thread;
  }

  Track process_track(int32_t pid) {
    const auto [place, is_new] = processes_.try_emplace(pid);
    if (is_new) place->second = packets_.new_track();
    return place->second;
  }

  Track named_track(Track parent, std::string name, Packets::Holds holds = Packets::Holds::slices) {
    const auto [place, is_new] = named_.try_emplace({parent, holds, std::move(name)});
    if (is_new) {
      place->second = packets_.new_track();
      packets_.describe_track(place->second, parent, std::get<2>(place->first), holds);
    }
    return place->second;
  }

  // The next interval begins where this one ends, unless the counter is missing from it.
  void add_level(const Row& row, int64_t time, int64_t end) {
    constexpr int64_t kRounding = 1000;
    const Track track = named_track(0, std::string{row.label}, Packets::Holds::counts);
    int64_t& latest_end = level_ends_.try_emplace(track, time).first->second;
    if (time - latest_end > kRounding) packets_.count(track, latest_end, 0);
    packets_.count(track, time, row.level.value_or(0));
    latest_end = end;
  }

  // Draws the tracepoints that have a meaning of their own. Yields false if an ordinary mark is needed.
  bool add_known(const Row& row, std::string_view name, Thread& thread, int64_t time) {
    if (name.starts_with("sys_enter")) {
      flush_unpaired_entry(thread);
      thread.syscall = row;
      thread.syscall->type = &kept_types_.try_emplace(row.type, *row.type).first->second;
      thread.syscall_cells = *row.cells;
      return true;
    }
    if (name.starts_with("sys_exit")) return end_syscall(row, thread, time);
    if (name == "print" || name == "tracing_mark_write") return add_marker(row, thread, time);
    if (name == "sched_switch") add_switch(row, time);
    if (name != "cpu_frequency") return false;
    const std::string title =
        fmt::format("CPU {} frequency (kHz)", number_named(row, "cpu_id").value_or(row.cpu));
    packets_.count(named_track(0, title, Packets::Holds::counts), time,
                   static_cast<double>(number_named(row, "state").value_or(0)));
    return true;
  }

  void flush_unpaired_entry(Thread& thread) {
    std::optional<Row> entry = std::exchange(thread.syscall, std::nullopt);
    if (!entry) return;
    entry->cells = &thread.syscall_cells;
    packets_.mark(thread.track, Mark::instant, entry->time_ns.value_or(0), entry->type->short_name(),
                  &*entry);
  }

  // System calls have a track of their own, since they begin and end within different calls of a graph.
  bool end_syscall(const Row& row, Thread& thread, int64_t time) {
    const std::string_view call = row.type->short_name().substr(std::strlen("sys_exit"));
    if (!thread.syscall) return false;
    Row entry = *thread.syscall;
    entry.cells = &thread.syscall_cells;
    if (entry.type->short_name().substr(std::strlen("sys_enter")) != call ||
        (call.empty() && number_named(entry, "id") != number_named(row, "id"))) {
      flush_unpaired_entry(thread);
      return false;
    }
    const std::optional<int64_t> number = number_named(row, "id");
    const Track track = named_track(thread.track, "System calls");
    std::string label{call.empty() ? "syscall" : call.substr(1)};
    if (call.empty() && number) label += fmt::format(" {}", *number);
    packets_.mark(track, Mark::begin, entry.time_ns.value_or(time), label, &entry);
    packets_.mark(track, Mark::end, time, "", &row);
    thread.syscall.reset();
    return true;
  }

  // atrace's markers are "B|PID|NAME" to begin a slice, "E" to end it, and "C|PID|NAME|VALUE" for a counter.
  bool add_marker(const Row& row, Thread& thread, int64_t time) {
    constexpr std::string_view kPrefix = "tracing_mark_write: ";
    std::string_view text = trimmed(text_named(row, cell_named(row, "buf") ? "buf" : "text"));
    if (text.starts_with(kPrefix)) text.remove_prefix(kPrefix.size());
    const std::vector<std::string_view> parts = split(text, '|');
    double value = 0;
    if (parts[0] == "B" && parts.size() >= 3) {
      ++thread.markers;
      packets_.mark(named_track(thread.track, "Markers"), Mark::begin, time,
                    text.substr(parts[0].size() + parts[1].size() + 2));
    } else if (parts[0] == "E" && thread.markers > 0) {
      --thread.markers;
      packets_.mark(named_track(thread.track, "Markers"), Mark::end, time, "");
    } else if (parts[0] == "C" && parts.size() >= 4 && absl::SimpleAtod(std::string{parts[3]}, &value)) {
      const auto pid = static_cast<int32_t>(parse_number(parts[1]).value_or(0));
      if (pid != 0 && !processes_.contains(pid)) packets_.describe_process(process_track(pid), pid, "");
      packets_.count(
          named_track(pid != 0 ? process_track(pid) : 0, std::string{parts[2]}, Packets::Holds::counts), time,
          value);
    } else {
      return false;
    }
    return true;
  }

  // Draws the slice of the thread that is leaving, if the switch that brought it in was seen.
  void add_switch(const Row& row, int64_t time) {
    if (!row.type->has.cpu) return;
    Running& running = running_[row.cpu];
    if (running.tid != 0 && running.tid == number_named(row, "prev_pid")) {
      const Track track = named_track(0, fmt::format("CPU {}", row.cpu));
      packets_.mark(track, Mark::begin, running.since_ns, fmt::format("{} {}", running.name, running.tid));
      packets_.mark(track, Mark::end, time, "");
    }
    running = {time, number_named(row, "next_pid").value_or(0), std::string{text_named(row, "next_comm")}};
  }

  std::unique_ptr<Sink> out_;
  Packets packets_;
  std::map<std::pair<int32_t, int32_t>, Thread> threads_;  // By process and thread, or CPU for an idle task.
  absl::flat_hash_map<int32_t, Track> processes_;
  absl::flat_hash_map<std::tuple<Track, Packets::Holds, std::string>, Track> named_;
  std::map<const RowType*, RowType> kept_types_;  // Copies, since an entry may outlast its type.
  std::map<Track, int64_t> level_ends_;
  absl::flat_hash_map<int32_t, Running> running_;  // By CPU.
  uint64_t untimed_ = 0;
};

}  // namespace

std::unique_ptr<RowSink> open_timeline(std::unique_ptr<Sink> out) {
  return std::make_unique<Timeline>(std::move(out));
}

}  // namespace sonde::perfetto
