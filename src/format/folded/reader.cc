#include "format/folded/reader.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace sonde {
namespace {

constexpr size_t kMostFrames = 1 << 20;  // In one stack.
constexpr size_t kMostNames = 1 << 25;
constexpr size_t kLongestQuote = 200;

struct Line {
  size_t number;
  std::string_view text;
  std::string_view stack;  // Both are empty unless it ends in something like a number.
  std::string_view weight;

  bool has_callers() const { return stack.find(';') != std::string_view::npos; }
};

Line parse_line(size_t number, std::string_view text) {
  const size_t blank = text.find_last_of(" \t");
  const std::string_view weight = text.substr(blank + 1);
  const bool is_numeric = weight.find_first_not_of("0123456789.,'+-eE") == std::string_view::npos &&
                          weight.find_first_of("0123456789") != std::string_view::npos;
  if (blank == std::string_view::npos || !is_numeric) return {number, text};
  return {number, text, trimmed(text.substr(0, blank)), weight};
}

std::optional<double> real_of(std::string_view text) {
  double real = 0;
  return absl::SimpleAtod({text.data(), text.size()}, &real) ? std::optional{real} : std::nullopt;
}

// Passes over blank lines and comments.
template <typename Visit>
Result<void> for_each_line(std::string_view text, Visit visit) {
  const char end = text.find('\n') != std::string_view::npos ? '\n' : '\r';
  for (size_t number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find(end));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    // A byte-order mark may begin any line, since files may have been joined.
    if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
    line = trimmed(line);
    if (!line.empty() && line != "#" && !line.starts_with("# ")) TRY(visit(parse_line(number, line)));
  }
  return {};
}

// Folded stacks have no signature, and people add titles and other lines to them. So a first pass counts the
// kinds of line, to judge whether the file is folded stacks at all, and where they begin.
struct Survey {
  size_t stacks = 0;
  size_t others = 0;
  size_t with_two_numbers = 0;
  size_t first_with_callers = 0;  // The number of the first line with a semicolon in its stack.
  size_t last_other = 0;
  absl::flat_hash_map<std::string_view, size_t> roots;  // Counts the lines of each root with a blank.

  void add(const Line& line) {
    if (line.stack.empty()) {
      ++others;
      last_other = line.number;
      return;
    }
    ++stacks;
    if (first_with_callers == 0 && line.has_callers()) first_with_callers = line.number;
    if (parse_number(parse_line(0, line.stack).weight)) ++with_two_numbers;
    const std::string_view root = line.stack.substr(0, line.stack.find(';'));
    if (root.find(' ') != std::string_view::npos) ++roots[root];
  }

  // Only a list of bare names must be free of other lines, since much text has lines that end in a number.
  bool is_folded() const {
    return first_with_callers == 0 ? stacks > 0 && others <= 1 && roots.size() + others < stacks
                                   : stacks > others || last_other < first_with_callers;
  }

  // "Run of 12 May 2025" has the form of a stack, but it ends in a date and nothing else begins with those
  // words. "GC Thread 500" is a stack.
  bool is_title(const Line& line) const {
    const auto root = roots.find(line.stack);
    const std::optional<uint64_t> number = parse_number(line.weight);
    const bool may_be_date = number ? *number >= 2000 && *number < 2100 : !real_of(line.weight);
    return line.stack.empty() ||
           (may_be_date && line.number < first_with_callers && root != roots.end() && root->second == 1);
  }
};

class FoldedReader {
 public:
  explicit FoldedReader(const Survey& survey) : survey_(survey) {
    stacks_.sets.emplace_back();
    stacks_.origins.number_of({});
  }

  Result<void> add(const Line& line) {
    StackSet& set = stacks_.sets.front();
    if (!has_begun_ && survey_.is_title(line)) {
      titles_.add(line);
      return {};
    }
    has_begun_ = true;
    if (line.stack.empty()) {
      strays_.add(line);
      return {};
    }
    const uint64_t weight = TRY(weight_of(line));
    if (static_cast<size_t>(std::ranges::count(line.stack, ';')) >= kMostFrames)
      return error("line {} has more than the limit of {} frames", line.number, grouped(kMostFrames));
    if (weight == 0) return {};
    frames_.clear();
    for (const std::string_view name : split(line.stack, ';')) {
      if (!trimmed(name).empty()) frames_.push_back(frame_of(trimmed(name)));
    }
    if (frames_.empty()) frames_.push_back(frame_of("[unknown]"));
    if (ids_.size() > kMostNames) return error("it has more than the limit of {} names", grouped(kMostNames));
    std::ranges::reverse(frames_);
    set.add(0, frames_, {weight, weight});
    return {};
  }

  Result<Stacks> take() {
    if (rounding_ > static_cast<double>(sum_) / 100)
      return error(
          "rounding its fractions, as on line {}, would change it by more than 1%; multiply the numbers "
          "first",
          rounded_.first.number);
    titles_.tell(stacks_.run, "taken for a title");
    strays_.tell(stacks_.run, "left out, as no stack with a number");
    rounded_.tell(stacks_.run, "rounded to a whole number");
    return std::move(stacks_);
  }

 private:
  // Lines that were not taken as they stand.
  struct Tally {
    size_t count = 0;
    Line first{};

    void add(const Line& line) {
      if (count++ == 0) first = line;
    }
    void tell(RunFacts& run, std::string_view what) const {
      if (count == 0) return;
      run.notes.push_back(fmt::format("{} {}; the first is line {}: {}", counted(count, "line"), what,
                                      first.number, first.text.substr(0, kLongestQuote)));
    }
  };

  Result<uint64_t> weight_of(const Line& line) {
    std::optional<uint64_t> weight = parse_number(line.weight);
    if (const std::optional<double> real = weight ? std::nullopt : real_of(line.weight); real && *real >= 0) {
      weight = static_cast<uint64_t>(std::round(std::min(*real, 2 * static_cast<double>(kLargestSum))));
      if (const double change = std::abs(*real - std::round(*real)); change > 0) {
        rounded_.add(line);
        rounding_ += change;
      }
    }
    if (!weight)
      return error(
          "line {} ends in {}; a stack's number has no minus sign, and no commas or other separators",
          line.number, line.weight.substr(0, kLongestQuote));
    if (*weight > kLargestSum - sum_)
      return error("by line {} its numbers add up to more than the limit of 2^62", line.number);
    sum_ += *weight;
    return *weight;
  }

  // The endings are those that stackcollapse-perf.pl and the BPF tools add.
  FrameId frame_of(std::string_view name) {
    const auto [place, is_new] = ids_.try_emplace(name);
    if (!is_new) return place->second;
    constexpr size_t kEnding = 4;
    Frame frame{std::string{name}};
    frame.in_kernel = name.size() > kEnding && name.ends_with("_[k]");
    frame.inlined = name.size() > kEnding && name.ends_with("_[i]");
    if (frame.in_kernel || frame.inlined) frame.function.resize(name.size() - kEnding);
    if (frame.in_kernel) frame.object = "[kernel]";
    place->second = stacks_.frames.number_of(std::move(frame));
    return place->second;
  }

  const Survey& survey_;
  Stacks stacks_{{}, true};
  absl::flat_hash_map<std::string_view, FrameId> ids_;
  std::vector<FrameId> frames_;
  Tally titles_, strays_, rounded_;
  uint64_t sum_ = 0;
  double rounding_ = 0;
  bool has_begun_ = false;
};

}  // namespace

Result<std::optional<Stacks>> read_folded(std::string_view text) {
  Survey survey;
  TRY(for_each_line(text, [&](const Line& line) {
    survey.add(line);
    return Result<void>{};
  }));
  if (!survey.is_folded()) return std::optional<Stacks>{};
  if (survey.stacks > 1 && survey.with_two_numbers == survey.stacks)
    return error("each stack has two numbers, as from difffolded.pl; give the two original files to --diff");
  FoldedReader reader{survey};
  TRY(for_each_line(text, [&](const Line& line) { return reader.add(line); }));
  return std::optional{TRY(reader.take())};
}

}  // namespace sonde
