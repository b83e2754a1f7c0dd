// The code around the handlers in a BPF program, which filters tasks and sends each log with its captures.
#include <unistd.h>

#include "engine/script/probes.h"
#include "ir/records/syscall_fetches.h"
#include "script/lower/log.h"
#include "syscall/decoder.h"

namespace sonde::script {

using ir::Condition;
using ir::Input;
using ir::Int;
using ir::Label;

Int Probes::Writer::is_of_target() {
  const Int is_member = probes.gate_->write_is_member(builder, ids_);
  if (is_exec.constant()) return is_member;
  const Int outcome = builder.variable(is_member);
  builder.when(is_exec, [&] {
    builder.when(ids_, [&] {
      builder.when(ids_ >> 32, Condition::equal, probes.gate_->write_awaited_process(builder),
                   [&] { builder.set(outcome, 1); });
    });
  });
  return outcome;
}

void Probes::Writer::check_task(bool includes_sonde) {
  const Target& target = probes.env_.target;
  const Label end = builder.end();
  ids_ = probes.gate_->write_ids(builder);
  if (probes.options_.only_target) return builder.branch(is_of_target(), Condition::equal, 0, end);
  if (includes_sonde) return;
  const Int process = ids_ >> 32;
  builder.branch(process, Condition::equal, ::getpid(), end);
  if (probes.options_.keeper != 0) builder.branch(process, Condition::equal, probes.options_.keeper, end);
  if (target.program.empty() || target.pid != 0) return;
  builder.when(process, Condition::equal, probes.gate_->write_awaited_process(builder),
               [&] { builder.when(process, [&] { builder.branch(is_exec, Condition::equal, 0, end); }); });
}

void Probes::Writer::add(uint32_t index, Int site) {
  const Handler& handler = probes.program_.handlers[index];
  const Label past = builder.label();
  first_handler = first_handler.value_or(index);
  builder.branch(builder.load(builder.row(probes.state_.control_table), kRunning), Condition::equal, 0,
                 builder.end());
  if (handler.site().only_target && !probes.env_.target.program.empty() && !probes.options_.only_target)
    builder.branch(is_of_target(), Condition::equal, 0, past);
  const auto ids = [&] { return ids_; };
  lower(builder, probes.program_, probes.state_, index,
        {site, ids, ids, load_bias, [&](Int captures) { send(handler, captures); }});
  builder.place(past);
}

void Probes::Writer::add(const SiteMap& site_map, Int place) {
  add(site_map.handler,
      site_map.sites.size() == 1 ? site_map.sites[0] : builder.table_word(site_map.sites, place));
}

// Appends a system call's argument registers to the record, and the memory that they point to.
void Probes::Writer::add_arguments(const Handler& handler) {
  const ir::RecordOptions options{log::kBufferLimit};
  ir::SyscallFetches fetches{options};
  std::vector<int64_t> plans(syscalls().back().number + 1);
  for (const Site& site : *handler.sites) {
    const int64_t first = fetches.size();
    for (const decode::Fetch& fetch : decode::prototype_of(static_cast<uint64_t>(site.number)).fetches()) {
      if (!fetch.at_end && fetch.how < decode::Fetch::descriptor) fetches.add(fetch);
    }
    plans[static_cast<size_t>(site.number)] = first << 8 | (fetches.size() - first);
  }
  builder.widen_event(fetches.event_bytes());
  builder.put(log::kArgumentsChunk);
  builder.put(int64_t{kArgumentWords * 8});
  for (size_t i = 0; i < kArgumentWords; ++i)
    builder.put(builder.input(Input::machine_register, static_cast<int64_t>(syscall_argument_register(i))));
  const Int plan = builder.table_word(plans, builder.input(Input::word, 1));
  const size_t start = builder.size();
  fetches.write(builder, plan >> 8, plan & 0xff, 0, [](Int) {});
  builder.prefault_reads_since(start);
}

void Probes::Writer::send(const Handler& handler, Int captures) {
  const Label full = builder.label();
  const Label sent = builder.label();
  const auto when_wanted = [&](Capture capture, const std::function<void()>& body) {
    if ((handler.captures & capture) != 0) builder.when(captures & int64_t{capture}, body);
  };
  if (handler.captures != 0) builder.put(log::kEnd);
  when_wanted(kArguments, [&] { add_arguments(handler); });
  when_wanted(kKernelStack, [&] {
    builder.widen_event((ir::record::kMostKernelFrames + 2) * 8);
    builder.put(log::kKernelStackChunk);
    builder.put_stack(ir::record::kMostKernelFrames);
  });
  when_wanted(kProgramStack, [&] {
    probes.ring_->stack_tables()->write_and_send(builder, ir::SiteKind::marker, 0, 0, full);
    builder.jump(sent);
  });
  builder.send(full);
  builder.jump(sent);
  builder.place(full);
  builder.increase(builder.row(probes.ring_->tallies()), static_cast<int64_t>(ir::Ring::Tally::lost_events),
                   1);
  builder.place(sent);
}

}  // namespace sonde::script
