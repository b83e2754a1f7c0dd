#include "capture/calls/load_watcher.h"

#include "engine/perf/present_code.h"
#include "kernel/cpus.h"
#include "target/process.h"

namespace sonde {

Result<void> LoadWatcher::open(std::vector<pid_t> threads) {
  constexpr size_t kRingPages = 64;
  sampler_ = TRY(perf::Sampler::open(
      {}, {.threads = std::move(threads), .cpus = TRY(online_cpus()), .ring_pages = kRingPages}));
  sampler_->set_enabled(true, perf::Sampler::Which::all);
  return {};
}

Result<void> LoadWatcher::watch_process(pid_t pid) {
  // Each thread takes an event on each CPU.
  constexpr size_t kMostEvents = 32768;
  std::vector<pid_t> threads;
  for (const Thread& thread : threads_of(pid)) threads.push_back(thread.id);
  if (threads.empty()) return {};
  watched_threads_ += threads.size();
  if (watched_threads_ * TRY(online_cpus()).size() > kMostEvents) return error("there are too many threads");
  if (!sampler_) return open(std::move(threads));
  for (const pid_t thread : threads) {
    const Result<void> added = sampler_->add_thread({}, thread);
    if (!added && added.error().os_code != ESRCH) return added.error();
  }
  return {};
}

Result<void> LoadWatcher::watch_whole_system() {
  is_whole_system_ = true;
  return open({});
}

LoadWatcher::News LoadWatcher::read() {
  News news;
  if (!sampler_) return news;
  sampler_->drain(UINT64_MAX, [&](Bytes bytes) {
    Cursor in{bytes, "a record"};
    PerfRecord record = next_record(in);
    take(record, news);
  });
  return news;
}

void LoadWatcher::take(PerfRecord& record, News& news) {
  if (const std::optional<DroppedEvents::Drop> drop = dropped_.take(record)) {
    if (is_whole_system_) return;
    const auto watch_thread = [this](pid_t thread) {
      return static_cast<bool>(sampler_->add_thread({}, thread));
    };
    for (const pid_t pid : dropped_.rejoin(*drop, true, watch_thread)) news.rejoined.push_back(pid);
    return;
  }
  Cursor in = record.body;
  if (record.type == PERF_RECORD_LOST) {
    news.has_gaps = true;
    return;
  }
  const auto pid = in.read<int32_t>();
  if (record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_EXIT) {
    const auto parent = in.read<int32_t>();
    if (in.read<int32_t>() != pid) return;
    processes_.erase(pid);
    if (record.type == PERF_RECORD_FORK && processes_.contains(parent))
      processes_[pid].name = processes_[parent].name;
  } else if (record.type == PERF_RECORD_COMM) {
    if (in.read<int32_t>() != pid) return;
    const bool is_exec = (record.misc & PERF_RECORD_MISC_COMM_EXEC) != 0;
    processes_[pid] = {std::string{in.c_string()}, is_exec};
  } else if (record.type == PERF_RECORD_MMAP2) {
    CodeMapping mapping = perf::read_mapping(record.body).mapping;
    if (mapping.inode == 0) return;
    // An exec maps the executable first.
    Process& process = processes_[pid];
    news.loads.push_back(
        {pid, process.name, std::move(mapping), std::exchange(process.awaits_executable, false)});
  }
}

void LoadWatcher::add_notes(std::vector<std::string>& notes) const {
  dropped_.add_notes("watched for new libraries", notes);
}

}  // namespace sonde
