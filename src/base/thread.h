// Threads beside the main one, which alone takes signals.
#pragma once

#include <csignal>
#include <functional>
#include <system_error>
#include <thread>

namespace sonde {

// At a limit on threads, the result is not joinable and `work` is not run.
inline std::thread start_thread(std::function<void()> work) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &before);
  std::thread thread;
  try {
    thread = std::thread{std::move(work)};
  } catch (const std::system_error&) {
    thread = {};
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

}  // namespace sonde
