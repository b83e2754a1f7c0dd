#include "ir/records/syscall_capture.h"

#include <sys/syscall.h>

#include "ir/library.h"
#include "ir/records/syscall_fetches.h"
#include "port/machine.h"
#include "probe/events.h"
#include "symbols/code/calling_convention.h"
#include "symbols/code/instruction.h"
#include "syscall/decoder.h"

namespace sonde::ir {
namespace {

using Thread = SyscallPlatform;

// A call's plan is one word, with fields at these shifts: the index of its first fetch, the numbers of
// fetches at its start and at its end, whether it is an exec, and its group's number plus one.
enum PlanShift { kFirst = 0, kAtStart = 16, kAtEnd = 24, kIsExec = 32, kGroup = 40 };

class HandlerWriter {
 public:
  HandlerWriter(const SyscallSelection& selection, size_t group, const SyscallPlatform& platform)
      : selection_(selection),
        options_(selection.options),
        predicates_(selection.groups[group].predicates),
        platform_(platform),
        fetches_(options_) {
    const SyscallGroup& calls = selection.groups[group];
    const int64_t mark = static_cast<int64_t>(group + 1) << kGroup;
    plans_.assign(syscalls().back().number + 2, calls.has_unknown ? mark : 0);
    for (const Syscall& call : syscalls()) plans_[call.number] = 0;
    for (const uint32_t number : calls.numbers) plans_[number] = mark | plan_fetches(number);
    builder_.limit_event(fetches_.event_bytes() + predicates_.capture()->event_bytes());
  }

  Result<Program> for_start() {
    const Int number = builder_.input(Input::word, 1);
    const Int plan = begin(number);
    builder_.when(platform_.write_is_foreign_call(builder_), [&] { give_up(Ring::Tally::foreign_calls); });
    builder_.when(selection_.beside_hooks ? (plan >> kIsExec & 1) ^ 1 : 0, [&] {
      builder_.branch(write_is_sondes_call(builder_), Condition::not_equal, 0, builder_.end());
    });
    const CallPredicates::AtEntry entry = TRY(predicates_.write_entry(builder_, inputs_));
    const Int passed = outcome(entry.passed);
    builder_.branch(passed | entry.pending, Condition::equal, 0, builder_.end());

    const Label lost = builder_.label();
    const Row thread =
        builder_.insert(platform_.threads, std::array<Part, 1>{builder_.input(Input::task)}, lost);
    const Int time = now();
    const Int is_tentative = predicates_.needs_return() ? builder_.test(passed, Condition::equal, 0) : 0;
    builder_.store(thread, Thread::kIds, ids_);
    if (predicates_.needs_return()) {
      builder_.store(thread, Thread::kStart, time);
      builder_.store(thread, Thread::kPending, entry.pending * is_tentative);
      for (size_t i = 0; i < entry.saved.size(); ++i)
        builder_.store(thread, Thread::kSaved + static_cast<int64_t>(i), entry.saved[i]);
    }
    begin_record(builder_, is_tentative * record::kTentative | record::kSyscall, lost_events(), ids_, time);
    builder_.put(number);
    for (size_t i = 0; i < kArgumentWords; ++i) builder_.put(read_register(syscall_argument_register(i)));
    add_thread_name(builder_, options_);
    predicates_.capture()->write_argument_chunks(builder_, inputs_);
    builder_.store(thread, Thread::kMissed, fetch(extend(plan, 16, false), plan >> kAtStart & 0xff, 0));
    platform_.write_send(builder_, lost);
    builder_.store(thread, Thread::kPlan, plan);
    builder_.jump(builder_.end());
    builder_.place(lost);
    give_up(Ring::Tally::lost_events);
    return builder_.finish();
  }

  // Only a call whose start was sent has its end sent.
  Result<Program> for_end() {
    // A successful exec ends under the number that execve has for the new program.
    constexpr size_t kExecOf32Bits = 11;
    if (const int64_t exec = plans_[SYS_execve] | plans_[SYS_execveat]; exec != 0) {
      plans_[SYS_execve] = exec;
      plans_[kExecOf32Bits] |= exec;
    }
    const Int number = builder_.variable(read_register(kSyscallNumberRegister));
    // rt_sigreturn replaces its own number.
    builder_.when(number, Condition::equal, -1, [&] { builder_.set(number, SYS_rt_sigreturn); });
    const Int group = begin(number) >> kGroup;
    const Row thread =
        builder_.find(platform_.threads, std::array<Part, 1>{builder_.input(Input::task)}, builder_.end());
    const Int plan = builder_.load(thread, Thread::kPlan);
    builder_.branch(plan >> kGroup, Condition::not_equal, group, builder_.end());
    builder_.store(thread, Thread::kPlan, 0);
    const Int result = builder_.input(Input::word, 1);
    const Int time = now();
    const Int is_rejected = TRY(write_return_filter(thread, result, time));
    // The ids are those saved at the start, because exec gives a thread its leader's id.
    begin_record(builder_, is_rejected * record::kRejected | record::kSyscallEnd, lost_events(),
                 builder_.load(thread, Thread::kIds), time);
    builder_.put(result);
    builder_.when(is_rejected, Condition::equal, 0, [&] {
      predicates_.capture()->write_result_chunks(builder_, inputs_, result);
      // By now the kernel has brought in the pages that were missing at the start.
      const Int missed = builder_.load(thread, Thread::kMissed);
      const Int at_start = plan >> kAtStart & 0xff;
      const Int skipped = at_start * (missed ^ 1);
      fetch(extend(plan, 16, false) + skipped, at_start + (plan >> kAtEnd & 0xff) - skipped, result);
      builder_.when(plan >> kIsExec & missed, [&] {
        builder_.when(result, Condition::equal, 0, [&] { platform_.write_new_program(builder_); });
      });
    });
    const Label lost = builder_.label();
    builder_.send(lost);
    builder_.jump(builder_.end());
    builder_.place(lost);
    give_up(Ring::Tally::lost_ends);
    return builder_.finish();
  }

 private:
  int64_t plan_fetches(uint32_t number) {
    int64_t plan = fetches_.size() | int64_t{number == SYS_execve || number == SYS_execveat} << kIsExec;
    for (const decode::Fetch& one :
         options_.values ? decode::prototype_of(number).fetches() : std::vector<decode::Fetch>{}) {
      if (one.how >= decode::Fetch::descriptor && !options_.descriptors) continue;
      fetches_.add(one);
      plan += int64_t{1} << (one.at_end ? kAtEnd : kAtStart);
    }
    return plan;
  }

  // Ends the handler unless the call and the thread are traced. Returns the call's plan.
  Int begin(Int number) {
    const Int plan = builder_.table_word(plans_, number);
    builder_.branch(plan, Condition::equal, 0, builder_.end());
    ids_ = platform_.write_check(builder_, plan >> kIsExec & 1);
    return plan;
  }

  Int read_register(uint64_t number) {
    return builder_.input(Input::machine_register, static_cast<int64_t>(number));
  }
  Int now() { return options_.times || predicates_.needs_return() ? builder_.input(Input::time) : 0; }
  Int lost_events() {
    return builder_.load(builder_.row(platform_.tallies), static_cast<int64_t>(Ring::Tally::lost_events));
  }
  void tally(Ring::Tally which) {
    builder_.increase(builder_.row(platform_.tallies), static_cast<int64_t>(which), 1);
  }

  void give_up(Ring::Tally why) {
    tally(why);
    builder_.jump(builder_.end());
  }

  Int outcome(Int mask) {
    builder_.when(mask & CallPredicates::kUnreadable, [&] { tally(Ring::Tally::unreadable_filters); });
    return mask & (CallPredicates::kUnreadable - 1);
  }

  // Evaluates the pending predicates. Returns 1 if the call turns out not to be wanted.
  Result<Int> write_return_filter(Row thread, Int result, Int time) {
    if (!predicates_.needs_return()) return Int{};
    CallPredicates::AtReturn call{
        builder_.load(thread, Thread::kPending), {}, result, 1, time - builder_.load(thread, Thread::kStart)};
    for (size_t i = 0; i < CallPredicates::kMostSaved; ++i)
      call.saved.push_back(builder_.load(thread, Thread::kSaved + static_cast<int64_t>(i)));
    const Int passed = outcome(TRY(predicates_.write_return(builder_, inputs_, call)));
    return builder_.test(passed, Condition::equal, 0) & builder_.test(call.pending, Condition::not_equal, 0);
  }

  Int fetch(Int first, Int count, Int result) {
    return fetches_.write(builder_, first, count, result,
                          [&](Int number) { platform_.write_descriptor(builder_, number); });
  }

  const SyscallSelection& selection_;
  const RecordOptions& options_;
  const CallPredicates& predicates_;
  const SyscallPlatform& platform_;
  SyscallFetches fetches_;
  std::vector<int64_t> plans_;  // By the call's number. The last entry serves every greater number.
  Builder builder_;
  Int ids_;
  const Inputs inputs_{[this](uint64_t number, Label) { return read_register(number); },
                       [this] { return ids_; }};
};

}  // namespace

Result<SyscallSelection> select_syscalls(std::span<const Probe> include, std::span<const Probe> exclude,
                                         PredicateSet& predicates,
                                         const std::function<Signature(const Syscall&)>& signature_of) {
  // This entry stands for all the numbers that have no name.
  static constexpr Syscall kUnknown{UINT32_MAX, "unknown", 0};
  std::map<const Syscall*, std::vector<uint32_t>> chosen;
  for (uint32_t i = 0; i < include.size(); ++i) {
    for (const Syscall* call : TRY(match_syscalls(include[i].name))) chosen[call].push_back(i);
    if (include[i].name == "*") chosen[&kUnknown].push_back(i);
  }
  for (const Probe& probe : exclude) {
    for (const Syscall* call : TRY(match_syscalls(probe.name))) chosen.erase(call);
    if (probe.name == "*") chosen.clear();
  }
  SyscallSelection selection;
  std::map<std::string, size_t> groups;
  for (const auto& [syscall, probes] : chosen) {
    const Syscall& call = *syscall;
    const PredicateSet::Binding binding =
        predicates.bind(probes, [&] { return signature_of(call); }, true, {SiteKind::syscall, call.name});
    if (binding.probes.empty()) continue;
    const auto [place, is_new] = groups.try_emplace(TRY(fingerprint_of(binding.predicates)), groups.size());
    if (is_new) selection.groups.push_back({binding.predicates});
    SyscallGroup& group = selection.groups[place->second];
    if (&call == &kUnknown) {
      group.has_unknown = true;
    } else {
      group.numbers.push_back(call.number);
    }
    const RecordSchema& schema = binding.predicates.capture()->schema();
    if (!schema.arguments.empty() || !schema.after.empty())
      selection.schemas[call.number] = binding.predicates.capture()->number();
  }
  for (uint32_t i = 0; i < include.size(); ++i) {
    if (std::optional<Error> failure = predicates.failure(i)) return *std::move(failure);
  }
  return selection;
}

Int write_is_sondes_call(Builder& builder) {
  const Int mark = builder.input(Input::machine_register, port::kAgentMarkRegister) ^
                   builder.input(Input::machine_register, port::kStackPointer);
  return builder.test(mark, Condition::equal, port::kAgentMark);
}

Result<Program> syscall_handler(const SyscallSelection& selection, size_t group,
                                const SyscallPlatform& platform, bool at_end) {
  HandlerWriter writer{selection, group, platform};
  return at_end ? writer.for_end() : writer.for_start();
}

}  // namespace sonde::ir
