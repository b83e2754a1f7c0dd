#include "format/json/log.h"

#include <map>

#include "format/json/values.h"

namespace sonde {
namespace {

class GraphLines final : public GraphSink {
 public:
  explicit GraphLines(Sink& out) : out_(out) {}

  void enter(const CallStep& call) override {
    threads_[call.stack()].emplace_back(call.time_ns, call.values);
  }

  void leave(const CallStep& call) override {
    auto& calls = threads_[call.stack()];
    Json line{{"time_ns", calls.back().first},
              {"tid", call.tid()},
              {"comm", call.comm},
              {"function", call.function},
              {"object", call.object},
              {"depth", calls.size() - 1},
              {"duration_ns", or_null(call.duration_ns)},
              {"arguments", or_null(calls.back().second)},
              {"result", or_null(call.values)}};
    if (call.coroutine.id != 0) line[call.coroutine.kind()] = call.coroutine.id;
    out_.write(text_of(line) + "\n");
    calls.pop_back();
    if (calls.empty()) threads_.erase(call.stack());
  }

 private:
  Sink& out_;
  // For each stack, the start time and the arguments of its calls in progress.
  std::map<int64_t, std::vector<std::pair<int64_t, std::string>>> threads_;
};

}  // namespace

void write_json_line(Sink& out, const LoggedEvent& event) {
  Json json{{"time_ns", or_null(event.time)},
            {"cpu", event.cpu},
            {"pid", or_null(event.pid)},
            {"tid", event.tid},
            {"comm", event.comm},
            {"instance", event.instance},
            {"flags", event.flags},
            {"probe", event.full_name()},
            {"args", fields_json(event.body->fields())}};
  if (!event.function.empty()) json["function"] = event.function;
  const bool is_step = event.step != LoggedEvent::Step::none;
  if (is_step) json["depth"] = event.depth;
  if (event.step == LoggedEvent::Step::exit) json["duration_ns"] = event.duration_ns;
  TextBuffer text;
  if (is_step) {
    event.body->write_values(text);
  } else {
    event.body->write(text);
  }
  json["text"] = text.text();
  out.write(text_of(json) + "\n");
}

void write_json_gap(Sink& out, const LoggedEvent& event) {
  out.write(text_of({{"time_ns", or_null(event.time)},
                     {"cpu", event.cpu},
                     {"instance", event.instance},
                     {"probe", "lost"},
                     {"args", {{"events", event.dropped > 0 ? Json(event.dropped) : Json{}}}}}) +
            "\n");
}

std::unique_ptr<GraphSink> graph_json_lines(Sink& out) { return std::make_unique<GraphLines>(out); }

}  // namespace sonde
