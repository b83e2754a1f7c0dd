#include "format/tracetext/line.h"

namespace sonde::trace_text_file {
namespace {

using Kind = Line::Kind;
constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";
constexpr uint32_t kDeepest = 1000;

bool skip(std::string_view& text, std::string_view prefix) {
  const bool is_there = text.starts_with(prefix);
  text.remove_prefix(is_there ? prefix.size() : 0);
  return is_there;
}

std::string_view take_until(std::string_view& text, size_t end) {
  const std::string_view taken = text.substr(0, end);
  text.remove_prefix(taken.size());
  return taken;
}

std::string_view take_spaces(std::string_view& text) {
  return take_until(text, text.find_first_not_of(" \t"));
}

bool are_flags(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c == '.' || is_identifier_character(c); });
}

std::optional<int32_t> small_number(std::string_view digits) {
  const std::optional<uint64_t> number = parse_number(trimmed(digits));
  return number && *number <= INT32_MAX ? std::optional{static_cast<int32_t>(*number)} : std::nullopt;
}

// Parses a decimal fraction and multiplies it by ten to the power of `places`.
std::optional<uint64_t> scaled(std::string_view text, size_t places) {
  std::string digits{take_until(text, text.find('.'))};
  skip(text, ".");
  return digits.empty()
             ? std::nullopt
             : parse_number(
                   digits.append(text.substr(0, places)).append(places - std::min(places, text.size()), '0'));
}

// Reads seconds, a counter, or the latency layout's "123us+".
bool read_time(std::string_view word, Line& line) {
  const size_t unit = word.find("us");
  line.counts_nanoseconds = unit != kNone || word.find('.') != kNone;
  line.time = unit != kNone ? scaled(word.substr(0, unit), 3) : scaled(word, line.counts_nanoseconds ? 9 : 0);
  return line.time.has_value();
}

// Reads a thread such as "bash-123", and perhaps its process, as in "( 120)".
bool read_thread(std::string_view text, Line& line) {
  text = trimmed(text);
  if (const size_t open = text.rfind('('); text.ends_with(')') && open != kNone) {
    line.pid = small_number(text.substr(open + 1, text.size() - open - 2));
    text = trimmed(text.substr(0, open));
  }
  const size_t dash = text.rfind('-');
  line.tid = dash != kNone ? small_number(text.substr(dash + 1)) : std::nullopt;
  line.comm = text.substr(0, dash);
  // trace-cmd puts an instance's name before the column of sixteen.
  if (const size_t colon = line.comm.find(": "); colon != kNone && line.comm.size() >= colon + 2 + 16) {
    line.instance = line.comm.substr(0, colon);
    line.comm = trimmed(line.comm.substr(colon + 2));
  }
  return line.tid.has_value();
}

// Reads the comment after a call: "name = 0x1", "ret=0x1", "<-caller+0x1/0x2 ret=0x1" and the like.
void read_remark(std::string_view remark, GraphText& graph) {
  const size_t equals = remark.rfind('=');
  if (equals != kNone) graph.result = trimmed(remark.substr(equals + 1));
  const std::string_view first = remark.substr(0, remark.find(' '));
  if (graph.function.empty() && first.find_first_of("=<") == kNone) graph.function = first;
}

std::optional<GraphText> parse_graph(std::string_view duration, std::string_view text) {
  GraphText graph;
  if (const size_t digit = duration.find_first_of(kDigits); digit != kNone)
    graph.duration_ns = scaled(duration.substr(digit, duration.find(' ', digit) - digit), 3).value_or(0);
  graph.depth = static_cast<uint32_t>(
      std::min<size_t>((std::max<size_t>(take_spaces(text).size(), 2) - 2) / 2, kDeepest));
  text = trimmed(text);
  if (skip(text, "/* ")) {
    graph.comment = text.substr(0, text.rfind(" */"));
    return graph;
  }
  if (const size_t result = text.rfind(" (ret="); result != kNone && text.ends_with(')')) {
    graph.result = text.substr(result + 6, text.size() - result - 7);
    text = text.substr(0, result);
  }
  const bool has_brace = text.ends_with('{');
  if (const size_t remark = text.find("/* "); remark != kNone) {
    read_remark(text.substr(remark + 3, text.rfind(" */") - remark - 3), graph);
    text = trimmed(text.substr(0, remark));
  }
  graph.opens = text != "}";
  graph.closes = !graph.opens || text.ends_with(';');
  if (!graph.opens) return graph;
  const size_t open = text.find('(');
  const size_t close = text.rfind(')');
  if (open == kNone || close == kNone || close < open || !(graph.closes || has_brace || text.ends_with('{')))
    return std::nullopt;
  graph.arguments = text.substr(open + 1, close - open - 1);
  std::string_view name = text.substr(0, open);
  graph.function = take_until(name, name.find(" ["));
  if (skip(name, " [")) graph.module = name.substr(0, name.find(']'));
  return graph;
}

// Parses a graph's event as trace-cmd prints it without its plugins.
std::optional<GraphText> parse_raw_graph(std::string_view name, std::string_view body) {
  GraphText graph{name == "funcgraph_entry", name == "funcgraph_exit"};
  uint64_t start = 0;
  uint64_t end = 0;
  const std::vector<std::string_view> words = words_of(body);
  if (words.size() > 2 && (words[0] == "-->" || words[0] == "<--")) {
    graph.function = words[1];
    graph.depth = static_cast<uint32_t>(small_number(words[2].substr(1, words[2].size() - 2)).value_or(0));
    start = words.size() > 6 ? parse_number(words[4], 16).value_or(0) : 0;
    end = words.size() > 6 ? parse_number(words[6].substr(0, words[6].size() - 1), 16).value_or(0) : 0;
  }
  for (std::string_view word : words) {
    if (skip(word, "func=")) graph.function = word;
    if (skip(word, "depth=")) graph.depth = static_cast<uint32_t>(small_number(word).value_or(0));
    if (skip(word, "retval=")) graph.result = word;
    if (skip(word, "calltime=")) start = parse_number(word, 0).value_or(0);
    if (skip(word, "rettime=")) end = parse_number(word, 0).value_or(0);
  }
  graph.depth = std::min(graph.depth, kDeepest);
  graph.duration_ns = end - start;
  return graph.function.empty() ? std::nullopt : std::optional{graph};
}

// Reads all that follows the time.
bool read_event(std::string_view text, Line& line) {
  take_spaces(text);
  line.body = text;
  const std::string_view word = text.substr(0, text.find_first_of(" (:"));
  const std::string_view rest = text.substr(word.size());
  if (text.starts_with('<') && text.find("stack trace>") != kNone) {
    line.name = text.starts_with("<user") ? "user_stack" : "kernel_stack";
    line.body = {};
  } else if (rest.starts_with(':')) {
    line.name = word;
    line.body = rest.substr(1);
    const size_t bar = line.body.find('|');
    if (word.starts_with("funcgraph_")) {
      line.graph = bar != kNone ? parse_graph(line.body.substr(0, bar), line.body.substr(bar + 1))
                                : parse_raw_graph(word, line.body);
      if (!line.graph) return false;
    }
    take_spaces(line.body);
  } else if (word.starts_with("sys_") && rest.find(" <-") == kNone &&
             (rest.starts_with('(') || rest.starts_with(" -> "))) {
    line.name = word;
    line.body = rest;
  } else if (text.find(" <-") != kNone ||
             (!word.empty() && (rest.empty() || (rest.starts_with('(') && rest.ends_with(')'))))) {
    line.name = "function";
  }
  return !line.name.empty();
}

// Reads all that follows the CPU.
bool read_after_cpu(std::string_view text, Line& line) {
  if (skip(text, "-0x")) take_until(text, text.find(' '));
  const size_t colon = text.find(':');
  if (colon == kNone) return false;
  const std::vector<std::string_view> words = words_of(text.substr(0, colon));
  if (words.empty() || words.size() > 2 || !read_time(words.back(), line)) return false;
  if (words.size() == 2) line.flags = words.front();
  return are_flags(line.flags) && read_event(text.substr(colon + 1), line);
}

// A thread's name may hold anything, so each place that looks like the CPU's is tried.
std::optional<Line> parse_event(std::string_view text) {
  constexpr size_t kFurthest = 200;
  for (size_t dash = text.find('-'); dash < kFurthest; dash = text.find('-', dash + 1)) {
    std::string_view rest = text.substr(dash + 1);
    if (take_until(rest, rest.find_first_not_of(kDigits)).empty() || take_spaces(rest).empty()) continue;
    if (rest.starts_with('(')) {
      take_until(rest, rest.find(')') + 1);
      take_spaces(rest);
    }
    Line line{Kind::event};
    const std::string_view thread = text.substr(0, text.size() - rest.size());
    const bool has_brackets = skip(rest, "[");
    const std::optional<int32_t> cpu = small_number(take_until(rest, rest.find_first_not_of(kDigits)));
    line.cpu = cpu.value_or(0);
    if (cpu && (!has_brackets || skip(rest, "]")) && read_thread(thread, line) && read_after_cpu(rest, line))
      return line;
  }
  return std::nullopt;
}

// "[TIME |] [CPU)] [THREAD |] [FLAGS |] DURATION | CALL"
std::optional<Line> parse_graph_line(std::string_view text) {
  Line line{Kind::graph};
  const size_t close = text.find(')');
  std::string_view start = text.substr(0, close);
  const size_t time_end = start.find('|');
  const std::optional<int32_t> cpu =
      close != kNone ? small_number(start.substr(start.rfind('|') + 1)) : std::nullopt;
  if (time_end != kNone && !trimmed(start.substr(0, time_end)).ends_with("us") &&
      read_time(trimmed(start.substr(0, time_end)), line) && !cpu)
    text.remove_prefix(time_end + 1);
  if (cpu) text.remove_prefix(close + 1);
  line.cpu = cpu.value_or(0);
  if (const size_t arrow = text.find("=>"); arrow != kNone && text.find('|') == kNone) {
    line.kind = Kind::switched;
    line.body = text.substr(0, arrow);
    return read_thread(text.substr(arrow + 2), line) ? std::optional{line} : std::nullopt;
  }
  for (size_t bar; (bar = text.find('|')) != kNone;) {
    const std::string_view column = trimmed(take_until(text, bar));
    text.remove_prefix(1);
    if (column.find("=====") != kNone) return Line{Kind::decoration};
    if (column.empty() || column.ends_with(" us")) {
      line.graph = parse_graph(column, text);
      return line.graph ? std::optional{line} : std::nullopt;
    }
    const bool is_thread = column.find('-') != kNone;
    if (!is_thread) line.flags = column;
    if (is_thread ? !read_thread(column, line) : !are_flags(column)) break;
  }
  return std::nullopt;
}

// "CPU:0 [12 EVENTS DROPPED]" or "CPU:0 [LOST 12 EVENTS]", with or without the number.
std::optional<Line> parse_gap(std::string_view text) {
  const size_t label = text.find("CPU:");
  if (label == kNone || !(text.ends_with("EVENTS DROPPED]") || text.ends_with("EVENTS]")))
    return std::nullopt;
  text.remove_prefix(label + 4);
  Line line{Kind::gap};
  line.cpu = small_number(take_until(text, text.find(' '))).value_or(0);
  take_until(text, text.find_first_of(kDigits));
  const uint64_t count = parse_number(text.substr(0, text.find(' '))).value_or(0);
  line.dropped = count != 0 && count < INT64_MAX ? static_cast<int64_t>(count) : LoggedEvent::kSomeDropped;
  return line;
}

bool is_decoration(std::string_view text) {
  return text.find_first_not_of('-') == kNone || text.starts_with('#') || text.starts_with("cpus=") ||
         text.starts_with("version = ") || (text.starts_with("CPU ") && text.ends_with(" is empty")) ||
         text == "TRACE:" || text.starts_with("capturing trace");
}

// `base` is that of digits with no prefix.
FieldValue value_from(std::string_view text, int base) {
  // Eight places or more with a leading zero are an address or a mask, even if no letter shows it.
  if (base == 10 && text.size() >= 8 && text.starts_with('0') && !text.starts_with("0x"))
    return std::string{text};
  const bool is_negative = text.starts_with('-');
  const std::string_view digits = text.substr(is_negative ? 1 : 0);
  const std::optional<uint64_t> number = parse_number(digits, digits.starts_with("0x") ? 0 : base);
  if (!number) return std::string{text};
  if (is_negative) return static_cast<int64_t>(-*number);
  return *number;
}

}  // namespace

Line parse_line(std::string_view text) {
  const std::string_view bare = trimmed(text);
  if (bare.starts_with("=> ")) return {.kind = Kind::frame, .body = bare};
  if (!text.starts_with('#')) {
    if (const std::optional<Line> event = parse_event(text)) return *event;
    if (const std::optional<Line> call = parse_graph_line(text)) return *call;
  }
  return parse_gap(bare).value_or(Line{is_decoration(bare) ? Kind::decoration : Kind::unreadable});
}

EventFields fields_in(std::string_view body, int base) {
  EventFields fields;
  const bool has_colons = body.find(": ") < body.find('=') && body.find(": ") == body.find(' ') - 1;
  size_t value_start = kNone;
  const auto close = [&](size_t end) {
    if (value_start == kNone) return;
    std::string_view value = trimmed(body.substr(value_start, end - value_start));
    if (value.ends_with(" ==>") || value.ends_with(" [ns]")) value = value.substr(0, value.rfind(' '));
    if (value.ends_with(',')) value.remove_suffix(1);
    fields.back().second = value_from(value, base);
  };
  for (const std::string_view word : words_of(body)) {
    const std::string_view name = word.substr(0, word.find(has_colons ? ':' : '='));
    if (name.empty() || name == word || (has_colons && name.size() + 1 != word.size()) ||
        (name[0] >= '0' && name[0] <= '9') || !std::ranges::all_of(name, is_identifier_character))
      continue;
    const auto start = static_cast<size_t>(word.data() - body.data());
    close(start);
    fields.emplace_back(name, std::string{});
    value_start = start + name.size() + 1;
  }
  close(body.size());
  return fields;
}

}  // namespace sonde::trace_text_file
