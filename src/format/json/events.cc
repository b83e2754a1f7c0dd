#include "format/json/events.h"

#include <bit>

#include "format/json/values.h"

namespace sonde {
namespace {

using Form = Values::Typed::Form;

// Drops a last UTF-8 character that the limit on length has cut, which would make the whole text invalid.
std::string_view without_cut_character(std::string_view bytes) {
  for (size_t back = 1; back <= 3 && back <= bytes.size(); ++back) {
    const auto needed =
        static_cast<size_t>(std::countl_one(static_cast<uint8_t>(bytes[bytes.size() - back])));
    if (needed != 1) return needed > back && needed <= 4 ? bytes.substr(0, bytes.size() - back) : bytes;
  }
  return bytes;
}

class JsonLines : public EventSink {
 public:
  JsonLines(Sink& out, int64_t unix_offset_ns) : out_(out), offset_(static_cast<uint64_t>(unix_offset_ns)) {}

  void end(const Event& event) override {
    put_time(event.start_ns);
    put_origin(event);
    put_arguments(event);
    const bool has_returned = event.is_call() && event.outcome == Event::Outcome::returned;
    line_.put(R"(,"ret":)");
    if (has_returned && !event.result.typed().empty()) {
      put_value(event.result, event.result.typed().front());
    } else {
      line_.put("null");
    }
    line_.put(R"(,"duration_ns":)");
    if (has_returned) {
      line_.put_digits(event.end_ns - event.start_ns);
    } else {
      line_.put("null");
    }
    if (!event.error.empty()) line_.put(fmt::format(R"(,"error":"{}")", event.error));
    put_some(
        event, R"(,"paths":{)", '}', [](const Values::Typed& value) { return !value.path.empty(); },
        [&](const Values::Typed& value) {
          line_.put(':');
          put_bytes(value.path);
        });
    put_some(
        event, R"(,"cut":[)", ']', [](const Values::Typed& value) { return value.is_cut; },
        [](const Values::Typed&) {});
    if (event.coroutine.id != 0)
      line_.put(fmt::format(R"(,"{}":{})", event.coroutine.kind(), event.coroutine.id));
    if (!event.stack.empty() || event.is_truncated) put_stack(event);
    end_line();
  }

  void lose(uint64_t events, int64_t time_ns) override {
    put_time(time_ns);
    line_.put(fmt::format(
        R"(,"pid":null,"tid":null,"comm":null,"probe":"lost","args":{{"events":{}}},"ret":null,"duration_ns":null)",
        events));
    end_line();
  }

 private:
  void put_time(int64_t time_ns) {
    line_.put(R"({"time_ns":)");
    line_.put_digits(static_cast<uint64_t>(time_ns) + offset_);
  }

  // The thread and the probe are often those of the previous event, so their text is kept.
  void put_origin(const Event& event) {
    if (std::tie(event.pid, event.tid, event.comm, event.probe) == origin_) return line_.put(origin_text_);
    const size_t start = line_.text().size();
    line_.put(R"(,"pid":)");
    line_.put_digits(event.pid);
    line_.put(R"(,"tid":)");
    line_.put_digits(event.tid);
    line_.put(R"(,"comm":)");
    put_string(event.comm);
    line_.put(R"(,"probe":)");
    put_string(event.probe);
    origin_ = std::tie(event.pid, event.tid, event.comm, event.probe);
    origin_text_ = line_.text().substr(start);
  }

  void put_stack(const Event& event) {
    Json frames = Json::array();
    for (const EventFrame* frame : event.stack)
      frames.push_back({{"function", frame->function.empty() ? Json{} : Json(frame->function)},
                        {"offset", frame->offset},
                        {"path", frame->path},
                        {"address", frame->address}});
    line_.put(fmt::format(R"(,"stack":{},"truncated":{})", text_of(frames), event.is_truncated));
  }

  void end_line() {
    line_.put("}\n");
    out_.write(line_.text());
    line_.reset(false);
  }

  // Most strings need no escapes, and can be written without making a Json of them.
  bool put_if_plain(std::string_view text) {
    if (!std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; }))
      return false;
    line_.put('"');
    line_.put(text);
    line_.put('"');
    return true;
  }

  void put_string(std::string_view text) {
    if (!put_if_plain(text)) line_.put(text_of(text));
  }

  // What is not UTF-8 is an array of numbers, so that nothing of it is lost.
  void put_bytes(std::string_view bytes) {
    if (put_if_plain(bytes)) return;
    const Json text = bytes;
    const std::string replaced = text_of(text);
    const bool is_text = replaced == text.dump(-1, ' ', true, Json::error_handler_t::ignore);
    line_.put(is_text ? replaced : text_of(std::vector<uint8_t>{bytes.begin(), bytes.end()}));
  }

  void put_value(const Values& values, const Values::Typed& value) {
    switch (value.form) {
      case Form::described: return put_string(values.text_of(value));
      case Form::literal: return line_.put(values.text_of(value));
      case Form::absent: return line_.put("null");
      case Form::signed_number: return line_.put_digits(value.number);
      case Form::unsigned_number: return line_.put_digits(static_cast<uint64_t>(value.number));
      case Form::bytes: return put_bytes(value.is_cut ? without_cut_character(value.bytes) : value.bytes);
    }
  }

  void put_arguments(const Event& event) {
    line_.put(R"(,"args":{)");
    if (event.kind == Event::Kind::signal) line_.put(fmt::format(R"("signal":"{}")", event.name));
    for (const Values* values : {&event.arguments, &event.after}) {
      for (const Values::Typed& value : values->typed()) {
        if (line_.text().back() != '{') line_.put(',');
        put_string(value.name);
        line_.put(':');
        put_value(*values, value);
      }
    }
    line_.put('}');
  }

  // Writes the name of each value that `has` accepts, and then whatever `put_rest` adds. If there is no such
  // value, not even `opening` is written.
  template <typename Has, typename PutRest>
  void put_some(const Event& event, std::string_view opening, char closing, Has has, PutRest put_rest) {
    bool any = false;
    for (const Values* values : {&event.arguments, &event.result, &event.after}) {
      for (const Values::Typed& value : values->typed()) {
        if (!has(value)) continue;
        line_.put(std::exchange(any, true) ? "," : opening);
        put_string(values == &event.result ? "ret" : value.name);
        put_rest(value);
      }
    }
    if (any) line_.put(closing);
  }

  Sink& out_;
  uint64_t offset_;
  Values line_;
  std::tuple<int32_t, int32_t, std::string, std::string_view> origin_;
  std::string origin_text_;
};

}  // namespace

std::unique_ptr<EventSink> trace_json_lines(Sink& out, int64_t unix_offset_ns) {
  return std::make_unique<JsonLines>(out, unix_offset_ns);
}

}  // namespace sonde
