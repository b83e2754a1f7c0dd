#include "engine/ftrace/page_pump.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/thread.h"

namespace sonde::ftrace {
namespace {

constexpr int kPipeSize = 1 << 20;

}  // namespace

Result<std::unique_ptr<PagePump>> PagePump::start(const Instance& instance, std::span<const int> cpus,
                                                  PageSink& sink) {
  std::unique_ptr<PagePump> pump{new PagePump{sink, instance.page_size()}};
  pump->end_ = Fd{::eventfd(0, EFD_CLOEXEC)};
  for (const int cpu : cpus) {
    Fd pages = TRY(instance.open_pages(cpu));
    std::array<int, 2> ends{};
    if (!pump->end_ || ::pipe2(ends.data(), O_CLOEXEC) != 0)
      return os_error(errno, "cannot make a pipe for CPU {}", cpu);
    Lane& lane = pump->lanes_.emplace_back(Lane{cpu, std::move(pages), Fd{ends[0]}, Fd{ends[1]}});
    ::fcntl(lane.to_pipe.get(), F_SETPIPE_SZ, kPipeSize);
    lane.thread = start_thread([&lane, &self = *pump] {
      lane.status = self.run(lane);
      if (!lane.status) self.has_failed_ = true;
    });
    if (!lane.thread.joinable()) return error("cannot start a thread to read CPU {}'s buffer", cpu);
  }
  return pump;
}

// These two yield whether there was anything to move.
Result<bool> PagePump::move_full_pages(const Lane& lane) const {
  const ssize_t moved = ::splice(lane.pages.get(), nullptr, lane.to_pipe.get(), nullptr, kPipeSize,
                                 SPLICE_F_MOVE | SPLICE_F_NONBLOCK);
  if (moved < 0 && errno != EAGAIN && errno != EINTR)
    return os_error(errno, "cannot read CPU {}'s buffer", lane.cpu);
  if (moved > 0) TRY(sink_.add_pages(lane.cpu, lane.from_pipe.get(), static_cast<size_t>(moved)));
  return moved > 0;
}

Result<bool> PagePump::move_last_page(const Lane& lane) const {
  std::string page(page_size_, '\0');
  if (::read(lane.pages.get(), page.data(), page.size()) <= 0) return false;
  TRY(write_all(lane.to_pipe.get(), page, "a pipe"));
  TRY(sink_.add_pages(lane.cpu, lane.from_pipe.get(), page.size()));
  return true;
}

Result<void> PagePump::run(const Lane& lane) const {
  constexpr int kLongestWaitMs = 500;
  for (;;) {
    std::array<pollfd, 2> watched{{{lane.pages.get(), POLLIN, 0}, {end_.get(), POLLIN, 0}}};
    const bool is_quiet = ::poll(watched.data(), watched.size(), kLongestWaitMs) == 0;
    if (watched[1].revents != 0) break;
    // A kernel may wake the thread for less than a page.
    if (!TRY(move_full_pages(lane)) && !is_quiet) ::poll(&watched[1], 1, 1);
    while (is_quiet && TRY(move_full_pages(lane))) {
    }
    if (is_quiet) TRY(move_last_page(lane));
  }
  while (TRY(move_full_pages(lane)) || TRY(move_last_page(lane))) {
  }
  return {};
}

Result<void> PagePump::finish() {
  ::eventfd_write(end_.get(), 1);
  Result<void> outcome;
  for (Lane& lane : lanes_) {
    if (lane.thread.joinable()) lane.thread.join();
    if (outcome) outcome = lane.status;
  }
  lanes_.clear();
  return outcome;
}

}  // namespace sonde::ftrace
