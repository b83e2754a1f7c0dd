#include "format/perftext/scanner.h"

#include "base/progress.h"
#include "base/text.h"

namespace sonde::perf_text {
namespace {

constexpr size_t kDeepestStack = 1 << 20;
constexpr size_t kMostComments = 1 << 12;

bool fills_address_column(std::string_view line, char indent) {
  constexpr size_t kColumns = 16;
  return line.starts_with(indent) && line.size() > kColumns && line[kColumns] != ' ' &&
         (line.size() == kColumns + 1 || line[kColumns + 1] == ' ') &&
         parse_number(trimmed(line.substr(0, kColumns + 1)), 16);
}

// perf script can leave out any field, so a line alone does not always show whether it is a heading, a frame
// or a stray. The scanner opens a sample at each line that may be a heading, and decides only when that
// sample ends, by what followed, whether it was one.
class Scanner {
 public:
  explicit Scanner(const std::function<bool(const ScannedSample&)>& take) : take_(take) {}

  Result<Remainder> run(std::string_view text) {
    const size_t size = text.size();
    const char line_end = text.find('\n') != std::string_view::npos ? '\n' : '\r';
    for (number_ = 1; !text.empty() && !has_stopped_; ++number_) {
      std::string_view line = text.substr(0, text.find(line_end));
      is_whole_ = line.size() < text.size();
      text.remove_prefix(line.size() + (is_whole_ ? 1 : 0));
      if (number_ % 65536 == 0) Progress::reach(size - text.size(), size);
      // A byte-order mark may begin any line, since files may have been joined.
      if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
      while (line.ends_with('\r')) line.remove_suffix(1);
      read_line(line);
      if (sample_.frames.size() > kDeepestStack)
        return error("by line {} a stack has more than the limit of {} frames", number_,
                     grouped(kDeepestStack));
    }
    end_sample();
    return std::move(rest_);
  }

 private:
  void read_line(std::string_view line) {
    const bool follows_blank = std::exchange(is_after_blank_, trimmed(line).empty());
    if (is_after_blank_) return;
    if (line == "#" || line.starts_with("# ")) {
      if (!has_samples_ && rest_.comments.size() < kMostComments) rest_.comments.push_back(line.substr(1));
      return;
    }
    // A heading may be indented, and begin with a command such as "dd", but it never begins with a tab.
    const Heading heading = line.starts_with('\t') ? Heading{} : parse_heading(line);
    if (heading.time_ns) return read_timed(heading, line);
    if (read_frame(line, heading, follows_blank) || read_source(line)) return;
    const bool is_within_stack = is_open_ && !follows_blank && !sample_.frames.empty();
    const bool has_fields = heading.tid || heading.period || !heading.event.empty();
    constexpr size_t kLongestComm = 16;
    if (line.starts_with('\t') || heading.comm.size() > kLongestComm || (is_within_stack && !heading.tid) ||
        (!has_fields && has_timed_headings_))
      return note_stray(line, number_);
    begin_sample(heading, line);
  }

  void read_timed(const Heading& heading, std::string_view line) {
    // These are what the --show-*-events options add.
    if (const size_t record = line.find(": PERF_RECORD_"); record != std::string_view::npos) {
      const std::vector<std::string_view> words = words_of(line.substr(record + 2));
      if (words.size() == 3 && words.front() == "PERF_RECORD_LOST")
        rest_.lost_samples += parse_number(words.back()).value_or(0);
      return;
    }
    has_timed_headings_ = true;
    begin_sample(heading, line);
  }

  bool read_frame(std::string_view line, const Heading& as_heading, bool follows_blank) {
    const std::optional<FrameLine> frame = as_heading.frame ? std::nullopt : parse_frame(line);
    if (!frame) return false;
    const bool is_aligned = fills_address_column(line, '\t');
    // Without stacks, `-F ip,sym` prints a sample on each line.
    const bool is_alone = !has_headings_ && fills_address_column(line, ' ');
    const bool is_sure = is_aligned || is_alone || frame->path || frame->is_inlined;
    const bool is_indented = line.starts_with(' ') || line.starts_with('\t');
    const bool has_room = is_open_ && !sample_.heading.frame;
    if (!is_sure && (!is_indented || !has_room || follows_blank)) return false;
    // The file was cut within this line.
    if (!is_whole_ && !frame->path && !frame->is_inlined && !sample_.frames.empty() &&
        sample_.frames.back().line.path)
      return false;
    // `-F ip,sym` prints no headings, and only blank lines between the stacks.
    if (!has_headings_ && (follows_blank || !is_open_ || is_alone)) {
      end_sample();
      is_open_ = true;
      sample_.text = line;
    } else if (!has_room) {
      return false;
    }
    sample_.frames.push_back({*frame});
    sample_.has_perfs_layout |= is_aligned || is_alone || (frame->path && sample_.heading.tid);
    extend_to(line);
    return true;
  }

  bool read_source(std::string_view line) {
    const bool has_frame = is_open_ && (sample_.heading.frame || !sample_.frames.empty());
    const std::optional<SourceText> source = has_frame ? parse_source(line) : std::nullopt;
    if (!source) return false;
    if (sample_.frames.empty()) {
      sample_.source = source->place;
    } else {
      sample_.frames.back().source = source->place;
      sample_.frames.back().line.is_inlined |= source->is_inlined;
    }
    extend_to(line);
    return true;
  }

  void begin_sample(const Heading& heading, std::string_view line) {
    end_sample();
    is_open_ = has_headings_ = true;
    opened_at_ = number_;
    sample_.heading = heading;
    sample_.text = line;
    const bool has_code = heading.frame && (heading.frame->path || !heading.frame->symbol.empty());
    sample_.has_perfs_layout =
        (heading.time_ns && heading.tid && (has_code || !heading.event.empty())) ||
        (has_code && !heading.event.empty() && (heading.period || heading.frame->path)) ||
        (has_code && !heading.time_ns && heading.event.empty()) ||  // The address had perf's column.
        (heading.tid && heading.cpu && is_tracepoint(heading.event));
  }

  void extend_to(std::string_view line) {
    sample_.text = {sample_.text.data(),
                    static_cast<size_t>(line.data() - sample_.text.data()) + line.size()};
  }

  void end_sample() {
    if (!std::exchange(is_open_, false) || has_stopped_) return;
    const Heading& heading = sample_.heading;
    // Old versions print no time unless one was recorded, and a stack may be empty.
    const bool is_sample = !sample_.frames.empty() || sample_.has_perfs_layout ||
                           (heading.time_ns && (heading.tid || heading.frame)) ||
                           (heading.tid && !heading.event.empty() && heading.event == latest_event_);
    if (is_sample) {
      has_samples_ = true;
      latest_event_ = heading.event;
      has_stopped_ = !take_(sample_);
    } else {
      has_headings_ = has_samples_ && has_headings_;
      note_stray(sample_.text, opened_at_);
    }
    sample_.heading = {};
    sample_.frames.clear();
    sample_.source = {};
    sample_.has_perfs_layout = false;
  }

  void note_stray(std::string_view line, uint64_t number) {
    if (trimmed(line).starts_with("PERF_RECORD_")) return;
    if (rest_.strays++ != 0 && rest_.first_stray_number < number) return;
    rest_.first_stray = trimmed(line);
    rest_.first_stray_number = number;
  }

  const std::function<bool(const ScannedSample&)>& take_;
  Remainder rest_;
  ScannedSample sample_;
  std::string_view latest_event_;
  uint64_t number_ = 0;  // The current line's number.
  uint64_t opened_at_ = 0;
  bool is_whole_ = true;
  bool is_after_blank_ = true;
  bool is_open_ = false;  // A sample has begun, or a line that may be a heading.
  bool has_headings_ = false;
  bool has_timed_headings_ = false;
  bool has_samples_ = false;
  bool has_stopped_ = false;
};

}  // namespace

Result<Remainder> scan(std::string_view text, const std::function<bool(const ScannedSample&)>& take) {
  return Scanner{take}.run(text);
}

}  // namespace sonde::perf_text
