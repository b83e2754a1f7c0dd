// The handler code that counts calls and keeps each thread's stack of those in progress.
#pragma once

#include "engine/bpf/calls/call_tables.h"
#include "ir/core/ring.h"

namespace sonde::bpf {

// Whose stack a hit belongs to.
struct StackKey {
  ir::Int owner;
  ir::Int coroutine;  // A goroutine or a fiber, whose owner is its process. Zero for a task's own stack.
};

struct CallSite {
  ir::Int function;  // Its first counter.
  StackKey stack;
  ir::Int slot;  // As frame::kSlot.
  ir::Int return_address;
  ir::Int schema;  // In a trace.
};

class CallWriter {
 public:
  // `apart` is as in TestSet.
  CallWriter(ir::Builder& builder, const CallTables& tables, const ir::CallPredicates& predicates, bool apart,
             ir::Inputs inputs)
      : builder_(builder),
        tables_(tables),
        options_(tables.options),
        predicates_(predicates),
        apart_(apart),
        inputs_(std::move(inputs)) {}

  // Whether hits need a stack at all.
  bool keeps_stack() const { return options_.paths || options_.traces() || predicates_.needs_return(); }

  // `is_followed` says that its return will be probed.
  Result<void> write_entry(const CallSite& site, bool is_followed);
  // At a jump that leads to an entry without being a call.
  Result<void> write_coming_round(const CallSite& site);
  Result<void> write_return(const CallSite& site, ir::Int result, ir::Int has_result);
  // Ends every call of a stack whose thread, or the run, has ended.
  void write_end(const StackKey& key, ir::Int time);
  // Tells a trace that the running thread's calls are over.
  void announce_thread_end(const StackKey& key);

 private:
  using Int = ir::Int;
  using Row = ir::Row;

  Int now();
  void lose(CallLoss loss);
  void unless_full(const ir::Table& table, std::span<const ir::Part> key,
                   const std::function<void(Row)>& body, const std::function<void()>& otherwise);
  Int write_thread();
  Int context_of(const StackKey& key);
  Int lost_events();
  void tally(ir::Ring::Tally which);
  Int announce_call(const CallSite& site, const ir::CallPredicates::AtEntry& entry, Int depth,
                    Int unfollowed);
  void announce_end(Row row, const CallSite& site, Int flags, Int time, Int result);
  Int write_outcome(Int mask);
  void count(Int function, Int passed, int64_t amount);
  void count_at_node(Int parent, Int function, Int calls, Int untimed, Int has_node);
  void push(Row row, const CallSite& site, const ir::CallPredicates::AtEntry& entry, Int counted,
            Int has_node);
  void pop(Row row, const StackKey& key, Int end);
  void unwind(Row row, const StackKey& key, const std::function<void(Row, ir::Label alive)>& unless_over,
              std::optional<Int> end);
  void find_returning_frame(Row row, const CallSite& site, ir::Label none);

  ir::Builder& builder_;
  const CallTables& tables_;
  const CallOptions& options_;
  const ir::CallPredicates& predicates_;
  bool apart_;
  ir::Inputs inputs_;
};

}  // namespace sonde::bpf
