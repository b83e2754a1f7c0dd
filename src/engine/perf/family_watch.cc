#include "engine/perf/family_watch.h"

#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/mapping.h"
#include "engine/perf/dummy_event.h"

namespace sonde::perf {

// An event without a ring always seems to have hung up, and an inherited one can have a ring only if it is
// tied to a CPU. Which CPU that is does not matter.
Result<FamilyWatch> FamilyWatch::open(std::span<const pid_t> threads) {
  perf_event_attr attributes = dummy_event_attributes();
  attributes.inherit = 1;
  const int cpu = ::sched_getcpu();
  FamilyWatch watch;
  for (const pid_t thread : threads) {
    Result<Fd> event = open_perf_event(attributes, {thread, cpu});
    if (!event && event.error().os_code == ESRCH) continue;
    if (!event) return os_error(event.error().os_code, "cannot follow the children of thread {}", thread);
    if (watch.events_.empty()) {
      watch.ring_ = map_shared(event->get(), static_cast<size_t>(::getpagesize()));
      if (!watch.ring_) return os_error(errno, "cannot map a perf event's ring");
    } else if (::ioctl(event->get(), PERF_EVENT_IOC_SET_OUTPUT, watch.events_.front().get()) != 0) {
      return os_error(errno, "cannot join a perf event to its ring");
    }
    watch.events_.push_back(event.take());
  }
  return watch;
}

bool FamilyWatch::has_survivors() const {
  return std::ranges::any_of(events_, [](const Fd& event) {
    pollfd state{event.get(), 0, 0};
    return ::poll(&state, 1, 0) == 0;
  });
}

}  // namespace sonde::perf
