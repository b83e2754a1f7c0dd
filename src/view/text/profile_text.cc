#include "view/text/profile_text.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "base/text.h"
#include "view/text/histogram.h"
#include "view/text/remarks.h"
#include "view/text/time_text.h"

namespace sonde {
namespace {

constexpr size_t kWidestAlignedName = 56;
constexpr size_t kNarrowestName = 24;
constexpr size_t kFewestRows = 5;

// Cuts out the middle, at character boundaries: long names tend to share their start.
std::string shortened(std::string text, size_t width) {
  if (text.size() <= width) return text;
  size_t head = (width - 3) / 2;
  size_t tail = text.size() - (width - 3 - head);
  while (head > 0 && (text[head] & 0xc0) == 0x80) --head;
  while ((text[tail] & 0xc0) == 0x80) ++tail;
  return text.substr(0, head) + "..." + text.substr(tail);
}

std::string calls_text(uint64_t calls, bool is_lower_bound) {
  return (is_lower_bound ? ">=" : "") + grouped(calls);
}

// The objects whose short name several files share.
std::set<std::string_view> ambiguous_objects(const Profile& profile) {
  std::map<std::string_view, std::string_view> paths;
  std::set<std::string_view> ambiguous;
  for (const Function& function : profile.functions) {
    if (!function.path.empty() &&
        paths.try_emplace(function.object, function.path).first->second != function.path) {
      ambiguous.insert(function.object);
    }
  }
  return ambiguous;
}

class ProfileText {
 public:
  ProfileText(Sink& out, const Profile& profile, const Presentation& presentation,
              const std::optional<Screen>& screen)
      : out_(out), profile_(profile), run_(profile.run), presentation_(presentation), screen_(screen) {}

  void write() {
    const std::vector<Remark> footer =
        remarks(profile_, presentation_.limit ? *presentation_.limit != 0 : screen_.has_value());
    const std::map<FunctionId, FunctionTotals> all = combined_totals(profile_);
    uint64_t calls = 0;
    bool has_lower_bounds = false;
    for (const auto& [function, totals] : all) {
      calls += totals.calls;
      has_lower_bounds |= profile_.functions[function].is_lower_bound;
      has_errors_ |= totals.self_error_ns != 0 || totals.total_error_ns != 0;
    }
    calls_width_ = std::max<size_t>(calls_text(calls, has_lower_bounds).size(), 7);
    limit_ = presentation_.limit.value_or(screen_ ? rows_that_fit(*screen_, footer) : 0);
    if (limit_ == 0) limit_ = SIZE_MAX;

    write_title(calls, all.size());
    for (const ThreadProfile& thread : profile_.threads) {
      if (thread.totals.empty()) continue;
      out_.write("\n");
      if (run_.per_thread)
        line(Style::heading,
             fmt::format("{} (pid {}, tid {})", printable(thread.name), thread.pid, thread.tid));
      if (presentation_.tree)
        write_tree(thread.tree);
      else
        write_table(thread);
      if (run_.has_histograms) write_histograms(thread);
    }
    if (!footer.empty()) out_.write("\n");
    for (const Remark& remark : footer) line(remark.style, remark.text);
  }

 private:
  void line(Style style, std::string_view text) { out_.print("{}\n", styled(screen_, style, text)); }

  bool fitted() const { return screen_ && !presentation_.limit; }

  std::string object_of(const Function& function) const {
    return printable(ambiguous_.contains(function.object) && !function.path.empty() ? function.path
                                                                                    : function.object);
  }

  size_t rows_that_fit(const Screen& screen, const std::vector<Remark>& footer) const {
    const size_t threads = std::max<size_t>(profile_.threads.size(), 1);
    size_t used = 4 + threads * (run_.per_thread ? 4 : 3);
    for (const Remark& remark : footer) used += remark.text.size() / screen.columns + 1;
    return std::max((screen.rows - std::min(used, screen.rows)) / threads, kFewestRows);
  }

  void write_title(uint64_t calls, size_t functions) {
    std::string title = run_.has_calls ? fmt::format("{} of ", counted(calls, "call")) : "";
    title += counted(functions, "function");
    if (run_.elapsed_ns > 0) title += " in " + duration_text(static_cast<double>(run_.elapsed_ns));
    if (!run_.command.empty()) title += ": " + printable(shell_words(run_.command));
    line(Style::heading, screen_ ? shortened(title, std::max<size_t>(screen_->columns, 60)) : title);
  }

  // The figures of one line, each with the gap after it. Where there were samples, the first two times have
  // a column for their errors.
  std::string figures(std::string_view calls, const TimeText& total, const TimeText& self,
                      std::string_view mean = {}, std::string_view max = {}) const {
    std::string text = run_.has_calls ? fmt::format("{:>{}}  ", calls, calls_width_) : "";
    if (!run_.has_times) return text;
    const int width = has_errors_ ? 8 : 7;
    for (const TimeText* time : {&total, &self}) {
      text += fmt::format("{:>{}} ", time->time, width);
      text += has_errors_ ? fmt::format("{:>4} ", time->error) : " ";
    }
    if (!mean.empty() && run_.has_calls) text += fmt::format("{:>{}}  ", mean, width);
    if (!max.empty() && run_.has_max) text += fmt::format("{:>{}}  ", max, width);
    return text;
  }

  std::string table_figures(const Function& function, const FunctionTotals& totals) const {
    const TimeTexts times{totals};
    return figures(calls_text(totals.calls, function.is_lower_bound), times.total, times.self,
                   times.mean.time, times.max.time);
  }

  void write_table(const ThreadProfile& thread) {
    std::vector<FunctionRow> rows =
        sorted_rows(profile_, thread.totals, presentation_.sort.value_or(SortKey::self));
    const size_t hidden = rows.size() - std::min(rows.size(), limit_);
    rows.resize(rows.size() - hidden);
    const std::string heading = figures("calls", {"total", "+/-"}, {"self", "+/-"}, "mean", "max");
    size_t name_width = std::string_view{"function"}.size();
    size_t object_width = 0;
    for (const FunctionRow& row : rows) {
      name_width = std::max(name_width, printable(row.function->name).size());
      object_width = std::max(object_width, object_of(*row.function).size());
    }
    // A screenful must not wrap. Anywhere else, a long name only pushes its object to the right.
    const size_t room =
        fitted() ? std::max(screen_->columns, heading.size() + 28) - heading.size() - 2 : SIZE_MAX;
    object_width = std::min(object_width, room / 3);
    name_width =
        std::min(name_width, fitted() ? room - std::max<size_t>(object_width, 6) : kWidestAlignedName);

    line(Style::heading, fmt::format("{}{:<{}}  object", heading, "function", name_width));
    for (const auto& [function, totals] : rows) {
      out_.print("{}{:<{}}  {}\n", table_figures(*function, totals),
                 shortened(printable(function->name), fitted() ? name_width : SIZE_MAX), name_width,
                 styled(screen_, Style::faint,
                        shortened(object_of(*function), fitted() ? room - name_width : SIZE_MAX)));
    }
    write_hidden(hidden, "more function");
  }

  void write_histograms(const ThreadProfile& thread) {
    std::vector<FunctionRow> rows =
        sorted_rows(profile_, thread.totals, presentation_.sort.value_or(SortKey::self));
    rows.resize(std::min(rows.size(), limit_));
    for (const auto& [function, totals] : rows) {
      if (totals.durations.empty()) continue;
      out_.write("\n");
      line(Style::heading, fmt::format("{} ({})", printable(function->name), object_of(*function)));
      write_histogram(out_, totals.durations, calls_width_);
      out_.print("  median {}, 99th percentile {}\n",
                 duration_text(static_cast<double>(totals.percentile_ns(50))),
                 duration_text(static_cast<double>(totals.percentile_ns(99))));
    }
  }

  void write_hidden(size_t hidden, std::string_view what) {
    if (hidden > 0) line(Style::faint, fmt::format("... and {}; --limit 0 shows all", counted(hidden, what)));
  }

  // Each node's inclusive time, or its inclusive calls if there are no times. A parent is never lighter.
  std::vector<int64_t> weights(const CallTree& tree) const {
    if (run_.has_times) return tree.inclusive_ns();
    std::vector<int64_t> calls(tree.size());
    for (NodeId id = tree.size() - 1; id > 0; --id) {
      calls[id] += static_cast<int64_t>(tree[id].calls);
      calls[tree[id].parent] += calls[id];
    }
    return calls;
  }

  double sort_value(const CallTree::Node& node, int64_t weight) const {
    switch (presentation_.sort.value_or(SortKey::total)) {
      case SortKey::calls: return static_cast<double>(node.calls);
      case SortKey::self: return static_cast<double>(node.self_ns);
      case SortKey::mean:
        return static_cast<double>(weight) / static_cast<double>(std::max<uint64_t>(node.calls, 1));
      default: return static_cast<double>(weight);
    }
  }

  void write_tree(const CallTree& tree) {
    const std::vector<int64_t> weight = weights(tree);
    // The heaviest nodes always form a tree, since a tie goes to the parent.
    const auto heavier = [&](NodeId a, NodeId b) {
      return std::tuple{weight[a], b} > std::tuple{weight[b], a};
    };
    std::vector<NodeId> nodes(tree.size() - 1);
    std::iota(nodes.begin(), nodes.end(), 1);
    const size_t shown = std::min(nodes.size(), limit_);
    if (shown < nodes.size())
      std::ranges::nth_element(nodes, nodes.begin() + static_cast<ptrdiff_t>(shown), heavier);

    line(Style::heading, figures("calls", {"total", "+/-"}, {"self", "+/-"}) + "function");
    const auto before = [&](NodeId a, NodeId b) {
      return sort_value(tree[a], weight[a]) > sort_value(tree[b], weight[b]);
    };
    tree.walk(before, [&](std::span<const NodeId> path) {
      if (out_.failed() || (shown < nodes.size() && !heavier(path.back(), nodes[shown]))) return false;
      const CallTree::Node& node = tree[path.back()];
      const Function& function = profile_.functions[node.function];
      const auto time = [&](int64_t value, float error) {
        // Where there were samples, the folded calls have their time on other paths.
        const bool is_folded =
            run_.sampling && profile_.functions[tree[path.front()].function].name == kFoldedName;
        const bool is_known = (function.untimed_reason.empty() && !is_folded) || value != 0;
        return is_known ? time_text(static_cast<double>(value), error) : TimeText{"-"};
      };
      std::string text =
          figures(has_calls(run_, node) ? calls_text(node.calls, function.is_lower_bound) : "-",
                  time(weight[path.back()], node.total_error_ns), time(node.self_ns, node.self_error_ns));
      // On a screen, the depth is given as a number once the indentation would crowd out the name.
      const size_t room =
          fitted() ? std::max(screen_->columns, text.size() + 2 * kNarrowestName) - text.size() : SIZE_MAX;
      const size_t depth = path.size() - 1;
      const size_t indent = std::min(2 * depth, room - kNarrowestName);
      text += fmt::format("{:>{}}", indent < 2 * depth ? fmt::format("{}> ", depth) : "", indent);
      out_.print("{}{}\n", text, shortened(printable(function.name), room - indent));
      return true;
    });
    write_hidden(nodes.size() - shown, "lighter path");
  }

  Sink& out_;
  const Profile& profile_;
  const RunFacts& run_;
  const Presentation& presentation_;
  const std::optional<Screen>& screen_;
  const std::set<std::string_view> ambiguous_ = ambiguous_objects(profile_);
  size_t calls_width_ = 0;
  size_t limit_ = 0;
  bool has_errors_ = false;
};

}  // namespace

void write_profile_text(Sink& out, const Profile& profile, const Presentation& presentation,
                        const std::optional<Screen>& screen) {
  ProfileText{out, profile, presentation, screen}.write();
}

}  // namespace sonde
