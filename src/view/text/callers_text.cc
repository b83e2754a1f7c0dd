#include "view/text/callers_text.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "model/stacks/branches.h"
#include "view/text/remarks.h"

namespace sonde {
namespace {

struct Node {
  Branch branch;
  size_t depth = 0;
  std::vector<Node> callers;  // The heaviest first. They are found when the node is shown.
  size_t shown = 0;           // How many of the callers are shown.
};

class Tree {
 public:
  Tree(const Stacks& stacks, const StackSet& set)
      : stacks_(stacks), set_(set), root_{trunk_of(set, Toward::callers)} {
    open(root_);
  }

  // Chooses the frames to show, one at a time and the heaviest first. A weight is discounted by its depth, so
  // that a lighter branch's direct caller comes before a heavier branch's distant ones.
  void choose(size_t most_lines, uint64_t deepest, double least_percent) {
    std::multimap<double, Node*, std::greater<>> waiting;
    const auto offer = [&](Node& node) {
      if (node.shown == node.callers.size() || node.depth > deepest) return;
      const double share = percent(node.callers[node.shown].branch.amount);
      if (share >= least_percent) waiting.emplace(share * std::pow(0.8, node.depth), &node);
    };
    size_t lines = 0;
    for (offer(root_); !waiting.empty() && lines < most_lines;) {
      Node& node = *waiting.extract(waiting.begin()).mapped();
      // The first of several callers also adds a "(N more)" line, and the last one replaces that line.
      if (node.shown == 0) ++lines;
      if (node.shown + 1 < node.callers.size()) ++lines;
      Node& next = node.callers[node.shown++];
      open(next);
      offer(node);
      offer(next);
    }
  }

  void write(Sink& out, const std::optional<Screen>& screen) {
    screen_ = screen;
    const Amount& total = root_.branch.amount;
    count_width_ = std::max<size_t>(grouped(total.count).size(), 5);
    constexpr size_t kWidestAlignedWeight = 30;
    weight_width_ =
        std::max(grouped(total.weight).size(), std::min(set_.weight.size(), kWidestAlignedWeight));
    out.print("{}\n",
              styled(screen, Style::heading,
                     fmt::format("{:>7}{}  function", "share", figures("calls", printable(set_.weight)))));
    write_callers(out, root_, "");
  }

  bool is_cut() const { return is_cut_; }

 private:
  void open(Node& node) {
    for (Branch& branch : branches_of(set_, node.branch, Toward::callers))
      node.callers.push_back({std::move(branch), node.depth + 1});
    node.branch.positions = {};
  }

  double percent(const Amount& amount) const {
    const Amount& total = root_.branch.amount;
    return total.weight == 0 ? 100.0 * static_cast<double>(amount.count) / static_cast<double>(total.count)
                             : 100.0 * static_cast<double>(amount.weight) / static_cast<double>(total.weight);
  }

  std::string figures(std::string_view count, std::string_view weight) const {
    const std::string text = fmt::format("  {:>{}}", count, count_width_);
    return set_.weight.empty() ? text : fmt::format("{}  {:>{}}", text, weight, weight_width_);
  }

  void write_line(Sink& out, const Amount& amount, const std::string& prefix, std::string_view text) const {
    out.print("{:6.1f}%{}  {}{}\n", percent(amount), figures(grouped(amount.count), grouped(amount.weight)),
              prefix, text);
  }

  // A sole caller is not indented, so that only a fork in the tree costs width.
  void write_callers(Sink& out, const Node& parent, const std::string& indent) {
    const Node* node = &parent;
    for (; node->shown == 1 && node->callers.size() == 1; node = node->callers.data())
      write_frame(out, node->callers.front(), node, indent);
    const bool is_root = node == &root_;
    const size_t hidden = node->callers.size() - node->shown;
    for (size_t i = 0; i < node->shown; ++i) {
      const bool is_last = i + 1 == node->shown && hidden == 0;
      write_frame(out, node->callers[i], node, is_root ? indent : indent + (is_last ? "`- " : "|- "));
      write_callers(out, node->callers[i], indent + (is_last || is_root ? "   " : "|  "));
    }
    is_cut_ |= hidden != 0;
    if (hidden == 0 || node->shown == 0) return;
    Amount rest;
    for (const Node& caller : std::span{node->callers}.last(hidden)) rest += caller.branch.amount;
    write_line(out, rest, is_root ? indent : indent + "`- ",
               styled(screen_, Style::faint, fmt::format("({} more)", grouped(hidden))));
  }

  void write_frame(Sink& out, const Node& node, const Node* callee, const std::string& prefix) const {
    const Frame& frame = stacks_.frames[node.branch.frame];
    const bool enters_object =
        callee == &root_ || stacks_.frames[callee->branch.frame].object != frame.object;
    std::string text = printable(frame.name_and_source());
    if (enters_object && !frame.object.empty() && !frame.function.starts_with(frame.object + '+'))
      text += "  " + styled(screen_, Style::faint, printable(frame.object));
    if (node.shown == 0 && !node.callers.empty()) text += styled(screen_, Style::faint, " ...");
    write_line(out, node.branch.amount, prefix, text);
  }

  const Stacks& stacks_;
  const StackSet& set_;
  Node root_;
  std::optional<Screen> screen_;
  size_t count_width_ = 0;
  size_t weight_width_ = 0;
  bool is_cut_ = false;
};

}  // namespace

void write_callers(Sink& out, const Stacks& stacks, const CallersStyle& style,
                   const std::optional<Screen>& screen) {
  constexpr size_t kUsualRows = 50;
  constexpr size_t kOtherLines = 7;
  constexpr size_t kFewestLines = 10;
  const std::vector<Remark> remarks = caveats(stacks.run.losses, stacks.run.notes);
  for (const StackSet& set : stacks.sets) {
    const std::string command =
        stacks.run.command.empty() ? "" : ": " + printable(shell_words(stacks.run.command));
    out.print("{} of {} from {}{}\n", counted(set.total().count, "call"), printable(set.event),
              counted(set.stacks().size(), "stack"), command);
    if (set.stacks().empty()) continue;
    out.write("\n");
    const size_t rows =
        std::max(screen ? screen->rows : kUsualRows, kOtherLines + 2 * remarks.size() + kFewestLines);
    Tree tree{stacks, set};
    tree.choose(style.depth || style.least_percent ? SIZE_MAX : rows - kOtherLines - 2 * remarks.size(),
                style.depth.value_or(UINT64_MAX), style.least_percent.value_or(0));
    tree.write(out, screen);
    if (tree.is_cut() && !style.depth && !style.least_percent)
      out.print("{}\n", styled(screen, Style::faint, "Cut to fit; --min-percent 0 shows all"));
  }
  for (const Remark& remark : remarks) out.print("{}\n", styled(screen, remark.style, remark.text));
}

}  // namespace sonde
