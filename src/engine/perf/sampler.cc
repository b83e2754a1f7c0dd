#include "engine/perf/sampler.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "base/mapping.h"
#include "engine/perf/dummy_event.h"
#include "kernel/cpus.h"
#include "kernel/rights.h"

namespace sonde::perf {
namespace {

size_t page_size() { return static_cast<size_t>(::getpagesize()); }

Error explained(const SampledCounter& counter, const SamplerScope& scope, const Error& failure) {
  const int code = failure.os_code;
  std::string why = failure.message;
  if (is_denial(code)) {
    const PerfAccess of_tasks =
        counter.attributes.exclude_kernel ? PerfAccess::own_user_code : PerfAccess::kernel_code;
    why = why_perf_is_denied(scope.threads.empty() ? PerfAccess::whole_system : of_tasks);
  } else if (code == EMFILE) {
    why = "each event takes a descriptor for each thread and CPU; raise `ulimit -Hn`";
  } else if (means_not_supported(code)) {
    why = "this machine has no such counter, or cannot sample it in that way";
  }
  return Error{fmt::format("cannot record {}: {}", counter.name, why), code};
}

SampledCounter task_follower(const std::string& purpose) {
  SampledCounter tasks{purpose, dummy_event_attributes()};
  perf_event_attr& wanted = tasks.attributes;
  wanted.mmap = wanted.mmap2 = wanted.comm = wanted.comm_exec = wanted.task = 1;
  return tasks;
}

}  // namespace

Result<std::unique_ptr<Sampler>> Sampler::open(std::span<SampledCounter> counters,
                                               const SamplerScope& scope) {
  auto made = std::make_unique<Sampler>();
  SampledCounter tasks = task_follower(counters.empty() ? "the target's code" : counters.front().name);
  SampledCounter& first = scope.follows_tasks ? tasks : counters.front();
  // An event's watermark is fixed when it is opened, so a smaller ring needs new events.
  for (size_t pages = scope.ring_pages;; pages /= 2) {
    TRY(made->open_ring_owners(first, scope, pages));
    if (made->map_rings()) break;
    if (pages <= 16)
      return error("cannot map the rings of records: raise kernel.perf_event_mlock_kb or `ulimit -l`");
    made = std::make_unique<Sampler>();
  }
  for (SampledCounter& counter : counters.subspan(scope.follows_tasks ? 0 : 1))
    TRY(made->open_everywhere(counter, scope, false));

  made->scope_ = scope;
  made->tasks_ = std::move(tasks);
  made->wakeups_ = Fd{::epoll_create1(EPOLL_CLOEXEC)};
  TRY(made->connect_events(0));
  return made;
}

Result<void> Sampler::connect_events(size_t first) {
  for (const auto& [event, ring, id] : std::span{events_}.subspan(first)) {
    const int owner = rings_[ring].owner;
    if (event.get() != owner && ::ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, owner) != 0)
      return os_error(errno, "cannot join an event to its CPU's ring");
    // The watch is edge-triggered, since an event whose task has ended stays readable.
    epoll_event watch{EPOLLIN | EPOLLET, {}};
    ::epoll_ctl(wakeups_.get(), EPOLL_CTL_ADD, event.get(), &watch);
  }
  return {};
}

Result<void> Sampler::add_thread(std::span<SampledCounter> counters, pid_t thread) {
  const size_t first = events_.size();
  SamplerScope scope = scope_;
  scope.threads = {thread};
  scope.starts_at_exec = false;
  TRY(open_everywhere(tasks_, scope, false));
  for (SampledCounter& counter : counters) TRY(open_everywhere(counter, scope, false));
  if (events_.size() == first) return Error{"the target has ended", ESRCH};
  TRY(connect_events(first));
  for (const Event& event : std::span{events_}.subspan(first))
    ::ioctl(event.file.get(), PERF_EVENT_IOC_ENABLE, 0);
  return {};
}

Result<void> Sampler::run_at_each_sample(SampledCounter& counter, int handler) {
  for (const Event& event : events_) {
    if (!event.is_of(counter)) continue;
    if (::ioctl(event.file.get(), PERF_EVENT_IOC_SET_BPF, handler) != 0)
      return os_error(errno, "cannot attach a BPF program to {}", counter.name);
    if (counter.attributes.type == PERF_TYPE_TRACEPOINT) return {};
  }
  counter.handler = handler;
  return {};
}

Result<std::map<int, int>> Sampler::open_on_each_ring(SampledCounter& counter) {
  const size_t first = events_.size();
  SamplerScope everywhere;
  for (const Ring& ring : rings_) everywhere.cpus.push_back(ring.cpu);
  TRY(open_everywhere(counter, everywhere, false));
  TRY(connect_events(first));
  std::map<int, int> by_cpu;
  for (const Event& event : std::span{events_}.subspan(first))
    by_cpu[rings_[event.ring].cpu] = event.file.get();
  return by_cpu;
}

uint64_t Sampler::lost_by(const SampledCounter& counter) const {
  uint64_t lost = 0;
  for (const Event& event : events_) {
    std::array<uint64_t, 2> value_and_lost{};
    if (event.is_of(counter) && ::read(event.file.get(), value_and_lost.data(), sizeof value_and_lost) > 0)
      lost += value_and_lost[1];
  }
  return lost;
}

Result<void> Sampler::open_ring_owners(SampledCounter& counter, SamplerScope scope, size_t ring_pages) {
  ring_bytes_ = ring_pages * page_size();
  counter.ids.clear();
  counter.attributes.watermark = 1;
  // sonde is woken seldom, since the target pays for each wake-up, dearly in a virtual machine.
  counter.attributes.wakeup_watermark = static_cast<uint32_t>(ring_bytes_ / 4);
  // A task may load its code on a CPU, or in a cgroup, that is not sampled.
  scope.cpus = TRY(online_cpus());
  scope.cgroup = -1;
  TRY(open_everywhere(counter, scope, true));
  if (rings_.empty()) return Error{"the target has ended", ESRCH};
  return {};
}

Result<void> Sampler::open_everywhere(SampledCounter& counter, const SamplerScope& scope, bool is_first) {
  perf_event_attr& attributes = counter.attributes;
  attributes.sample_type |= kStamp;
  attributes.sample_id_all = attributes.use_clockid = 1;
  attributes.clockid = CLOCK_MONOTONIC;
  attributes.read_format = PERF_FORMAT_LOST;
  // Some kernels refuse an ordinary user a chain that could have their frames, even if no sample would.
  attributes.exclude_callchain_kernel |= attributes.exclude_kernel;
  attributes.inherit = scope.inherits && !scope.threads.empty();
  attributes.enable_on_exec = scope.starts_at_exec;
  for (const int cpu : scope.cpus) {
    if (!counter.cpus.empty() && std::ranges::count(counter.cpus, cpu) == 0) continue;
    for (const pid_t thread : scope.threads.empty() ? std::vector<pid_t>{-1} : scope.threads) {
      Result<Fd> event = open_perf_event(attributes, {thread, cpu, scope.cgroup});
      if (!event && is_denial(event.error().os_code) && std::exchange(counter.may_leave_out_kernel, false)) {
        attributes.exclude_kernel = attributes.exclude_hv = attributes.exclude_callchain_kernel = 1;
        counter.name += ":u";
        event = open_perf_event(attributes, {thread, cpu, scope.cgroup});
      }
      if (!event && event.error().os_code == ESRCH) continue;
      if (!event) return explained(counter, scope, event.error());
      if (!counter.filter.empty() &&
          ::ioctl(event->get(), PERF_EVENT_IOC_SET_FILTER, counter.filter.c_str()) != 0)
        return error("the kernel refuses the filter of {}; `sonde list -v {}` shows its fields", counter.name,
                     counter.name);
      if (counter.handler >= 0) ::ioctl(event->get(), PERF_EVENT_IOC_SET_BPF, counter.handler);
      ::ioctl(event->get(), PERF_EVENT_IOC_ID, &counter.ids.emplace_back());
      auto ring = std::ranges::find(rings_, cpu, &Ring::cpu);
      if (ring == rings_.end() && !is_first) continue;
      if (ring == rings_.end()) ring = rings_.insert(ring, {cpu, event->get()});
      events_.push_back({event.take(), static_cast<size_t>(ring - rings_.begin()), counter.ids.back()});
    }
  }
  return {};
}

bool Sampler::map_rings() {
  const size_t size = ring_bytes_ + page_size();
  for (Ring& ring : rings_) {
    ring.page = std::static_pointer_cast<perf_event_mmap_page>(map_shared(ring.owner, size));
    if (!ring.page) return false;
  }
  return true;
}

void Sampler::set_enabled(bool enabled, Which which) const {
  if (which == Which::tasks) return set_enabled(enabled, tasks_);
  for (const Event& event : events_)
    ::ioctl(event.file.get(), enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

void Sampler::set_enabled(bool enabled, const SampledCounter& counter) const {
  for (const Event& event : events_) {
    if (event.is_of(counter))
      ::ioctl(event.file.get(), enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
  }
}

void Sampler::clear_wakeups() const {
  std::array<epoll_event, 64> woken{};
  while (::epoll_wait(wakeups_.get(), woken.data(), woken.size(), 0) == woken.size()) {
  }
}

void Sampler::peek(Ring& ring) const {
  if (std::atomic_ref{ring.page->data_head}.load(std::memory_order_acquire) == ring.read) return;
  const uint8_t* data = reinterpret_cast<const uint8_t*>(ring.page.get()) + ring.page->data_offset;
  const size_t offset = ring.read & (ring_bytes_ - 1);
  const size_t size = reinterpret_cast<const perf_event_header*>(data + offset)->size;
  ring.next = {data + offset, size};
  if (offset + size > ring_bytes_) {
    ring.unwrapped.assign(data + offset, data + ring_bytes_);
    ring.unwrapped.insert(ring.unwrapped.end(), data, data + (offset + size - ring_bytes_));
    ring.next = ring.unwrapped;
  }
  perf_event_attr stamped{};
  stamped.sample_type = kStamp | PERF_SAMPLE_IP;
  stamped.sample_id_all = 1;
  Cursor in{ring.next, "a ring"};
  ring.time = read_stamp(next_record(in), stamped).time;
}

// If one record's event caused another's, the first was written before the second's time was read. So merging
// the rings never yields an effect before its cause.
void Sampler::drain(uint64_t limit, const std::function<void(Bytes)>& take) {
  for (Ring& ring : rings_) {
    if (ring.next.empty()) peek(ring);
  }
  for (;;) {
    Ring* earliest = nullptr;
    for (Ring& ring : rings_) {
      if (!ring.next.empty() && ring.time <= (earliest != nullptr ? earliest->time : limit)) earliest = &ring;
    }
    if (earliest == nullptr) return;
    take(earliest->next);
    earliest->read += std::exchange(earliest->next, {}).size();
    std::atomic_ref{earliest->page->data_tail}.store(earliest->read, std::memory_order_release);
    peek(*earliest);
  }
}

}  // namespace sonde::perf
