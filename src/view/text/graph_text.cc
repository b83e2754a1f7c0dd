#include "view/text/graph_text.h"

#include <map>
#include <vector>

#include "base/text_buffer.h"

namespace sonde {
namespace {

class GraphText final : public GraphSink {
 public:
  explicit GraphText(Sink& out) : out_(out) {}

  void enter(const CallStep& call) override {
    Thread& thread = threads_[call.stack()];
    if (thread.starts.empty()) {
      const std::string coroutine =
          call.coroutine.id != 0 ? fmt::format(" {} {:#x}", call.coroutine.kind(), call.coroutine.id) : "";
      thread.heading =
          fmt::format("{}-{}{}\n", call.comm.empty() ? "<...>" : call.comm, call.tid(), coroutine);
    }
    open_latest(thread);
    thread.latest.put(call.function);
    thread.latest.put('(');
    thread.latest.put(call.values);
    thread.latest.put(')');
    thread.starts.push_back(thread.lines);
  }

  void leave(const CallStep& call) override {
    constexpr uint64_t kNear = 20;
    constexpr size_t kMostHeld = 1 << 20;
    const auto place = threads_.find(call.stack());
    Thread& thread = place->second;
    TextBuffer& text = thread.text;
    const bool is_leaf = thread.latest.size() != 0;
    begin_line(thread, call.duration_ns);
    text.put(is_leaf ? thread.latest.text() : "}");
    thread.latest.cut();
    text.put(call.values.empty() ? "" : " = ");
    text.put(call.values);
    text.put(is_leaf ? ";" : "");
    if (!call.duration_ns) {
      text.put(fmt::format("  /* {}no end was seen */", is_leaf ? "" : std::string{call.function} + ": "));
    } else if (!is_leaf &&
               (thread.lines - thread.starts.back() > kNear || thread.starts.back() < thread.flushed)) {
      text.put(fmt::format("  /* {} */", call.function));
    }
    text.put('\n');
    thread.starts.pop_back();
    if (thread.starts.empty() || text.size() > kMostHeld) flush(thread);
    if (thread.starts.empty()) threads_.erase(place);
  }

  void idle() override {
    for (auto& [id, thread] : threads_) {
      open_latest(thread);
      flush(thread);
    }
  }

 private:
  struct Thread {
    std::string heading;
    TextBuffer text;
    TextBuffer latest;             // The latest call, which takes only one line if it has no callees.
    std::vector<uint64_t> starts;  // The line of each call in progress.
    uint64_t lines = 0;
    uint64_t flushed = 0;
  };

  static void begin_line(Thread& thread, std::optional<int64_t> duration_ns) {
    constexpr size_t kDeepest = 200;
    TextBuffer& text = thread.text;
    const size_t start = text.size();
    if (duration_ns) {
      const auto nanoseconds = static_cast<uint64_t>(std::max<int64_t>(*duration_ns, 0));
      text.put_digits(nanoseconds / 1000);
      text.put('.');
      text.put_digits(nanoseconds % 1000, 10, 3, '0');
      text.put(" us");
    }
    text.pad_before(start, 15);
    text.put(" | ");
    text.put_repeated(' ', 2 * std::min(thread.starts.size() - 1, kDeepest));
    ++thread.lines;
  }

  static void open_latest(Thread& thread) {
    if (thread.latest.size() == 0) return;
    begin_line(thread, std::nullopt);
    thread.text.put(thread.latest.text());
    thread.text.put(" {\n");
    thread.latest.cut();
  }

  void flush(Thread& thread) {
    if (thread.text.size() == 0) return;
    if (heading_ != thread.heading) {
      heading_ = thread.heading;
      out_.write(heading_);
    }
    out_.write(thread.text.text());
    thread.text.cut();
    thread.flushed = thread.lines;
  }

  Sink& out_;
  std::map<int64_t, Thread> threads_;
  std::string heading_;  // The heading that was written last.
};

}  // namespace

std::unique_ptr<GraphSink> graph_text(Sink& out) { return std::make_unique<GraphText>(out); }

}  // namespace sonde
