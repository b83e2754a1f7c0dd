// Runs handlers in sonde: the whole of a timer's, or the rest of an event's from the kernel's log.
#pragma once

#include "base/lazy.h"
#include "script/run/globals.h"
#include "script/run/kernel_reader.h"
#include "script/run/services.h"

namespace sonde::script {

struct Failure {
  std::string message;
  Location at;  // It has no source if the script itself called error().
};

// Describes a node's failure in SystemTap's words.
Failure failure_of(const Node& node, int64_t address, const Program& program);

// The same for a node's id as a handler has reported it, which a target may have overwritten.
Failure failure_in(const Handler& handler, int64_t node, int64_t address, const Program& program);

// The values of Context that hold for a whole run.
struct Constants {
  int64_t target = 0, pid_level = 0;
};

class Evaluator {
 public:
  // `kernel` is used only if a handler that runs in sonde reads the kernel's memory.
  Evaluator(const Program& program, Globals& globals, Services& services, const Constants& constants,
            Backend& kernel)
      : program_(program), globals_(globals), services_(services), constants_(constants), kernel_(kernel) {}

  enum class Exit { none, by_kernel, by_sonde };
  struct Outcome {
    std::optional<Failure> failure;
    Exit exit = Exit::none;
  };
  // `record` is the kernel's log (script/lower/log.h). It is empty for a handler that runs only in sonde.
  Outcome run(const Handler& handler, uint32_t site, std::span<const int64_t> record = {});

 private:
  static constexpr uint32_t kFailing = kNone - 1;

  struct Entry {
    int64_t kind;
    Words words;
  };

  // These evaluate a node, and put() appends its text to `out`. They do nothing while `leaving_` is set.
  int64_t number(const Node& node);
  void put(const Node& node, std::string& out);
  Value value(const Node& node);
  void run(const Node& node) {
    if (node.is_text() && node.is_used) {
      value(node);
    } else {
      number(node);
    }
  }

  static Entry next_entry(Words& log);
  std::optional<Entry> logged(const Node& node);
  void fail(Failure failure);
  bool count_round(const Node& loop);
  void cut(std::string& text, size_t start) const;

  int64_t control(const Node& node);
  void loop(const Node& node);
  void try_catch(const Node& node);
  Value call(const Node& node);
  Value native(const Node& node);
  Value ask_kernel(const Node& node);
  Value context(const Node& node);
  void format(const Node& node, TextBuffer& out);

  // on_globals.cc
  Value on_global(const Node& node);
  Value extract(const Node& node, const Cell* cell, int64_t index);
  Rows rows_matching(const Node& node, Store& store);
  void foreach (const Node& node, Store & store);

  const Program& program_;
  Globals& globals_;
  Services& services_;
  const Constants& constants_;
  Backend& kernel_;
  Lazy<KernelReader> reader_;

  const Handler* handler_ = nullptr;
  uint32_t site_ = 0;
  Words log_;
  std::vector<Value> locals_;
  // The label of the block being jumped out of, kFailing after a failure, or else kNone.
  uint32_t leaving_ = kNone;
  Outcome outcome_;
  int64_t rounds_ = 0;
  int64_t depth_ = 0;
  std::vector<Value> arguments_;  // A stack of the arguments of the formats in progress.
};

}  // namespace sonde::script
