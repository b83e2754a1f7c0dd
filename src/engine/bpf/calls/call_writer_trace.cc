// The part of CallWriter that sends a trace's records.
#include "engine/bpf/calls/call_writer.h"
#include "engine/bpf/stacks/stack_writer.h"
#include "ir/records/call_capture.h"

namespace sonde::bpf {

using ir::Condition;
using ir::Int;
using ir::Label;
using Tally = ir::Ring::Tally;

// Idle tasks, and tasks outside sonde's PID namespace, all have ids of zero. Their addresses tell them apart.
Int CallWriter::context_of(const StackKey& key) {
  const Int context = builder_.variable(key.coroutine);
  builder_.when(inputs_.ids(), Condition::equal, 0, [&] { builder_.set(context, key.owner); });
  return context;
}

Int CallWriter::lost_events() {
  return builder_.load(builder_.row(tables_.tallies), static_cast<int64_t>(Tally::lost_events));
}

void CallWriter::tally(Tally which) {
  builder_.increase(builder_.row(tables_.tallies), static_cast<int64_t>(which), 1);
}

// Returns 1 if the record was sent.
Int CallWriter::send_call_record(const CallSite& site, const ir::CallPredicates::AtEntry& entry, Int depth,
                                 Int unfollowed) {
  const Label full = builder_.label();
  const Label past = builder_.label();
  const Int sent = builder_.variable(0);
  const Int flags = builder_.variable(unfollowed * ir::record::kUnfollowed);
  builder_.when(entry.passed, Condition::equal, 0, [&] {
    builder_.branch(entry.pending, Condition::equal, 0, past);
    builder_.branch(unfollowed, Condition::not_equal, 0, past);
    builder_.set(flags, ir::record::kTentative);
  });
  const ir::CallCapture& capture = *predicates_.capture();
  const Int weight = capture.write_call(builder_, inputs_,
                                        {flags, lost_events(), depth, context_of(site.stack)}, site.schema);
  if (tables_.stack_writer != nullptr) {
    tables_.stack_writer->write_and_send(builder_, capture.kind(), site.schema, weight, full);
  } else {
    builder_.send(full);
  }
  builder_.set(sent, 1);
  builder_.jump(past);
  builder_.place(full);
  tally(Tally::lost_events);
  builder_.place(past);
  return sent;
}

void CallWriter::send_end_record(Row row, const CallSite& site, Int flags, Int time, Int result) {
  const Label full = builder_.label();
  const Label past = builder_.label();
  builder_.branch(builder_.load(row, frame::kCounted), Condition::equal, 0, past);
  predicates_.capture()->write_end(
      builder_, inputs_,
      {flags, lost_events(), builder_.load(row, stack::kDepth) - 1, context_of(site.stack)}, time, result);
  builder_.send(full);
  builder_.jump(past);
  builder_.place(full);
  tally(Tally::lost_ends);
  builder_.place(past);
}

void CallWriter::send_thread_end(const StackKey& key) {
  const Label past = builder_.label();
  const Row row = builder_.find(tables_.stacks, std::array<ir::Part, 2>{key.owner, key.coroutine}, past);
  builder_.branch(builder_.load(row, stack::kDepth), Condition::equal, 0, past);
  builder_.limit_event(64);
  ir::begin_record(builder_, ir::record::kCallEnd | ir::record::kNoResult | ir::record::kRejected,
                   lost_events(), inputs_.ids(), builder_.input(ir::Input::time));
  for (const Int word : {Int{}, context_of(key), Int{}}) builder_.put(word);
  builder_.send(past);
  builder_.place(past);
}

}  // namespace sonde::bpf
