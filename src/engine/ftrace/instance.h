// A buffer of ftrace's with its tracer and events, set up for one run.
#pragma once

#include <optional>
#include <span>

#include "engine/ftrace/journal.h"

namespace sonde::ftrace {

constexpr std::string_view kGraphTracer = "function_graph";

struct Settings {
  struct Event {
    Tracepoint tracepoint;
    std::string filter;
  };

  std::string tracer = "nop";
  std::vector<Event> events;
  // Patterns of functions.
  std::vector<std::string> only, never, graph_roots, graph_pruned;
  std::optional<uint64_t> graph_depth;
  std::vector<std::string> options;  // "name" or "noname".
  std::optional<uint64_t> buffer_kb;
  std::optional<std::string> clock;
  std::vector<int> cpus;  // Empty for all CPUs.
  bool follows_children = false;
};

// The buffer is a private instance in tracefs, unless only the top level has the tracer.
class Instance {
 public:
  // Nothing is recorded until start(). This forks, so call it before there are threads.
  static Result<std::unique_ptr<Instance>> create(const Tracefs& tracefs, Settings settings);

  // Call one of these two before start().
  Result<void> trace_only(std::span<const pid_t> threads);
  Result<void> trace_all_but_sonde();
  // After trace_all_but_sonde(), this leaves out the threads that sonde has started since.
  Result<void> leave_out_new_threads();

  // These are one system call each, and yield zero or an errno, so that a new child can start its own trace.
  int start() const { return turn('1'); }
  int stop() const { return turn('0'); }

  Result<std::string> read(std::string_view file) const { return tracefs_.read(path(file)); }
  // Reading the descriptor does not block. Close it before calling close().
  Result<Fd> open_pages(int cpu) const;
  uint32_t page_size() const { return page_size_; }

  // A CPU's line in its `stats`, such as "overrun".
  uint64_t statistic(int cpu, std::string_view name) const;
  uint64_t dropped(int cpu) const {
    return statistic(cpu, "overrun") + statistic(cpu, "commit overrun") + statistic(cpu, "dropped events");
  }

  // The destructor does the same, silently.
  Result<void> close();

 private:
  Instance(const Tracefs& tracefs, Settings settings) : tracefs_(tracefs), settings_(std::move(settings)) {}

  std::string path(std::string_view file) const { return folder_ + std::string{file}; }
  std::string value_of(std::string_view file) const;
  Result<void> set(std::string_view file, std::string_view value);
  Result<void> set_patterns(const std::string& file, const std::vector<std::string>& patterns);
  Result<void> choose_buffer();
  Result<void> check_top_is_idle() const;
  Result<void> check_no_other_tracer(std::string_view setting) const;
  Result<void> set_graph_limits();
  Result<void> set_option(const std::string& given);
  Result<void> set_buffer();
  Result<void> set_filters();
  Result<void> set_threads(const char* kind, std::span<const pid_t> threads);
  Result<void> arm(const char* kind, std::span<const pid_t> threads);
  int turn(char state) const;

  const Tracefs& tracefs_;
  Settings settings_;
  std::unique_ptr<Journal> journal_;
  std::string folder_;  // Empty for the top level.
  Fd switch_;
  uint32_t page_size_ = 0;
};

}  // namespace sonde::ftrace
