#include "view/text/comparison_text.h"

#include <algorithm>

#include "view/text/figure_text.h"

namespace sonde {
namespace {

using TextCells = std::vector<std::string>;

TextCells headings_of(const Comparison& comparison) {
  TextCells cells{"old self", "new self", "change", "", "old total", "new total", "change"};
  if (!comparison.calls.empty()) cells.emplace_back("calls");
  return cells;
}

TextCells cells_of(const Comparison& comparison, FunctionId id) {
  const Measure& measure = comparison.measure;
  const auto& [name, object, kind, self, total] = comparison.flame.functions[id];
  TextCells cells{figure_text(self[kOld], measure),  figure_text(self[kNew], measure),
                  change_text(self, measure),        relative_change_text(self),
                  figure_text(total[kOld], measure), figure_text(total[kNew], measure),
                  change_text(total, measure)};
  if (!comparison.calls.empty()) cells.push_back(change_text(comparison.calls[id], {}));
  return cells;
}

}  // namespace

void write_comparison_text(Sink& out, const Comparison& comparison, std::span<const FunctionId> rows,
                           size_t hidden, const std::optional<Screen>& screen) {
  const auto line = [&](Style style, std::string_view text) {
    out.print("{}\n", styled(screen, style, text));
  };
  for (const size_t side : {kOld, kNew}) {
    const auto& [file, run] = comparison.sides[side];
    out.print("{}: {}{}{}\n", side == kOld ? "old" : "new", printable(file), run.command.empty() ? "" : ": ",
              printable(shell_words(run.command)));
  }
  line(Style::heading, change_summary(comparison.flame.whole(), comparison.measure));
  out.write("\n");

  const TextCells headings = headings_of(comparison);
  std::vector<size_t> widths(headings.size());
  const auto widen = [&](const TextCells& cells) {
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  };
  const auto aligned = [&](const TextCells& cells) {
    std::string text;
    for (size_t i = 0; i < cells.size(); ++i) text += fmt::format("{:>{}}  ", cells[i], widths[i]);
    return text;
  };
  widen(headings);
  for (const FunctionId id : rows) widen(cells_of(comparison, id));
  line(Style::heading, aligned(headings) + "function");
  for (const FunctionId id : rows) {
    const Flame::Entry& function = comparison.flame.functions[id];
    out.print("{}{}{}\n", aligned(cells_of(comparison, id)), printable(function.name),
              function.object.empty() ? "" : "  " + styled(screen, Style::faint, printable(function.object)));
  }
  if (hidden > 0)
    line(Style::faint, fmt::format("... and {}; --limit 0 shows all", counted(hidden, "more function")));
  for (const std::string& caveat : comparison.caveats()) line(Style::warning, "Note: " + printable(caveat));
}

}  // namespace sonde
