#include <absl/container/flat_hash_map.h>

#include "view/text/trace_text.h"

namespace sonde {
namespace {

class TraceSummary : public EventSink {
 public:
  explicit TraceSummary(Sink& out) : out_(out) {}

  // As in strace, a system call counts once it has returned.
  void end(const Event& event) override {
    const bool has_returned = event.is_call() && event.outcome == Event::Outcome::returned;
    if (!has_returned && event.kind != Event::Kind::function && event.kind != Event::Kind::point) return;
    rows_[event.kind == Event::Kind::syscall ? event.name : event.probe].add(
        {{}, 1, event.error.empty() ? 0U : 1U, has_returned ? event.end_ns - event.start_ns : 0});
  }

  void finish() override {
    constexpr std::string_view kRule =
        "------ ----------- ----------- --------- --------- ----------------\n";
    std::vector<Row> rows;
    Row total{"total"};
    for (const auto& [name, row] : rows_) {
      rows.emplace_back(Row{name}).add(row);
      total.add(row);
    }
    std::ranges::sort(rows, {}, [](const Row& row) { return std::pair{-row.nanoseconds, row.name}; });
    out_.print("% time     seconds  usecs/call     calls    errors syscall\n{}", kRule);
    for (const Row& row : rows) put(row, total);
    out_.write(kRule);
    put(total, total);
  }

 private:
  struct Row {
    std::string_view name;
    uint64_t calls = 0;
    uint64_t errors = 0;
    int64_t nanoseconds = 0;

    void add(const Row& other) {
      calls += other.calls;
      errors += other.errors;
      nanoseconds += other.nanoseconds;
    }
  };

  void put(const Row& row, const Row& total) {
    const auto time = static_cast<double>(row.nanoseconds);
    out_.print("{:6.2f} {:11.6f} {:11} {:9} {:>9} {}\n",
               100 * time / static_cast<double>(std::max<int64_t>(total.nanoseconds, 1)), time / 1e9,
               static_cast<uint64_t>(row.nanoseconds) / 1000 / std::max<uint64_t>(row.calls, 1), row.calls,
               row.errors != 0 ? std::to_string(row.errors) : "", row.name);
  }

  Sink& out_;
  absl::flat_hash_map<std::string_view, Row> rows_;
};

}  // namespace

std::unique_ptr<EventSink> trace_summary(Sink& out) { return std::make_unique<TraceSummary>(out); }

}  // namespace sonde
