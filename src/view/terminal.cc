#include "view/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/fd.h"
#include "base/progress.h"

namespace sonde {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

class PagingSink : public Sink {
 public:
  PagingSink(int fd, size_t rows) : fd_(fd), rows_(rows) {}
  ~PagingSink() override {
    if (pager_ != nullptr) ::pclose(pager_);
  }

 private:
  // The first block is either all of the text or far more than a screen, so it decides whether to page.
  Result<void> emit(std::string_view block) override {
    if (std::exchange(first_, false) && static_cast<size_t>(std::ranges::count(block, '\n')) >= rows_)
      start_pager();
    return write_all(pager_ != nullptr ? ::fileno(pager_) : fd_, block, "to the terminal");
  }

  void start_pager() {
    Progress::give_way(fd_);
    const std::string command =
        fmt::format(R"(exec >&{}; export LESS="${{LESS-FRSX}}"; PAGER=${{PAGER:-less}}; )"
                    R"(command -v "${{PAGER%% *}}" >/dev/null || PAGER=cat; eval "$PAGER")",
                    fd_);
    // $PAGER is a shell command, and no traced text is in it.
    pager_ = ::popen(command.c_str(), "we");  // NOLINT(bugprone-command-processor)
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGINT, SIG_IGN);
  }

  int fd_;
  size_t rows_;
  bool first_ = true;
  FILE* pager_ = nullptr;
};

}  // namespace

std::optional<Screen> screen_of(int fd) {
  winsize size{};
  if (::isatty(fd) == 0 || ::ioctl(fd, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return Screen{size.ws_row != 0 ? size.ws_row : 24U, size.ws_col != 0 ? size.ws_col : 80U,
                variable("NO_COLOR").empty() && variable("TERM") != "dumb"};
}

std::string styled(const std::optional<Screen>& screen, Style style, std::string_view text) {
  if (!screen || !screen->colour) return std::string{text};
  constexpr int kCodes[] = {1, 2, 33};  // By Style: bold, faint and yellow.
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<size_t>(style)], text);
}

std::unique_ptr<Sink> paging_sink(int fd, const Screen& screen) {
  return std::make_unique<PagingSink>(fd, screen.rows);
}

}  // namespace sonde
