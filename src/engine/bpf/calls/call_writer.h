// Emits the handler code that counts calls, and keeps each thread's stack of calls in progress.
//
// Entries and returns are separate probe hits. To time a call, place it in a tree or filter on its result, a
// return must find its entry, so each thread, goroutine or fiber has a shadow stack in BPF tables. Hits do
// not always pair up: a call may have begun before the run, or be left by longjmp or an exception. So a frame
// in a program notes where its return address is, and a hit first pops the frames that the stack pointer has
// passed. In the kernel, a return is matched by its function alone.
#pragma once

#include "engine/bpf/calls/call_tables.h"
#include "ir/core/ring.h"

namespace sonde::bpf {

// Identifies the shadow stack that a hit belongs to.
struct StackKey {
  ir::Int owner;      // The address of the task; or for a coroutine, the pid.
  ir::Int coroutine;  // A goroutine or a fiber. Zero for a task's own stack.
};

struct CallSite {
  ir::Int function;  // The function's first counter.
  StackKey stack;
  ir::Int slot;  // As frame::kSlot.
  ir::Int return_address;
  ir::Int schema;  // In a trace.
};

class CallWriter {
 public:
  // `apart` is as in ir::PredicateSet.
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

  // `is_followed` says that the function's return is probed too.
  Result<void> write_entry(const CallSite& site, bool is_followed);
  // For a jump back to the function's entry: keeps the entry's next hit from counting as a call.
  Result<void> write_loop_to_entry(const CallSite& site);
  Result<void> write_return(const CallSite& site, ir::Int result, ir::Int has_result);
  // Ends every call of a stack whose thread, or the run, has ended.
  void write_end(const StackKey& key, ir::Int time);
  // Tells a trace that the running thread's calls are over.
  void send_thread_end(const StackKey& key);

 private:
  using Int = ir::Int;
  using Row = ir::Row;

  Int now();
  void lose(CallLoss loss);
  void insert_or_else(const ir::Table& table, std::span<const ir::Part> key,
                      const std::function<void(Row)>& body, const std::function<void()>& otherwise);
  Int write_thread();
  Int is_removed(Row frame_row);
  Int context_of(const StackKey& key);
  Int lost_events();
  void tally(ir::Ring::Tally which);
  Int send_call_record(const CallSite& site, const ir::CallPredicates::AtEntry& entry, Int depth,
                       Int unfollowed);
  void send_end_record(Row row, const CallSite& site, Int flags, Int time, Int result);
  Int write_outcome(Int mask);
  void count(Int function, Int passed, int64_t amount);
  void count_at_node(Int parent, Int function, Int calls, Int untimed, Int has_node);
  void push(Row row, const CallSite& site, const ir::CallPredicates::AtEntry& entry, Int counted,
            Int has_node);
  void pop(Row row, const StackKey& key, Int end);
  void pop_ended_calls(Row row, const StackKey& key,
                       const std::function<void(Row, ir::Label alive)>& branch_if_alive,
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
