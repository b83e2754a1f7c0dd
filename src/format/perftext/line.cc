#include "format/perftext/line.h"

#include <algorithm>

#include "base/text.h"

namespace sonde::perf_text {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kBlanks = " \t";

std::string_view first_word(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_first_of(kBlanks));
}

std::string_view last_word(std::string_view text) {
  text = trimmed(text);
  return text.substr(text.find_last_of(kBlanks) + 1);
}

// In these two, `word` must be a view into `text`.
std::string_view text_before(std::string_view text, std::string_view word) {
  return word.empty() ? std::string_view{} : text.substr(0, static_cast<size_t>(word.data() - text.data()));
}
std::string_view text_after(std::string_view text, std::string_view word) {
  return word.empty() ? std::string_view{}
                      : text.substr(static_cast<size_t>(word.data() - text.data()) + word.size());
}

std::optional<uint64_t> address_in(std::string_view word) { return parse_number(word, 16); }

// perf prints -1 for a task or a CPU that it does not know.
std::optional<int32_t> id_in(std::string_view word) {
  if (word == "-1" || word == "-01") return -1;
  const std::optional<uint64_t> id = parse_number(word);
  return id && *id <= INT32_MAX ? std::optional{static_cast<int32_t>(*id)} : std::nullopt;
}

std::optional<uint64_t> time_in(std::string_view word) {
  constexpr uint64_t kSecond = 1'000'000'000;
  const size_t point = word.find('.');
  if (!word.ends_with(':') || point == kNone) return std::nullopt;
  const std::string_view digits = word.substr(point + 1, word.size() - point - 2);
  const std::optional<uint64_t> seconds = parse_number(word.substr(0, point));
  std::optional<uint64_t> fraction = parse_number(digits);
  if (!seconds || !fraction || (digits.size() != 6 && digits.size() != 9) || *seconds >= INT64_MAX / kSecond)
    return std::nullopt;
  return *seconds * kSecond + *fraction * (digits.size() == 6 ? 1000 : 1);
}

// If the text ends in parentheses that stand apart from the word before, this yields where they open.
size_t last_bracket(std::string_view text) {
  if (!text.ends_with(')')) return kNone;
  size_t depth = 0;
  for (size_t at = text.size(); at-- > 0;) {
    if (text[at] == ')') ++depth;
    if (text[at] == '(' && --depth == 0) return at == 0 || kBlanks.find(text[at - 1]) != kNone ? at : kNone;
  }
  return kNone;
}

std::string_view without_offset(std::string_view name) {
  const size_t plus = name.rfind("+0x");
  return plus != kNone && address_in(name.substr(plus + 3)) ? name.substr(0, plus) : name;
}

// Takes the CPU, the ids and the command's name from what stands before the time or the event.
void read_task(std::string_view text, Heading& heading) {
  const auto is_cpu = [](std::string_view word) {
    return word.size() > 4 && word.starts_with('[') && word.ends_with(']') &&
           id_in(word.substr(1, word.size() - 2));
  };
  std::string_view word = last_word(text);
  const auto next = [&] {
    text = text_before(text, word);
    word = last_word(text);
  };
  // `-F +misc` adds a letter for the processor's mode.
  const std::string_view earlier = last_word(text_before(text, word));
  if (word.size() <= 2 && word.find_first_not_of("KUHGgMESp") == kNone &&
      (is_cpu(earlier) || id_in(earlier.substr(earlier.find('/') + 1))))
    next();
  if (is_cpu(word)) {
    heading.cpu = id_in(word.substr(1, word.size() - 2));
    next();
  }
  const size_t slash = word.find('/');
  const std::optional<int32_t> tid = id_in(word.substr(slash + 1));
  const std::optional<int32_t> pid = slash != kNone ? id_in(word.substr(0, slash)) : std::nullopt;
  if (tid && (slash == kNone || pid)) {
    heading.pid = pid;
    heading.tid = tid;
    next();
  }
  heading.comm = trimmed(text);
}

// A tracepoint's text comes first, and perf adds a frame to it only when it is asked to.
void read_trace(std::string_view text, Heading& heading) {
  constexpr size_t kShortestAddress = 4;
  heading.trace = text;
  const size_t bracket = last_bracket(text);
  if (bracket == kNone || (text[bracket + 1] != '/' && text[bracket + 1] != '[')) return;
  std::string_view rest = text.substr(0, bracket);
  rest = text_before(rest, last_word(rest));
  for (std::string_view word; !(word = last_word(rest)).empty(); rest = text_before(rest, word)) {
    if (word.size() < kShortestAddress || !address_in(word)) continue;
    heading.trace = trimmed(text_before(text, word));
    heading.frame = parse_frame(text.substr(text_before(text, word).size()));
    return;
  }
}

void read_sampled_place(std::string_view text, Heading& heading) {
  // A branch has its target after it.
  text = text.substr(0, text.find(") => ") == kNone ? kNone : text.find(") => ") + 1);
  // The address of the data may come before that of the code.
  const std::string_view rest = text_after(text, first_word(text));
  const std::string_view third = first_word(text_after(rest, first_word(rest)));
  const bool has_data = address_in(first_word(text)) && address_in(first_word(rest)) && !third.empty() &&
                        !third.starts_with('(');
  heading.frame = parse_frame(has_data ? rest : text);
}

// With no time or event to go by, an address that follows other fields is told by the width of its column.
std::string_view aligned_address(std::string_view line) {
  constexpr size_t kWidth = 18;
  for (std::string_view rest = text_after(line, first_word(line)), word; !(word = first_word(rest)).empty();
       rest = text_after(rest, word)) {
    if (text_before(rest, word).size() + word.size() == kWidth && rest.starts_with("  ") && address_in(word))
      return word;
  }
  return {};
}

}  // namespace

bool is_tracepoint(std::string_view event) {
  const size_t colon = event.find(':');
  return colon != kNone && event.find('/') == kNone && !event.starts_with("mem:") &&
         event.find_first_not_of("ukhpPGHISDWebR", colon + 1) != kNone;
}

std::optional<FrameLine> parse_frame(std::string_view line) {
  const std::string_view word = first_word(line);
  const std::optional<uint64_t> address = address_in(word);
  if (!address) return std::nullopt;
  FrameLine frame{*address};
  std::string_view rest = trimmed(text_after(line, word));
  for (size_t bracket = 0; !frame.path && (bracket = last_bracket(rest)) != kNone;) {
    const std::string_view within = rest.substr(bracket + 1, rest.size() - bracket - 2);
    // A name may end in brackets of its own, so only a path follows an inlined function's.
    if (frame.is_inlined && !within.starts_with('/')) break;
    if (within == "inlined") {
      frame.is_inlined = true;
    } else {
      frame.path = without_offset(within);
    }
    rest = trimmed(rest.substr(0, bracket));
  }
  frame.symbol = rest == "[unknown]" ? "" : without_offset(rest);
  return frame;
}

Heading parse_heading(std::string_view line) {
  constexpr size_t kMostWordsBefore = 16;  // A command's name has at most eight.
  constexpr size_t kPeriodWidth = 10;
  Heading heading;
  std::string_view time;
  std::string_view event;
  bool follows_number = false;
  std::string_view rest = line;
  for (size_t words = 0; words < kMostWordsBefore && time.empty(); ++words) {
    const std::string_view word = first_word(rest);
    if (word.empty()) break;
    // A name such as "tmux: server" has a colon too, but seldom after a number.
    const std::string_view next = first_word(text_after(rest, word));
    const std::string_view before = trimmed(text_before(line, word));
    const bool is_after_number =
        !before.empty() && (std::isdigit(before.back() & 0xff) != 0 || before.back() == ']');
    const bool may_be_event =
        !before.empty() || next.empty() || address_in(next) || is_tracepoint(word.substr(0, word.size() - 1));
    heading.time_ns = time_in(word);
    if (heading.time_ns) {
      time = word;
    } else if (word.size() > 1 && word.ends_with(':') && may_be_event && !follows_number &&
               (event.empty() || is_after_number)) {
      event = word;
      follows_number = is_after_number;
    }
    rest = text_after(rest, word);
  }

  if (!time.empty()) {
    read_task(text_before(line, time), heading);
    // Without an event, a number that is followed by a name is an address.
    const std::string_view first = first_word(rest);
    const std::string_view second = first_word(text_after(rest, first));
    if (second.empty() || second.ends_with(':') || address_in(second)) heading.period = parse_number(first);
    if (heading.period) rest = text_after(rest, first);
    event = first_word(rest).ends_with(':') ? first_word(rest) : "";
    if (!event.empty()) rest = text_after(rest, event);
  } else {
    std::string_view task = event.empty() ? line : text_before(line, event);
    rest = text_after(line, event);
    if (const std::string_view address = event.empty() ? aligned_address(line) : ""; !address.empty()) {
      task = text_before(line, address);
      rest = line.substr(task.size());
    }
    // Only its column tells a period from a thread's number.
    const std::string_view number = last_word(task);
    const size_t start = text_before(task, number).find_last_not_of(kBlanks) + 1;
    const bool is_wide = text_before(task, number).size() + number.size() >= start + kPeriodWidth;
    if (is_wide) heading.period = parse_number(number);
    if (heading.period) task = text_before(task, number);
    read_task(task, heading);
  }
  heading.event = event.substr(0, event.size() - 1);
  if (is_tracepoint(heading.event)) {
    read_trace(trimmed(rest), heading);
  } else {
    read_sampled_place(trimmed(rest), heading);
  }
  return heading;
}

std::optional<SourceText> parse_source(std::string_view line) {
  constexpr std::string_view kInlined = " (inlined)";
  if (!line.starts_with("  ")) return std::nullopt;
  SourceText source{trimmed(line), trimmed(line).ends_with(kInlined)};
  if (source.is_inlined) source.place.remove_suffix(kInlined.size());
  const size_t colon = source.place.rfind(':');
  const std::optional<uint64_t> number =
      colon != kNone ? parse_number(source.place.substr(colon + 1)) : std::nullopt;
  // Without DWARF, perf prints "libc.so.6[8a3f1]" or "main+24".
  const bool is_one_word = source.place.find_first_of(kBlanks) == kNone;
  if (!is_one_word || (!number && source.place.find_first_of("[+") == kNone)) return std::nullopt;
  source.place = number.value_or(0) != 0 ? base_name(source.place) : "";
  return source;
}

}  // namespace sonde::perf_text
