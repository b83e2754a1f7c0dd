#include "view/browser.h"

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <memory>

#include "base/progress.h"
#include "base/text.h"

#define NCURSES_NOMACROS
#include <curses.h>

namespace sonde {
namespace {

constexpr const char* kHelp =
    "Arrows: move, unfold, fold   e: unfold all   /: search   Tab: next event   q: quit";
constexpr int kEscape = 27;

struct Line {
  std::string text;
  size_t depth = 0;
  std::shared_ptr<const Branch> beneath;  // Null if there is nothing to unfold.
  bool is_open = false;
};

// One event's rows, as far as they are unfolded.
class Page {
 public:
  Page(const Stacks& stacks, const StackSet& set, const SampleTableStyle& style)
      : stacks_(stacks), set_(set), style_(style), table_(stacks, set, style) {
    search("");
  }

  void search(const std::string& text) {
    lines_.clear();
    chosen_ = top_ = 0;
    sought_ = text;
    const bool has_chains = set_.has_chains && style_.chains.layout != ChainStyle::Layout::none;
    for (const SampleRow& row : table_.rows()) {
      if (std::ranges::none_of(row.cells,
                               [&](const std::string& cell) { return cell.find(text) != std::string::npos; }))
        continue;
      lines_.push_back({table_.line_of(row), 0, {std::shared_ptr<void>{}, has_chains ? &row.all : nullptr}});
    }
  }

  void press(int key) {
    if (lines_.empty()) return;
    const size_t last = lines_.size() - 1;
    switch (key) {
      case KEY_UP:
      case 'k': chosen_ -= chosen_ > 0 ? 1 : 0; break;
      case KEY_DOWN:
      case 'j': chosen_ = std::min(chosen_ + 1, last); break;
      case KEY_PPAGE: chosen_ -= std::min(chosen_, height()); break;
      case KEY_NPAGE:
      case ' ': chosen_ = std::min(chosen_ + height(), last); break;
      case KEY_HOME: chosen_ = 0; break;
      case KEY_END: chosen_ = last; break;
      case KEY_RIGHT: unfold(chosen_); break;
      case KEY_LEFT:
        if (lines_[chosen_].is_open) return fold(chosen_);
        return go_to_parent();
      case '\n':
      case '+':
        if (lines_[chosen_].is_open) return fold(chosen_);
        return unfold(chosen_);
      case 'e':
        for (size_t i = chosen_; i < end_of(chosen_); ++i) unfold(i);
        break;
      default: break;
    }
  }

  void draw(const std::string& status) {
    top_ = std::clamp(top_, chosen_ - std::min(chosen_, height() - 1), chosen_);
    erase();
    put(0,
        fmt::format("{}, Event count (approx.): {}{}", table_.title(), set_.total().weight,
                    sought_.empty() ? "" : ", Search: " + printable(sought_)),
        A_REVERSE);
    put(1, "  " + table_.headings(), A_BOLD);
    for (size_t i = top_; i < std::min(lines_.size(), top_ + height()); ++i) {
      const Line& line = lines_[i];
      char mark = ' ';
      if (line.beneath) mark = line.is_open ? '-' : '+';
      put(static_cast<int>(i - top_) + 2, fmt::format("{:{}}{} {}", "", line.depth * 3, mark, line.text),
          i == chosen_ ? A_REVERSE : A_NORMAL);
    }
    put(LINES - 1, status, A_REVERSE);
    refresh();
  }

 private:
  static size_t height() { return static_cast<size_t>(std::max(LINES - 3, 1)); }

  static void put(int row, const std::string& text, attr_t style) {
    auto size = std::min(text.size(), static_cast<size_t>(COLS));
    while (size > 0 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;
    attrset(static_cast<int>(style));
    mvhline(row, 0, ' ' | style, COLS);
    mvaddnstr(row, 0, text.c_str(), static_cast<int>(size));
  }

  size_t end_of(size_t index) const {
    size_t end = index + 1;
    while (end < lines_.size() && lines_[end].depth > lines_[index].depth) ++end;
    return end;
  }

  void go_to_parent() {
    for (const size_t depth = lines_[chosen_].depth; depth > 0 && lines_[chosen_].depth >= depth;) --chosen_;
  }

  void fold(size_t index) {
    lines_.erase(lines_.begin() + static_cast<ptrdiff_t>(index) + 1,
                 lines_.begin() + static_cast<ptrdiff_t>(end_of(index)));
    lines_[index].is_open = false;
  }

  std::vector<Branch> heavy_branches(const Branch& from) const {
    std::vector<Branch> branches = branches_of(set_, from, style_.order.toward);
    std::erase_if(branches, [&](const Branch& branch) {
      return table_.percent(branch.amount) < style_.chains.least_percent;
    });
    return branches;
  }

  // A run of frames without siblings unfolds in one step.
  void unfold(size_t index) {
    if (!lines_[index].beneath || std::exchange(lines_[index].is_open, true)) return;
    std::vector<Line> added;
    for (std::vector<Branch> branches = heavy_branches(*lines_[index].beneath); !branches.empty();) {
      std::vector<Branch> next;
      for (Branch& branch : branches) {
        next = heavy_branches(branch);
        const bool goes_on = branches.size() == 1 && next.size() == 1;
        Line& line =
            added.emplace_back(Line{fmt::format("{:6.2f}% {}", table_.percent(branch.amount),
                                                printable(stacks_.frames[branch.frame].name_and_source())),
                                    lines_[index].depth + 1});
        if (!goes_on && !next.empty()) line.beneath = std::make_shared<Branch>(std::move(branch));
        if (!goes_on) next.clear();
      }
      branches = std::move(next);
    }
    lines_.insert(lines_.begin() + static_cast<ptrdiff_t>(index) + 1, added.begin(), added.end());
    // A row's chains begin with its own function, so if that is all that appeared, it is unfolded too.
    if (lines_[index].depth == 0 && added.size() == 1) unfold(index + 1);
  }

  const Stacks& stacks_;
  const StackSet& set_;
  const SampleTableStyle& style_;
  SampleTable table_;
  std::vector<Line> lines_;
  size_t chosen_ = 0;
  size_t top_ = 0;
  std::string sought_;
};

// The rows narrow with each key. Escape brings them all back.
void ask_and_search(Page& page) {
  for (std::string text;;) {
    page.search(text);
    page.draw("Search: " + printable(text));
    const int key = getch();
    if (key == '\n' || key == ERR) return;
    if (key == kEscape) return page.search("");
    const bool erases = key == KEY_BACKSPACE || key == 127 || key == '\b';
    if (erases && !text.empty()) text.pop_back();
    if (!erases && key >= ' ' && key <= UINT8_MAX) text += static_cast<char>(key);
  }
}

}  // namespace

Result<void> browse_samples(const Stacks& stacks, const SampleTableStyle& style) {
  std::deque<Page> pages;
  for (const StackSet& set : stacks.sets) {
    if (!set.stacks().empty()) pages.emplace_back(stacks, set, style);
  }
  std::setlocale(LC_CTYPE, "");
  Progress::give_way(STDOUT_FILENO);
  SCREEN* screen = pages.empty() ? nullptr : newterm(nullptr, stdout, stdin);
  if (screen == nullptr) return error("this terminal cannot show the browser");
  cbreak();
  noecho();
  keypad(stdscr, true);
  set_escdelay(50);
  curs_set(0);
  for (size_t shown = 0;;) {
    Page& page = pages[shown % pages.size()];
    page.draw(kHelp);
    const int key = getch();
    if (key == 'q' || key == ERR) break;
    switch (key) {
      case '\t': ++shown; break;
      case '/': ask_and_search(page); break;
      case kEscape: page.search(""); break;
      default: page.press(key);
    }
  }
  endwin();
  delscreen(screen);
  return {};
}

}  // namespace sonde
