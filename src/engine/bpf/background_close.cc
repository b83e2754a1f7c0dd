#include "engine/bpf/background_close.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/close_all.h"

namespace sonde::bpf {
namespace {

// Reading `go_ahead` gives end-of-file once every other process has closed its copy of the share.
[[noreturn]] void close_share(std::span<const int> share, int go_ahead, int own_writer) {
  ::close(own_writer);
  for (char byte = 0; ::read(go_ahead, &byte, 1) < 0 && errno == EINTR;) {
  }
  for (const int descriptor : share) ::close(descriptor);
  ::_exit(0);
}

}  // namespace

void close_in_background(std::vector<Fd> descriptors) {
  // The kernel serializes about half of the work, so more closers would gain little.
  constexpr size_t kClosers = 4;
  std::array<int, 2> ends{};
  if (descriptors.empty() || ::pipe2(ends.data(), O_CLOEXEC) != 0) return;
  const Fd reader{ends[0]};
  const Fd writer{ends[1]};
  std::array<std::vector<int>, kClosers> shares;
  for (size_t i = 0; i < descriptors.size(); ++i) shares[i % kClosers].push_back(descriptors[i].get());
  std::array<std::vector<int>, kClosers> kept = shares;
  for (std::vector<int>& numbers : kept) {
    numbers.insert(numbers.end(), ends.begin(), ends.end());
    std::ranges::sort(numbers);
  }

  // The closers are grandchildren, so that sonde need not wait for them.
  const pid_t starter = ::fork();
  if (starter == 0) {
    ::setsid();
    ::prctl(PR_SET_NAME, "sonde-detach");
    [[maybe_unused]] const int moved = ::chdir("/");
    for (size_t i = 0; i < kClosers; ++i) {
      if (::fork() != 0) continue;
      close_all_but(kept[i]);
      close_share(shares[i], reader.get(), writer.get());
    }
    ::_exit(0);
  }
  while (starter > 0 && ::waitpid(starter, nullptr, 0) < 0 && errno == EINTR) {
  }
  descriptors.clear();
}

}  // namespace sonde::bpf
