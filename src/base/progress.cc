#include "base/progress.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>

#include "base/text.h"
#include "base/thread.h"

namespace sonde {
namespace {

using namespace std::chrono_literals;

std::atomic<bool> is_active;
std::atomic<int> percent;
std::mutex guard;
std::condition_variable ended;
std::thread painter;

void draw(std::string_view line) {
  const std::string text = fmt::format("\r{}\x1b[K", line);
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, text.data(), text.size());
}

void paint(const std::string& work) {
  const auto start = std::chrono::steady_clock::now();
  bool is_shown = false;
  std::unique_lock lock{guard};
  while (!ended.wait_for(lock, is_shown ? 200ms : 1s, [] { return !is_active; })) {
    if (::tcgetpgrp(STDERR_FILENO) != ::getpgrp()) continue;
    const int done = percent;
    const std::string figures =
        fmt::format(": {}{} s", done > 0 && done < 100 ? fmt::format("{}%, ", done) : "",
                    (std::chrono::steady_clock::now() - start) / 1s);
    winsize size{};
    ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    const size_t room = std::max<size_t>(size.ws_col != 0 ? size.ws_col : 80, 30) - figures.size() - 1;
    draw(printable(fmt::format("sonde: {}", work).substr(0, room)).append(figures));
    is_shown = true;
  }
  if (is_shown) draw("");
}

void stop() {
  if (const std::lock_guard lock{guard}; !is_active.exchange(false)) return;
  ended.notify_all();
  if (painter.joinable()) painter.join();
}

}  // namespace

Progress::Progress(std::string work) {
  const char* terminal = std::getenv("TERM");
  stop();
  if (::isatty(STDERR_FILENO) == 0 || (terminal != nullptr && std::string_view{terminal} == "dumb")) return;
  percent = 0;
  is_active = true;
  painter = start_thread([work = std::move(work)] { paint(work); });
}

Progress::~Progress() { stop(); }

void Progress::reach(uint64_t done, uint64_t total) {
  if (is_active && total != 0) percent = static_cast<int>(std::min(done, total) * 100 / total);
}

void Progress::give_way(int fd) {
  struct stat status {};
  // A pipe may lead to a pager.
  if (is_active && (::isatty(fd) != 0 || (::fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode)))) stop();
}

}  // namespace sonde
