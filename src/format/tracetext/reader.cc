#include "format/tracetext/reader.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>
#include <unistd.h>

#include <cerrno>

#include "base/progress.h"
#include "format/tracetext/line.h"

namespace sonde::trace_text_file {
namespace {

using Kind = Line::Kind;
using Step = LoggedEvent::Step;
constexpr size_t kLongestLine = 1 << 20;

struct RawLine {
  std::string_view text;
  uint64_t number;
  uint64_t end;
  bool is_whole;
};

Result<void> for_each_line(const Fd& file, const std::function<bool(const RawLine&)>& take) {
  std::string block(2 * kLongestLine, '\0');
  char line_end = '\n';
  const auto size = static_cast<uint64_t>(::lseek(file.get(), 0, SEEK_END));
  for (uint64_t offset = 0, number = 1;;) {
    const ssize_t got = ::pread(file.get(), block.data(), block.size(), static_cast<off_t>(offset));
    if (got < 0) return os_error(errno, "cannot read at offset {}", offset);
    Progress::reach(offset, size);
    const bool is_last = static_cast<size_t>(got) < block.size();
    std::string_view rest{block.data(), static_cast<size_t>(got)};
    if (offset == 0 && rest.find('\n') == std::string_view::npos) line_end = '\r';
    for (; !rest.empty(); ++number) {
      std::string_view line = rest.substr(0, rest.find(line_end));
      if (line.size() > kLongestLine) return error("line {} is longer than the limit of 1 MiB", number);
      const bool is_whole = line.size() < rest.size();
      if (!is_whole && !is_last) break;
      rest.remove_prefix(line.size() + (is_whole ? 1 : 0));
      offset += line.size() + 1;
      if (number == 1 && line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
      while (line.ends_with('\r')) line.remove_suffix(1);
      // systrace saves a trace as one string of JavaScript's.
      if (line.ends_with("\\n\\")) line.remove_suffix(3);
      if (!take({line, number, offset, is_whole})) return {};
    }
    if (is_last) return {};
  }
}

class Log final : public EventLog, LoggedBody {
 public:
  explicit Log(const Fd& file) : file_(file) {}

  // Reads the first megabyte for the log's facts, and yields whether the file is a trace.
  Result<bool> read_heading() {
    bool is_trace = false;
    bool lacks_durations = false;
    TRY(for_each_line(file_, [&](const RawLine& raw) {
      const Line line = parse_line(raw.text);
      is_trace |= line.kind == Kind::event || line.kind == Kind::graph ||
                  raw.text.starts_with("# tracer: ") || raw.text.starts_with("cpus=");
      if (raw.text.starts_with('#') && raw.text.find("FUNCTION CALLS") != std::string_view::npos)
        lacks_durations = raw.text.find("DURATION") == std::string_view::npos;
      if (line.time) facts_.counts_nanoseconds = line.counts_nanoseconds;
      const std::string instance = printable(line.instance);
      if (!instance.empty() && std::ranges::count(facts_.instances, instance) == 0)
        facts_.instances.push_back(instance);
      if (line.kind == Kind::decoration) read_remark(raw.text);
      // A graph's first lines on a CPU are of the thread that its first switch leaves.
      if (const size_t dash = line.body.rfind('-');
          line.kind == Kind::switched && dash != std::string_view::npos) {
        running_.try_emplace(
            line.cpu, trimmed(line.body.substr(0, dash)),
            static_cast<int32_t>(parse_number(trimmed(line.body.substr(dash + 1))).value_or(0)));
      }
      return raw.end < kLongestLine;
    }));
    if (lacks_durations)
      return error("it is a graph without durations; save it again with funcgraph-duration set");
    return is_trace;
  }

  const LogFacts& facts() const override { return facts_; }

  Result<void> read(const Visitor& visit) override {
    bool goes_on = true;
    Result<void> read = for_each_line(file_, [&](const RawLine& raw) {
      const Line line = parse_line(raw.text);
      if (line.kind == Kind::event || line.kind == Kind::graph) {
        goes_on = deliver(visit);
        hold(raw.text);
      } else {
        take_other(line, raw);
      }
      if (!raw.is_whole && line.kind != Kind::decoration && line.kind != Kind::unreadable)
        facts_.notes.emplace_back("its last line has no end, and may be cut short");
      return goes_on;
    });
    if (goes_on) deliver(visit);
    return read;
  }

 private:
  void read_remark(std::string_view text) {
    const auto number_after = [&](std::string_view label) {
      const size_t place = text.find(label);
      const std::string_view rest = place != std::string_view::npos ? text.substr(place + label.size()) : "";
      return parse_number(rest.substr(0, rest.find_first_not_of("0123456789")));
    };
    if (const std::optional<uint64_t> cpus =
            text.starts_with("cpus=") ? number_after("cpus=") : number_after("#P:"))
      facts_.cpus = static_cast<uint32_t>(*cpus);
    const std::optional<uint64_t> kept = number_after("entries-written: ");
    const std::optional<uint64_t> written = kept ? number_after(fmt::format(" {}/", *kept)) : std::nullopt;
    if (kept && written && *written > *kept)
      facts_.notes.push_back(fmt::format("the buffer had kept only {} of {} when it was saved",
                                         grouped(*kept), counted(*written, "event")));
  }

  // An event is held until the next one begins, since more lines may continue it.
  void hold(std::string_view text) {
    held_text_ = text;
    held_ = parse_line(held_text_);
    more_.clear();
    const auto gap = gaps_.extract(held_.cpu);
    held_.dropped = gap ? gap.mapped() : 0;
    if (held_.tid) return;
    const auto& [comm, tid] = running_.try_emplace(held_.cpu, "<...>", 0).first->second;
    held_.comm = held_comm_ = comm;
    held_.tid = tid;
  }

  void take_other(const Line& line, const RawLine& raw) {
    const bool is_printed = held_.name == "bprint" || held_.name == "bputs" || held_.name == "print";
    if (line.kind == Kind::switched) running_[line.cpu] = {std::string{line.comm}, line.tid.value_or(0)};
    if (line.kind == Kind::gap) {
      gaps_[line.cpu] = line.dropped;
      if (line.dropped > 0) {
        facts_.losses.add(Loss::dropped_events, static_cast<uint64_t>(line.dropped));
      } else {
        facts_.losses.add(Loss::uncounted_drops);
      }
    }
    if (line.kind != Kind::frame && line.kind != Kind::unreadable) return;
    if (more_.size() < kLongestLine && (line.kind == Kind::frame ? held_.name.ends_with("_stack")
                                                                 : is_printed && raw.text.starts_with(' '))) {
      more_.append(line.kind == Kind::frame ? "\n\t" : "\n")
          .append(line.kind == Kind::frame ? line.body : raw.text);
      return;
    }
    if (facts_.losses.count(Loss::unreadable_lines) == 0)
      facts_.notes.push_back(
          fmt::format("the first that cannot be read is line {}: {}", raw.number, raw.text.substr(0, 200)));
    facts_.losses.add(Loss::unreadable_lines);
  }

  bool deliver(const Visitor& visit) {
    if (held_.kind == Kind::unreadable) return true;
    const std::string instance = printable(held_.instance);
    LoggedEvent event{.instance = instance,
                      .comm = held_.comm,
                      .flags = held_.flags,
                      .cpu = held_.cpu,
                      .tid = held_.tid.value_or(0),
                      .pid = held_.pid,
                      .time = held_.time,
                      .dropped = held_.dropped,
                      .is_stack = held_.name.ends_with("_stack"),
                      .body = this};
    body_ = held_.body;
    values_ = {};
    if (held_.graph && held_.graph->comment.empty()) return deliver_call(*held_.graph, event, visit);
    std::string name{held_.name};
    std::string function;
    if (held_.graph) {
      body_ = held_.graph->comment;
      const std::string_view word = body_.substr(0, body_.find(": "));
      const bool is_event = word != body_ && std::ranges::all_of(word, is_identifier_character);
      const std::string_view call =
          body_.starts_with("sys_") ? body_.substr(0, body_.find_first_of(" (")) : "";
      name = is_event ? word : call;
      if (!is_event && call.empty()) name = "print";
      body_.remove_prefix(is_event ? word.size() + 2 : call.size());
    }
    if (name.starts_with("sys_") && (body_.starts_with('(') || body_.starts_with(" -> "))) {
      // The kernel prints a system call as "sys_read(fd: 3)" at its entry, and "sys_read -> 0x1" at its exit.
      name.insert(4, body_.starts_with('(') ? "enter_" : "exit_");
      body_ = body_.starts_with('(') ? body_.substr(1, body_.rfind(')') - 1) : body_.substr(4);
    } else if (name == "function") {
      event.function = function = printable(body_.substr(0, body_.find_first_of(" (")));
      const size_t arrow = std::min(body_.rfind("<-"), body_.size());
      const std::string_view call = trimmed(body_.substr(0, arrow));
      event.parent = trimmed(body_.substr(std::min(body_.find_first_not_of("<-", arrow), body_.size())));
      if (const size_t open = call.find('('); open != std::string_view::npos && call.ends_with(')'))
        values_ = call.substr(open + 1, call.size() - open - 2);
    }
    event_name_ = named(event, name).name;
    return visit(event);
  }

  bool deliver_call(const GraphText& graph, LoggedEvent& event, const Visitor& visit) {
    const auto caller =
        callers_.try_emplace({event.tid != 0 ? event.tid : -1 - event.cpu, graph.depth}).first;
    std::string& name = caller->second;
    if (!graph.function.empty() && (graph.opens || name.empty())) name = printable(graph.function);
    event.function = name;
    event.module = graph.module;
    event.depth = graph.depth;
    event.duration_ns = graph.duration_ns;
    event.step = Step::entry;
    event_name_ = {};
    if (held_.kind == Kind::graph || held_.body.find('|') != std::string_view::npos) body_ = graph.arguments;
    values_ = graph.arguments;
    if (graph.opens && !visit(named(event, "funcgraph_entry"))) return false;
    if (!graph.closes) return true;
    event.step = Step::exit;
    values_ = graph.result;
    if (graph.opens) event.dropped = 0;
    if (graph.opens && event.time && facts_.counts_nanoseconds) *event.time += graph.duration_ns;
    const bool goes_on = visit(named(event, "funcgraph_exit"));
    callers_.erase(caller);
    return goes_on;
  }

  LoggedEvent& named(LoggedEvent& event, std::string_view name) {
    const auto& [text, kind] = *kinds_.try_emplace(printable(name), kinds_.size()).first;
    event.name = text;
    event.kind = kind;
    return event;
  }

  void write(TextBuffer& out) const override {
    if (body_.starts_with("=> ")) out.put('\t');
    out.put_printable(body_);
    out.put_printable_lines(std::string_view{more_}.substr(body_.empty() && !more_.empty() ? 1 : 0));
  }
  void write_raw(TextBuffer& out) const override {
    out.put(' ');
    write(out);
  }
  EventFields fields() const override {
    if (event_name_.starts_with("sys_exit_") && body_.starts_with("0x"))
      return {{"ret", static_cast<int64_t>(parse_number(body_, 0).value_or(0))}};
    const size_t open = event_name_ == "function" ? body_.find('(') : std::string_view::npos;
    return fields_in(
        open != std::string_view::npos ? body_.substr(open + 1, body_.rfind(')') - open - 1) : body_,
        event_name_.starts_with("sys_enter_") ? 16 : 10);
  }
  void write_values(TextBuffer& out) const override { out.put_printable(values_); }

  const Fd& file_;
  LogFacts facts_;
  absl::node_hash_map<std::string, uint32_t> kinds_;
  absl::flat_hash_map<int32_t, std::pair<std::string, int32_t>> running_;   // Each CPU's comm and tid.
  absl::flat_hash_map<int32_t, int64_t> gaps_;                              // By CPU.
  absl::flat_hash_map<std::pair<int32_t, uint32_t>, std::string> callers_;  // By thread and depth.
  Line held_;
  std::string held_text_, held_comm_, more_;
  std::string_view event_name_, body_, values_;
};

}  // namespace

Result<std::unique_ptr<EventLog>> open_log(const Fd& file) {
  auto log = std::make_unique<Log>(file);
  if (!TRY(log->read_heading())) log.reset();
  return std::unique_ptr<EventLog>{std::move(log)};
}

}  // namespace sonde::trace_text_file
