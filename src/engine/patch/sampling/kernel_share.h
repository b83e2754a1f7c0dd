// Keeps ptrace's samples from favouring the kernel.
//
// An interrupt takes microseconds to reach its thread, which stops sooner if it enters the kernel meanwhile.
// So where page faults or system calls are frequent, far too many samples fall on them. The kernel's own
// account of the thread's time there is coarse but has no such bias, and the samples' weights are scaled down
// to it.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace sonde::patch {

class KernelShare {
 public:
  using Steady = std::chrono::steady_clock;

  bool needs_account(Steady::time_point now) const {
    return now >= accounted_at_ + std::chrono::milliseconds{10};
  }
  void set_account(double kernel_ns, Steady::time_point now) {
    if (!first_account_ns_) first_account_ns_ = kernel_ns;
    accounted_ns_ = kernel_ns - *first_account_ns_;
    accounted_at_ = now;
  }

  // How much of this weight a sample in the kernel keeps.
  double keep(double ns) {
    constexpr double kAccountStepNs = 10e6;  // The account may lag by this much.
    sampled_ns_ += ns;
    return ns * std::min((accounted_ns_ + kAccountStepNs) / (sampled_ns_ + kAccountStepNs / 2), 1.0);
  }

 private:
  std::optional<double> first_account_ns_;
  double accounted_ns_ = 0;
  double sampled_ns_ = 0;
  Steady::time_point accounted_at_;
};

}  // namespace sonde::patch
