#include "view/text/sample_table_text.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "base/text.h"

namespace sonde {
namespace {

using ChainLayout = ChainStyle::Layout;

// One row's call chains.
class ChainWriter {
 public:
  ChainWriter(Sink& out, const Stacks& stacks, const StackSet& set, const SampleTableStyle& style)
      : out_(out),
        stacks_(stacks),
        set_(set),
        style_(style.chains),
        toward_(style.order.toward),
        total_(set.total().weight + set.left_out.weight) {}

  void write(const Branch& row) {
    const bool is_tree = style_.layout == ChainLayout::graph || style_.layout == ChainLayout::fractal;
    if (style_.layout == ChainLayout::none ||
        (style_.layout != ChainLayout::fractal && !is_heavy(row.amount, total_)))
      return;
    if (is_tree) return write_tree(row);
    write_chains(row);
  }

 private:
  static constexpr std::string_view kMargin = "            ";
  // Branches stop at this indentation, which is wider than any screen.
  static constexpr size_t kLongestPrefix = 4096;

  bool is_heavy(const Amount& amount, uint64_t whole) const {
    return amount.weight >= static_cast<uint64_t>(static_cast<double>(whole) * style_.least_percent / 100);
  }

  std::string value_of(const Amount& amount, uint64_t whole) const {
    if (style_.value != ChainStyle::Value::percent)
      return std::to_string(style_.value == ChainStyle::Value::count ? amount.count : amount.weight);
    return fmt::format(
        "{:.2f}%", whole == 0 ? 0 : 100.0 * static_cast<double>(amount.weight) / static_cast<double>(whole));
  }

  std::string name_of(const Branch& branch) const {
    return printable(stacks_.frames[branch.frame].name_and_source());
  }

  // Writes the frames that all of a branch's stacks share, and returns the branches that follow.
  std::vector<Branch> write_run(const Branch& first, const std::string& opening, const std::string& indent) {
    out_.print("{}{}\n", opening, name_of(first));
    std::vector<Branch> next = branches_of(set_, first, toward_);
    while (next.size() == 1 && next.front().amount.count == first.amount.count) {
      out_.print("{}{}\n", indent, name_of(next.front()));
      next = branches_of(set_, next.front(), toward_);
    }
    return next;
  }

  void write_tree(const Branch& row) {
    std::vector<Branch> top = branches_of(set_, row, toward_);
    std::string prefix{kMargin};
    if (top.size() == 1) {
      out_.print("{}|\n", prefix);
      top = write_run(top.front(), prefix + "---", prefix + "   ");
      prefix += "   ";
    } else if (style_.layout == ChainLayout::graph && !is_heavy(top.front().amount, total_)) {
      return;
    }
    write_branches(std::move(top), prefix, row.amount.weight);
    out_.write("\n");
  }

  void write_branches(std::vector<Branch> branches, const std::string& prefix, uint64_t above) {
    const uint64_t whole = style_.layout == ChainLayout::fractal ? above : total_;
    std::erase_if(branches, [&](const Branch& branch) { return !is_heavy(branch.amount, whole); });
    const uint64_t rest = style_.layout == ChainLayout::fractal ? whole - weight_of(branches) : 0;
    for (const Branch& branch : prefix.size() < kLongestPrefix ? branches : std::span<Branch>{}) {
      const std::string own = prefix + (&branch == &branches.back() && rest == 0 ? ' ' : '|');
      const std::string beneath = own + "          ";
      out_.print("{}|          \n", prefix);
      std::vector<Branch> next =
          write_run(branch, fmt::format("{}--{}--", own, value_of(branch.amount, whole)), beneath);
      const uint64_t weight = weight_of(next);
      write_branches(std::move(next), beneath, weight);
    }
    if (rest != 0 && rest != whole && style_.value == ChainStyle::Value::percent)
      out_.print("{} --{}--[...]\n", prefix, value_of({0, rest}, whole));
  }

  static uint64_t weight_of(const std::vector<Branch>& branches) {
    uint64_t sum = 0;
    for (const Branch& branch : branches) sum += branch.amount.weight;
    return sum;
  }

  void write_chains(const Branch& row) {
    std::map<std::vector<FrameId>, Amount> chains;
    for (const Branch::Position& position : row.positions) {
      const StackSet::Stack& stack = set_.stacks()[position.stack];
      const auto first = stack.frames.begin() + position.next;
      chains[toward_ == Toward::callers ? std::vector<FrameId>{first, stack.frames.end()}
                                        : std::vector<FrameId>{std::reverse_iterator{first + 1},
                                                               stack.frames.rend()}] += stack.amount;
    }
    std::vector<std::pair<std::vector<FrameId>, Amount>> sorted{chains.begin(), chains.end()};
    std::ranges::stable_sort(sorted, std::greater{}, [](const auto& chain) { return chain.second.weight; });
    if (style_.most_chains != 0 && sorted.size() > style_.most_chains) sorted.resize(style_.most_chains);
    for (const auto& [frames, amount] : sorted) {
      if (!is_heavy(amount, total_)) break;
      std::vector<std::string> names;
      for (const FrameId frame : frames) names.push_back(name_of({frame}));
      if (style_.layout == ChainLayout::folded)
        out_.print("{} {}\n", value_of(amount, total_), absl::StrJoin(names, ";"));
      if (style_.layout == ChainLayout::flat)
        out_.print("           {}\n                {}\n\n", value_of(amount, total_),
                   absl::StrJoin(names, "\n                "));
    }
  }

  Sink& out_;
  const Stacks& stacks_;
  const StackSet& set_;
  ChainStyle style_;
  Toward toward_;
  uint64_t total_;
};

}  // namespace

SampleTable::SampleTable(const Stacks& stacks, const StackSet& set, const SampleTableStyle& style)
    : set_(set), style_(style), total_(set.total().weight + set.left_out.weight) {
  style_.order.children &= set.has_chains;
  rows_ = sample_rows(stacks, set, style_.order);
  std::erase_if(rows_, [&](const SampleRow& row) { return percent(row.all.amount) < style.least_percent; });
  if (style.most_rows != 0 && rows_.size() > style.most_rows) {
    rows_past_limit_ = rows_.size() - style.most_rows;
    rows_.resize(style.most_rows);
  }
  // A longer name only pushes the rest of its own row to the right.
  constexpr size_t kWidestAlignedCell = 120;
  for (const SampleKey key : style_.order.keys) widths_.push_back(heading_of(key).size());
  for (SampleRow& row : rows_) {
    for (size_t i = 0; i < widths_.size(); ++i) {
      row.cells[i] = printable(row.cells[i]);
      if (row.cells[i].size() <= kWidestAlignedCell) widths_[i] = std::max(widths_[i], row.cells[i].size());
    }
  }
}

std::string SampleTable::title() const {
  uint64_t count = set_.total().count;
  char unit = ' ';
  for (const char larger : {'K', 'M', 'G'}) {
    if (count <= 1000) break;
    count /= 1000;
    unit = larger;
  }
  if (set_.event.empty()) return std::string{trimmed(fmt::format("Samples: {}{}", count, unit))};
  return fmt::format("Samples: {}{} of event '{}'", count, unit, printable(set_.event));
}

std::string SampleTable::join(const std::vector<std::string>& cells) const {
  std::string line;
  for (size_t i = 0; i < cells.size(); ++i)
    line += fmt::format("  {:{}}", cells[i], i + 1 < cells.size() ? widths_[i] : 0);
  return line;
}

std::string SampleTable::headings(bool as_rule) const {
  const auto figure = [&](std::string_view heading, size_t width) {
    return as_rule ? std::string(width, '.') : fmt::format("{:>{}}", heading, width);
  };
  std::string line = style_.order.children ? fmt::format("{}  {}", figure("Children", 8), figure("Self", 8))
                                           : figure("Overhead", 8);
  if (style_.shows_counts) line += fmt::format("  {}", figure("Samples", 12));
  std::vector<std::string> cells;
  for (size_t i = 0; i < widths_.size(); ++i)
    cells.push_back(as_rule ? std::string(widths_[i], '.') : std::string{heading_of(style_.order.keys[i])});
  return line + join(cells);
}

std::string SampleTable::line_of(const SampleRow& row) const {
  std::string line = fmt::format("{:7.2f}%", percent(row.all.amount));
  if (style_.order.children) line += fmt::format("  {:7.2f}%", percent(row.self));
  if (style_.shows_counts) line += fmt::format("  {:12}", row.self.count);
  return line + join(row.cells);
}

void write_sample_tables(Sink& out, const Stacks& stacks, const SampleTableStyle& style) {
  out.print("#\n# Total Lost Samples: {}\n", stacks.run.losses.count(Loss::lost_samples));
  for (const StackSet& set : stacks.sets) {
    if (set.stacks().empty()) continue;
    const SampleTable table{stacks, set, style};
    const bool has_unit = !set.weight.empty() && set.weight != "period" && set.weight != "count";
    out.print("#\n# {}\n# Event count (approx.): {}{}\n#\n# {}\n# {}\n#\n", table.title(), set.total().weight,
              has_unit ? " " + printable(set.weight) : "", table.headings(), table.headings(true));
    ChainWriter chains{out, stacks, set, style};
    for (const SampleRow& row : table.rows()) {
      if (out.failed()) return;
      out.print("  {}\n", table.line_of(row));
      if (set.has_chains) chains.write(row.all);
    }
    if (table.rows_past_limit() != 0)
      out.print("# ... and {}; --limit 0 shows all\n", counted(table.rows_past_limit(), "more row"));
    out.write("\n\n");
  }
}

}  // namespace sonde
