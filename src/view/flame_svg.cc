#include "view/flame_svg.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>

#include "view/text/figure_text.h"
#include "view/text/remarks.h"
#include "view/text/time_text.h"

namespace sonde {
namespace {

using Figures = Flame::Figures;

// In pixels.
constexpr double kWidth = 1200;
constexpr double kMargin = 10;
constexpr double kNarrowest = 0.1;
constexpr double kCharacter = 7.25;
constexpr size_t kRow = 17;
constexpr size_t kHeading = 58;

constexpr size_t kMostRows = 2000;
constexpr auto kLineLength = static_cast<size_t>((kWidth - 2 * kMargin) / kCharacter);

constexpr std::string_view kEmpty = "Nothing was recorded.";
constexpr std::string_view kStyle = R"(<style>
text { font: 12px "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #1b1f24; white-space: pre }
.title { font-size: 15px; font-weight: bold }
.remark { fill: #59636e }
.kernel text { font-style: italic }
g:hover rect { stroke: #1b1f24 }
</style>
)";

// XML has no way to write U+FFFE and U+FFFF, which printable() lets through.
std::string xml_text(std::string_view text) {
  return absl::StrReplaceAll(printable(text), {{"&", "&amp;"},
                                               {"<", "&lt;"},
                                               {">", "&gt;"},
                                               {"\xef\xbf\xbe", R"(\xef\xbf\xbe)"},
                                               {"\xef\xbf\xbf", R"(\xef\xbf\xbf)"}});
}

// How many bytes of the text fit in the columns. A character of three bytes or more is taken to be wide.
size_t fitting_bytes(std::string_view text, size_t columns) {
  size_t used = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    if ((byte & 0xc0) != 0x80) used += byte >= 0xe0 ? 2 : 1;
    if (used > columns) return at;
  }
  return text.size();
}

std::string fitted(std::string_view raw, size_t columns) {
  std::string text = printable(raw);
  if (fitting_bytes(text, columns) == text.size()) return text;
  return columns < 3 ? "" : text.substr(0, fitting_bytes(text, columns - 1)) + "…";
}

std::string rgb(double red, double green, double blue) {
  return fmt::format("#{:02x}{:02x}{:02x}", std::lround(red), std::lround(green), std::lround(blue));
}

// The shade comes from a hash of the name, so that a function looks the same wherever it is.
std::string colour_of_kind(const Flame::Entry& function) {
  const double shade = static_cast<double>(std::hash<std::string>{}(function.name) % 64) / 64;
  switch (function.kind) {
    case Flame::Kind::program: return rgb(248, 158 + 56 * shade, 104 + 16 * shade);
    case Flame::Kind::kernel: return rgb(128 + 24 * shade, 186 + 30 * shade, 232);
    case Flame::Kind::label: break;
  }
  return rgb(212, 216, 221);
}

std::string colour_of_change(const Figures& figures) {
  const double change = static_cast<double>(change_of(figures)) /
                        static_cast<double>(std::max({figures[kNew], figures[kOld], uint64_t{1}}));
  const double size = std::abs(change);
  return change > 0 ? rgb(226 + 24 * size, 226 - 116 * size, 226 - 126 * size)
                    : rgb(226 - 136 * size, 226 - 66 * size, 226 + 24 * size);
}

struct Picture {
  std::string title;
  std::string subtitle;
  std::vector<std::string> remarks;
  std::function<std::string(const Flame::Entry&, const Figures& total)> colour;
  std::function<std::string(const Figures& total, const Figures& self, Flame::Errors errors)> figures;
};

class FlameSvg {
 public:
  FlameSvg(Sink& out, const Flame& flame, Picture picture)
      : out_(out), flame_(flame), picture_(std::move(picture)), totals_(flame.totals()) {}

  void write() {
    lay_out();
    const std::vector<std::string> lines = remark_lines();
    const size_t floor = kHeading + rows_ * kRow;
    const size_t height = floor + (lines.size() + 1) * kRow;
    out_.print(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} {1}\">\n{2}"
        "<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n",
        kWidth, height, kStyle);
    write_line("title", 24, fitted(picture_.title, kLineLength * 12 / 15));
    write_line("remark", 44, fitted(picture_.subtitle, kLineLength));
    for (const Box& box : boxes_) write_box(box, floor - (box.depth + 1) * kRow);
    for (size_t i = 0; i < lines.size(); ++i) write_line("remark", floor + (i + 1) * kRow + 4, lines[i]);
    out_.write("</svg>\n");
  }

 private:
  struct Box {
    NodeId node;
    size_t depth;
    double left;
  };

  double width_of(NodeId id) const {
    return (kWidth - 2 * kMargin) * static_cast<double>(totals_[id][0]) /
           static_cast<double>(totals_[CallTree::kRoot][0]);
  }

  const Flame::Entry& function_of(NodeId id) const {
    return id == CallTree::kRoot ? root_ : flame_.functions[flame_.tree[id].function];
  }

  void lay_out() {
    if (totals_[CallTree::kRoot][0] == 0) {
      picture_.remarks.emplace_back(kEmpty);
      return;
    }
    boxes_.push_back({CallTree::kRoot, 0, kMargin});
    std::vector<double> next{kMargin};  // Where the next frame begins at each depth, from depth 1.
    bool is_too_deep = false;
    const auto by_name = [&](NodeId a, NodeId b) { return function_of(a).name < function_of(b).name; };
    flame_.tree.walk(by_name, [&](std::span<const NodeId> path) {
      next.resize(path.size());
      const double width = width_of(path.back());
      const double left = std::exchange(next.back(), next.back() + width);
      if (width < kNarrowest) return false;
      is_too_deep |= path.size() > kMostRows;
      if (path.size() > kMostRows) return false;
      next.push_back(left);
      boxes_.push_back({path.back(), path.size(), left});
      return true;
    });
    rows_ = std::ranges::max(boxes_, {}, &Box::depth).depth + 1;
    const auto weighed = std::ranges::count_if(totals_, [](const Figures& total) { return total[0] != 0; });
    if (const size_t hidden = static_cast<size_t>(weighed) - boxes_.size())
      picture_.remarks.push_back(
          fmt::format("Not drawn: {} narrower than a tenth of a pixel{}. HTML output can zoom in.",
                      counted(hidden, "frame"), is_too_deep ? " or deeper than " + grouped(kMostRows) : ""));
  }

  std::vector<std::string> remark_lines() const {
    std::vector<std::string> lines;
    for (const std::string& remark : picture_.remarks) {
      const std::string text = printable(remark);
      for (std::string_view rest = text; !rest.empty();) {
        size_t length = fitting_bytes(rest, kLineLength);
        if (const size_t blank = rest.rfind(' ', length); length < rest.size() && blank != rest.npos)
          length = blank + 1;
        lines.emplace_back(rest.substr(0, length));
        rest.remove_prefix(length);
      }
    }
    return lines;
  }

  void write_line(std::string_view style, size_t baseline, std::string_view text) {
    out_.print("<text class=\"{}\" x=\"{}\" y=\"{}\">{}</text>\n", style, kMargin, baseline, xml_text(text));
  }

  void write_box(const Box& box, size_t top) {
    const Flame::Entry& function = function_of(box.node);
    const double width = width_of(box.node);
    const std::string object = function.object.empty() ? "" : fmt::format(" ({})", function.object);
    out_.print(
        R"(<g{}><title>{}&#10;{}</title><rect x="{:.2f}" y="{}" width="{:.2f}" height="{}" fill="{}"/>)",
        function.kind == Flame::Kind::kernel ? R"( class="kernel")" : "", xml_text(function.name + object),
        xml_text(picture_.figures(totals_[box.node], flame_.self[box.node], flame_.errors_of(box.node))),
        box.left, top, width > 3 ? width - 0.5 : width, kRow - 1,
        picture_.colour(function, totals_[box.node]));
    const std::string label =
        fitted(function.name, static_cast<size_t>(std::max(width - 5, 0.0) / kCharacter));
    if (!label.empty())
      out_.print(R"(<text x="{:.2f}" y="{}">{}</text>)", box.left + 3, top + 12, xml_text(label));
    out_.write("</g>\n");
  }

  Sink& out_;
  const Flame& flame_;
  Picture picture_;
  const std::vector<Figures> totals_;
  const Flame::Entry root_{"all", {}, Flame::Kind::label};
  std::vector<Box> boxes_;
  size_t rows_ = 0;
};

}  // namespace

void write_flame_svg(Sink& out, const Profile& profile) {
  const RunFacts& run = profile.run;
  const Flame flame = flame_of(profile);
  const Measure& measure = flame.measures.front();
  const uint64_t whole = flame.whole()[0];
  Picture picture{run.file.empty() ? "Flame graph" : run.file,
                  fmt::format("{}: {}", measure.name, figure_text(whole, measure))};
  if (!run.command.empty()) picture.title = shell_words(run.command);
  if (run.stacks && !run.stacks->are_samples) picture.subtitle.insert(0, run.stacks->event + ", ");
  if (!run.host.empty()) picture.subtitle += ", on " + run.host;
  if (!run.kernel.empty()) picture.subtitle += ", Linux " + run.kernel;
  if (std::ranges::count(flame.functions, Flame::Kind::kernel, &Flame::Entry::kind) > 0)
    picture.subtitle += ". The kernel is blue.";
  for (Remark& caveat : caveats(run.losses, run.notes)) picture.remarks.push_back(std::move(caveat.text));
  if (!run.skipped.empty())
    picture.remarks.push_back(counted(run.skipped.size(), "function") + " skipped, as unsafe to probe.");
  picture.colour = [](const Flame::Entry& function, const Figures&) { return colour_of_kind(function); };
  if (!flame.errors.empty()) picture.remarks.push_back(sampling_remark(profile));
  const auto shown = [&](uint64_t figure, float error) {
    return error > 0 ? time_text(static_cast<double>(figure), error).joined() : figure_text(figure, measure);
  };
  picture.figures = [&](const Figures& total, const Figures& self, Flame::Errors errors) {
    std::string text = fmt::format("{}: {} ({:.2f}%), self {}", measure.name, shown(total[0], errors.total),
                                   100 * static_cast<double>(total[0]) / static_cast<double>(whole),
                                   shown(self[0], errors.self));
    if (const uint64_t count = run.stacks ? total[1] : self[1]; flame.measures.size() > 1 && count != 0)
      text += fmt::format("; {}: {}", flame.measures[1].name, grouped(count));
    return text;
  };
  FlameSvg{out, flame, std::move(picture)}.write();
}

void write_flame_svg(Sink& out, const Comparison& comparison) {
  const Flame& flame = comparison.flame;
  const Measure& measure = comparison.measure;
  Picture picture{
      fmt::format("{} -> {}", comparison.sides[kOld].file, comparison.sides[kNew].file),
      change_summary(flame.whole(), measure) + ". Widths are the new ones; red grew, and blue shrank.",
      comparison.caveats()};
  const std::vector<Figures> totals = flame.totals();
  uint64_t gone = 0;
  for (NodeId id = 1; id < flame.tree.size(); ++id) gone += totals[id][kNew] == 0 ? flame.self[id][kOld] : 0;
  if (gone != 0)
    picture.remarks.push_back(
        fmt::format("Not drawn: {} of the old profile, on paths that are gone. Swap the files to see them.",
                    figure_text(gone, measure)));
  picture.colour = [](const Flame::Entry&, const Figures& total) { return colour_of_change(total); };
  picture.figures = [&](const Figures& total, const Figures& self, Flame::Errors) {
    return fmt::format("{}, self {}", change_summary(total, measure), change_text(self, measure));
  };
  FlameSvg{out, flame, std::move(picture)}.write();
}

}  // namespace sonde
