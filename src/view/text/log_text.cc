#include "view/text/log_text.h"

namespace sonde {

constexpr size_t kWidestAlignedInstance = 60;

LogText::LogText(Sink& out, const LogFacts& facts, LogLayout layout)
    : out_(out), counts_nanoseconds_(facts.counts_nanoseconds), layout_(layout) {
  for (const std::string& instance : facts.instances)
    instance_width_ = std::max(instance_width_, std::min(instance.size(), kWidestAlignedInstance) + 2);
  if (facts.cpus) out.print("cpus={}\n", *facts.cpus);
}

void LogText::put_instance(const LoggedEvent& event) {
  if (instance_width_ == 0 && event.instance.empty()) return;
  const size_t start = text_.size();
  text_.put(event.instance);
  text_.put(event.instance.empty() ? "" : ": ");
  text_.pad_before(start, instance_width_);
}

void LogText::write_gap(const LoggedEvent& event) {
  open_held();
  put_instance(event);
  text_.put(event.dropped > 0 ? fmt::format("CPU:{} [{} EVENTS DROPPED]\n", event.cpu, event.dropped)
                              : fmt::format("CPU:{} [EVENTS DROPPED]\n", event.cpu));
}

void LogText::put_time(uint64_t time) {
  if (!counts_nanoseconds_) return text_.put_digits(time, 10, 12, ' ');
  const uint64_t rounded = layout_.nanoseconds ? time : time + 500;
  const auto fraction = static_cast<uint32_t>(rounded % 1'000'000'000);
  if (const uint64_t second = rounded / 1'000'000'000; second != second_.first)
    second_ = {second, fmt::format(" {:5}", second)};
  text_.put(second_.second);
  // Adding a leading 1 keeps the fraction's leading zeros. The point then overwrites that digit.
  const size_t point = text_.size();
  text_.put_digits(layout_.nanoseconds ? 1'000'000'000 + fraction : 1'000'000 + fraction / 1000);
  text_.set(point, '.');
}

void LogText::put_thread(const LoggedEvent& event) {
  Place& latest = places_[static_cast<size_t>(event.cpu) % places_.size()];
  if (latest.cpu == event.cpu && latest.tid == event.tid && latest.comm == event.comm)
    return text_.put(latest.text);
  const size_t first = text_.size();
  size_t start = first;
  text_.put_printable(event.comm.substr(0, layout_.latency ? 8 : SIZE_MAX));
  text_.pad_before(start, layout_.latency ? 8 : 16);
  text_.put('-');
  start = text_.size();
  text_.put_digits(event.tid);
  text_.pad_after(start, 5);
  text_.put(layout_.latency ? " " : " [");
  text_.put_digits(static_cast<uint64_t>(event.cpu), 10, 3, layout_.latency ? ' ' : '0');
  if (!layout_.latency) text_.put(']');
  latest.cpu = event.cpu;
  latest.tid = event.tid;
  latest.comm = event.comm;
  latest.text = text_.text().substr(first);
}

void LogText::put_heading(const LoggedEvent& event) {
  put_instance(event);
  put_thread(event);
  if (layout_.raw) {
    text_.put("-0x");
    text_.put_digits(event.flag_bits, 16);
  } else if (!event.flags.empty()) {
    if (!layout_.latency) text_.put(' ');
    text_.put(event.flags);
  }
  if (event.time) put_time(*event.time);
  text_.put(": ");
  const size_t start = text_.size();
  text_.put(event.name);
  text_.put(": ");
  text_.pad_after(start, 22);
}

void LogText::put_duration(uint64_t nanoseconds) {
  std::string_view mark = "  ";
  if (nanoseconds > 10'000) mark = "+ ";
  if (nanoseconds > 100'000) mark = "! ";
  if (nanoseconds > 1'000'000) mark = "# ";
  if (nanoseconds > 1'000'000'000) mark = "$ ";
  text_.put(mark);
  const size_t start = text_.size();
  text_.put_digits(nanoseconds / 1000);
  if (text_.size() - start < 7) {
    text_.put('.');
    text_.put_digits(nanoseconds % 1000, 10, 3, '0');
  }
  text_.put(" us ");
  text_.pad_after(start, 11);
  text_.put("|  ");
}

void LogText::open_held() {
  if (held_.call.size() == 0) return;
  text_.put("             |  ");
  text_.put(held_.call.text());
  text_.put(" {\n");
  held_.call.cut();
}

void LogText::put_exit(const LoggedEvent& event) {
  const bool is_leaf = held_.call.size() != 0 && held_.cpu == event.cpu && held_.tid == event.tid &&
                       held_.function == event.function && held_.instance == event.instance;
  if (!is_leaf) {
    open_held();
    put_heading(event);
  }
  put_duration(event.duration_ns);
  if (is_leaf)
    text_.put(held_.call.text());
  else
    text_.put_repeated(' ', size_t{2} * event.depth);
  text_.put(is_leaf ? ';' : '}');
  if (!is_leaf && layout_.names_exits && !event.function.empty())
    text_.put(fmt::format(" /* {} */", event.function));
  held_.call.cut();
  values_.cut();
  event.body->write_values(values_);
  if (values_.size() == 0) return;
  text_.put(" (ret=");
  text_.put(values_.text());
  text_.put(')');
}

void LogText::write(const LoggedEvent& event) {
  constexpr size_t kBlock = 256 << 10;
  const LoggedEvent::Step step = layout_.raw ? LoggedEvent::Step::none : event.step;
  if (step != LoggedEvent::Step::exit) {
    open_held();
    put_heading(event);
  }
  if (step == LoggedEvent::Step::entry) {
    held_.function = event.function;
    held_.instance = event.instance;
    held_.cpu = event.cpu;
    held_.tid = event.tid;
    held_.call.put_repeated(' ', size_t{2} * event.depth);
    held_.call.put(event.function);
    held_.call.put('(');
    event.body->write_values(held_.call);
    held_.call.put(')');
  } else {
    if (step == LoggedEvent::Step::exit)
      put_exit(event);
    else if (layout_.raw)
      event.body->write_raw(text_);
    else
      event.body->write(text_);
    text_.put('\n');
  }
  if (text_.size() < kBlock) return;
  out_.write(text_.text());
  text_.cut();
}

void LogText::finish() {
  open_held();
  out_.write(text_.text());
  text_.cut();
}

void write_event_counts(Sink& out, std::vector<std::pair<std::string, uint64_t>> counts,
                        std::optional<uint64_t> span_ns) {
  std::ranges::sort(counts, [](const auto& a, const auto& b) {
    return std::tie(b.second, a.first) < std::tie(a.second, b.first);
  });
  uint64_t total = 0;
  for (const auto& [name, count] : counts) total += count;
  out.print("{}{}\n", counted(total, "event"),
            span_ns ? " in " + duration_text(static_cast<double>(*span_ns)) : "");
  const size_t width = std::max<size_t>(grouped(total).size(), 5);
  if (total != 0) out.print("\n{:>{}}  Event\n", "Count", width);
  for (const auto& [name, count] : counts) out.print("{:>{}}  {}\n", grouped(count), width, name);
}

}  // namespace sonde
