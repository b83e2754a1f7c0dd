#include "kernel/perf/perf_event.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace sonde {

perf_event_attr attributes_for(uint32_t type, uint64_t config) {
  perf_event_attr attributes{};
  attributes.size = sizeof attributes;
  attributes.type = type;
  attributes.config = config;
  attributes.disabled = 1;
  return attributes;
}

perf_event_attr attributes_for(const Counter& counter) {
  perf_event_attr attributes = attributes_for(counter.type, counter.config[0]);
  attributes.config1 = counter.config[1];
  attributes.config2 = counter.config[2];
  // As in perf, a core counter leaves out virtual machines. Other PMUs refuse to be told.
  attributes.exclude_guest = counter.type == PERF_TYPE_HARDWARE || counter.type == PERF_TYPE_HW_CACHE ||
                             counter.type == PERF_TYPE_RAW || !counter.core_kind.empty();
  return attributes;
}

Result<void> apply_counting_modifiers(std::string_view letters, perf_event_attr& attributes) {
  const auto has_any = [&](const char* some) {
    return letters.find_first_of(some) != std::string_view::npos;
  };
  if (const size_t at = letters.find_first_of("pPSWb"); at != std::string_view::npos)
    return error("the modifier '{}' does not apply to counting; there are u, k, h, I, G, H, D and e",
                 letters[at]);
  if (has_any("ukh")) {
    attributes.exclude_user = !has_any("u");
    attributes.exclude_kernel = !has_any("k");
    attributes.exclude_hv = !has_any("h");
  }
  if (has_any("GH")) {
    attributes.exclude_guest = !has_any("G");
    attributes.exclude_host = !has_any("H");
  }
  attributes.exclude_idle = has_any("I");
  attributes.pinned = has_any("D");
  attributes.exclusive = has_any("e");
  return {};
}

Result<Fd> open_perf_event(const perf_event_attr& attributes, const PerfTarget& target, int group) {
  perf_event_attr given = attributes;  // The kernel may write to it.
  const bool in_cgroup = target.cgroup >= 0;
  Fd event{static_cast<int>(::syscall(SYS_perf_event_open, &given, in_cgroup ? target.cgroup : target.thread,
                                      target.cpu, group,
                                      PERF_FLAG_FD_CLOEXEC | (in_cgroup ? PERF_FLAG_PID_CGROUP : 0)))};
  if (event) return event;
  if (errno == ENOSYS) return Error{"this kernel has no perf events; it needs CONFIG_PERF_EVENTS", ENOSYS};
  return os_error(errno, "perf_event_open");
}

bool means_not_supported(int code) {
  return code == ENOENT || code == EINVAL || code == EOPNOTSUPP || code == ENXIO || code == ENODEV;
}

bool can_count(const Counter& counter) {
  perf_event_attr attributes = attributes_for(counter);
  attributes.exclude_kernel = attributes.exclude_hv = 1;
  return static_cast<bool>(open_perf_event(attributes, {0}));
}

}  // namespace sonde
