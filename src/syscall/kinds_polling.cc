// Waiting for descriptors. What poll and select found is printed with their result.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>

#include "syscall/kind.h"

namespace sonde::decode {
namespace {

// For memory that the call reads and then overwrites, this repeats the kind's first fetch at the call's end.
Kind read_twice(Kind kind) {
  Fetch again = kind.fetches.front();
  again.at_end = true;
  kind.fetches.push_back(again);
  return kind;
}

std::vector<int32_t> members_of_set(Printer& out, uint64_t address) {
  const auto count = std::min<uint32_t>(static_cast<uint32_t>(out.call.arguments[0]), kLongestPath * 8);
  const std::string_view bits = count != 0 ? out.memory(address, (count + 7) / 8).value_or("") : "";
  std::vector<int32_t> members;
  for (uint32_t i = 0; i < count && i / 8 < bits.size(); ++i) {
    if ((bits[i / 8] >> i % 8 & 1) != 0) members.push_back(static_cast<int32_t>(i));
  }
  return members;
}

void put_descriptor_set(Printer& out, uint64_t address) {
  const std::vector<int32_t> members = members_of_set(out, address);
  if (address == 0 || out.has_missed) return out.values.address(address);
  out.list(
      members.size(), false, [&](size_t i) { out.descriptor(members[i]); }, " ");
}

// The result of a poll or select: "1 (WHAT IS READY, left TIME)".
Kind readiness(const Print& put_ready, const Kind* time, size_t time_argument) {
  return {[=](Printer& out, uint64_t count) {
    out.values.put_digits(count);
    if (count == 0) return out.put(" (Timeout)");
    out.put(" (");
    put_ready(out, count);
    if (time != nullptr && out.call.arguments[time_argument] != 0) {
      out.put(", left ");
      time->print(out, out.call.arguments[time_argument]);
    }
    out.put(")");
  }};
}

void put_ready_sets(Printer& out, uint64_t /*count*/) {
  constexpr std::array kLabels{"in", "out", "except"};
  bool any = false;
  for (size_t set = 0; set < kLabels.size(); ++set) {
    const std::vector<int32_t> members = members_of_set(out, out.call.arguments[set + 1]);
    if (members.empty()) continue;
    out.print("{}{} ", std::exchange(any, true) ? ", " : "", kLabels[set]);
    out.list(
        members.size(), false, [&](size_t i) { out.values.put_digits(members[i]); }, " ");
  }
}

void put_ready_entries(Printer& out, const Names& events, uint64_t count) {
  std::vector<pollfd> ready;
  for (size_t i = 0; i < std::min<size_t>(static_cast<uint32_t>(out.call.arguments[1]), kMostElements); ++i) {
    const pollfd entry = out.load<pollfd>(out.call.arguments[0] + i * sizeof(pollfd)).value_or(pollfd{});
    if (entry.revents != 0 && ready.size() < out.most_elements()) ready.push_back(entry);
  }
  out.list(ready.size(), ready.size() < count, [&](size_t i) {
    out.print("{{fd={}, revents=", ready[i].fd);
    put_flags(out, events, static_cast<uint16_t>(ready[i].revents));
    out.put("}");
  });
}

}  // namespace

void add_polling_kinds(Kinds& kinds) {
  const Names events{NAMED(POLLIN),     NAMED(POLLPRI),    NAMED(POLLOUT),    NAMED(POLLERR),
                     NAMED(POLLHUP),    NAMED(POLLNVAL),   NAMED(POLLRDNORM), NAMED(POLLRDBAND),
                     NAMED(POLLWRNORM), NAMED(POLLWRBAND), NAMED(POLLRDHUP)};
  kinds.add("pollfd", pointer_to<pollfd>([events](Printer& out, const pollfd& entry) {
              out.put("{fd=");
              out.descriptor(entry.fd);
              if (entry.fd >= 0) out.put(", events=");
              if (entry.fd >= 0) put_flags(out, events, static_cast<uint16_t>(entry.events));
              out.put("}");
            }));
  Kind entries = kinds.array(sizeof(pollfd), "pollfd");
  entries.fetches.push_back({Fetch::descriptors, sizeof(pollfd)});
  entries.fetches.push_back({Fetch::bytes, sizeof(pollfd), true});
  kinds.add("pollfds", entries);
  kinds.add("fd_set", read_twice({put_descriptor_set, {{Fetch::bit_set}, {Fetch::descriptor_set}}}));
  kinds.add("timeout", read_twice(kinds.get("timespec")));
  kinds.add("select_timeout", read_twice(kinds.get("timeval")));
  kinds.add("select_mask", kinds.structure(16, {{"sigmask", 0, 8, "address"}, {"sigsetsize", 8, 8, "size"}}));
  const Print put_entries = [events](Printer& out, uint64_t count) { put_ready_entries(out, events, count); };
  kinds.add("poll_result", readiness(put_entries, nullptr, 0));
  kinds.add("ppoll_result", readiness(put_entries, &kinds.get("timespec"), 2));
  kinds.add("select_result", readiness(put_ready_sets, &kinds.get("timeval"), 4));
  kinds.add("pselect_result", readiness(put_ready_sets, &kinds.get("timespec"), 4));

  kinds.add("epoll_flags", flags({NAMED(EPOLL_CLOEXEC)}));
  kinds.add("epoll_operation", choice({NAMED(EPOLL_CTL_ADD), NAMED(EPOLL_CTL_DEL), NAMED(EPOLL_CTL_MOD)}));
  kinds.add("epoll_mask",
            flags({NAMED(EPOLLIN), NAMED(EPOLLPRI), NAMED(EPOLLOUT), NAMED(EPOLLERR), NAMED(EPOLLHUP),
                   NAMED(EPOLLRDNORM), NAMED(EPOLLRDBAND), NAMED(EPOLLWRNORM), NAMED(EPOLLWRBAND),
                   NAMED(EPOLLMSG), NAMED(EPOLLRDHUP), NAMED(EPOLLEXCLUSIVE), NAMED(EPOLLWAKEUP),
                   NAMED(EPOLLONESHOT), NAMED(EPOLLET)}));
  kinds.add("epoll_data", {[](Printer& out, uint64_t word) {
              out.print("{{u32={}, u64={}}}", static_cast<uint32_t>(word), word);
            }});
  kinds.add("epoll_event", kinds.structure(sizeof(epoll_event), {MEMBER(epoll_event, events, "epoll_mask"),
                                                                 MEMBER(epoll_event, data, "epoll_data")}));
  kinds.add("epoll_change",
            kinds.by_argument(1, UINT32_MAX, {{EPOLL_CTL_ADD, "epoll_event"}, {EPOLL_CTL_MOD, "epoll_event"}},
                              "address"));
  kinds.add("epoll_events", kinds.array(sizeof(epoll_event), "epoll_event"));
  kinds.add("eventfd_flags", flags({NAMED(EFD_SEMAPHORE), NAMED(EFD_CLOEXEC), NAMED(EFD_NONBLOCK)}));
}

}  // namespace sonde::decode
