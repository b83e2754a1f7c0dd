#include "view/text/trace_text.h"

#include <fmt/chrono.h>

#include "base/text.h"

namespace sonde {
namespace {

constexpr size_t kResultColumn = 39;
constexpr size_t kDeepestIndent = 100;
constexpr int64_t kSecond = 1'000'000'000;

class TraceText : public EventSink {
 public:
  TraceText(Sink& out, const TraceLayout& layout) : out_(out), layout_(layout) {}

  void start(int32_t tid) override {
    if (layout_.ids == TraceLayout::Ids::once_several) tid_ = tid;
  }

  void begin(Event& call) override {
    start_line(call, call.start_ns);
    put_call(call);
    open_ = &call;
  }

  void end(const Event& event) override {
    if (!event.is_call()) return put_notice(event);
    const std::string_view arguments = event.arguments.text();
    const bool is_syscall = event.kind == Event::Kind::syscall;
    if (open_ == &event) {
      open_ = nullptr;
      line_.put(arguments.substr(event.shown.value_or(0)));
    } else if (event.shown && is_syscall) {
      start_line(event, event.end_ns);
      line_.put("<... ");
      line_.put(event.name);
      line_.put(" resumed>");
      line_.put(arguments.substr(*event.shown));
    } else {
      start_line(event, event.shown ? event.end_ns : event.start_ns);
      if (event.shown) line_.put("} ");
      put_call(event);
    }
    if (is_syscall)
      put_syscall_end(event);
    else
      put_function_end(event);
    end_line();
    put_stack(event);
  }

  void lose(uint64_t events, int64_t /*time_ns*/) override {
    interrupt();
    line_.put(fmt::format("--- {} lost ---", counted(events, "event")));
    end_line();
  }

  // Writes the line so far, so that a call which is blocked shows as half a line.
  void idle() override {
    out_.write(line_.text());
    column_ += line_.text().size();
    line_.reset(false);
  }

 private:
  void interrupt() {
    if (open_ == nullptr) return;
    line_.put(std::exchange(open_, nullptr)->kind == Event::Kind::syscall ? " <unfinished ...>" : " {");
    end_line();
  }

  void end_line() {
    line_.put('\n');
    idle();
    column_ = 0;
  }

  void put_micros(int64_t nanoseconds) {
    char digits[] = ".000000";
    for (int64_t rest = nanoseconds % kSecond / 1000, at = 6; rest > 0; rest /= 10)
      digits[at--] = static_cast<char>('0' + rest % 10);
    line_.put(std::string_view{digits, sizeof digits - 1});
  }

  void put_time(int64_t unix_ns) {
    if (const time_t second = unix_ns / kSecond; std::exchange(second_, second) != second)
      second_text_ =
          layout_.time_detail > 2 ? std::to_string(second) : fmt::format("{:%T}", fmt::localtime(second));
    line_.put(second_text_);
    if (layout_.time_detail > 1) put_micros(unix_ns);
    line_.put(' ');
  }

  void update_prefix(const Event& event) {
    if (tid_ && *tid_ != event.tid && layout_.ids == TraceLayout::Ids::once_several)
      layout_.ids = TraceLayout::Ids::bracketed;
    tid_ = event.tid;
    comm_ = event.comm;
    Values name;
    name.put_escaped(event.comm, "<>");
    const std::string suffix = layout_.names ? fmt::format("<{}>", name.text()) : "";
    prefix_.clear();
    if (layout_.ids == TraceLayout::Ids::first_column)
      prefix_ = fmt::format("{:<5} ", fmt::format("{}{}", event.tid, suffix));
    if (layout_.ids == TraceLayout::Ids::bracketed) prefix_ = fmt::format("[pid {:5}{}] ", event.tid, suffix);
  }

  void start_line(const Event& event, int64_t time_ns) {
    interrupt();
    if (tid_ != event.tid || comm_ != event.comm) update_prefix(event);
    line_.put(prefix_);
    if (layout_.time_detail > 0)
      put_time(static_cast<int64_t>(static_cast<uint64_t>(time_ns) +
                                    static_cast<uint64_t>(layout_.unix_offset_ns)));
    line_.put_repeated(' ', 2 * std::min(event.depth, kDeepestIndent));
  }

  void put_call(const Event& event) {
    line_.put(event.name);
    line_.put('(');
    line_.put(event.arguments.text());
    if (event.kind != Event::Kind::syscall) line_.put(')');
  }

  void put_notice(const Event& event) {
    start_line(event, event.start_ns);
    const std::string_view mark = event.kind == Event::Kind::signal ? "---" : "+++";
    if (event.kind == Event::Kind::point)
      put_call(event);
    else
      line_.put(fmt::format("{0} {1} {2} {0}", mark, event.name, event.arguments.text()));
    end_line();
    put_stack(event);
  }

  void put_stack(const Event& event) {
    for (const EventFrame* frame : event.stack) {
      out_.print(
          " > {}({}) [{:#x}]\n", printable(frame->path),
          frame->function.empty() ? "" : fmt::format("{}+{:#x}", printable(frame->function), frame->offset),
          frame->address);
    }
    if (event.is_truncated) out_.write(" > [truncated]\n");
  }

  void put_after(const Event& event) {
    if (!event.after.text().empty()) line_.put(fmt::format(" [{}]", event.after.text()));
  }

  void put_syscall_end(const Event& event) {
    if (event.outcome == Event::Outcome::detached) return line_.put(" <detached ...>");
    line_.put(event.has_all_arguments ? ")" : " <unfinished ...>)");
    line_.put_repeated(' ', kResultColumn - std::min(column_ + line_.text().size(), kResultColumn));
    line_.put(" = ");
    if (event.outcome == Event::Outcome::unseen) return line_.put('?');
    line_.put(event.result.text());
    put_after(event);
    if (!layout_.syscall_durations) return;
    line_.put(" <");
    line_.put_digits((event.end_ns - event.start_ns) / kSecond);
    put_micros(event.end_ns - event.start_ns);
    line_.put('>');
  }

  void put_function_end(const Event& event) {
    if (event.outcome != Event::Outcome::returned)
      return line_.put(event.outcome == Event::Outcome::unseen ? " = ?" : " <detached ...>");
    if (!event.result.text().empty()) line_.put(" = ");
    line_.put(event.result.text());
    put_after(event);
    line_.put(" <");
    const int64_t duration = event.end_ns - event.start_ns;
    if (duration < 1000) line_.put_digits(duration);
    line_.put(duration < 1000 ? " ns" : duration_text(static_cast<double>(duration)));
    line_.put('>');
  }

  Sink& out_;
  TraceLayout layout_;
  Values line_;                  // The part of the current line that is not yet written.
  size_t column_ = 0;            // The length of the part that is.
  const Event* open_ = nullptr;  // The call whose beginning is on the current line.
  std::optional<int32_t> tid_;
  std::string comm_;
  std::string prefix_;
  time_t second_ = -1;
  std::string second_text_;
};

}  // namespace

std::unique_ptr<EventSink> trace_text(Sink& out, const TraceLayout& layout) {
  return std::make_unique<TraceText>(out, layout);
}

}  // namespace sonde
