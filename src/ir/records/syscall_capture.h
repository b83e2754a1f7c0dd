// The handlers that record system calls, which BPF and ptrace share.
//
// Code for each of several hundred calls would make a huge handler. So one handler looks the call's number up
// in a table of *plans*, and a plan says which fetches (syscall_fetches.h) to run at the call's start and
// end.
#pragma once

#include "ir/records/predicate_set.h"
#include "ir/records/record_source.h"
#include "probe/syntax.h"
#include "syscall/table.h"
#include "target/child.h"

namespace sonde::ir {

// System calls whose predicates compile to the same code, and so share a pair of handlers.
struct SyscallGroup {
  CallPredicates predicates;
  std::vector<uint32_t> numbers;
  bool has_unknown = false;  // The group also takes every number that sonde has no name for.
};

struct SyscallSelection {
  std::vector<SyscallGroup> groups;
  std::map<uint32_t, uint32_t> schemas;  // From a call's number to the schema of its --show values.
  RecordOptions options;
  bool beside_hooks = false;  // The agent's calls are to be left out.
};

// `predicates` has an entry for each probe of `include`, and must be tracing.
Result<SyscallSelection> select_syscalls(std::span<const Probe> include, std::span<const Probe> exclude,
                                         PredicateSet& predicates,
                                         const std::function<Signature(const Syscall&)>& signature_of);

// What a handler needs of its engine. Input::word 1 is the call's number at its start, and its result at its
// end.
class SyscallPlatform {
 public:
  // The words of a row of `threads`, which carries a call's state from its start to its end.
  enum Word : int64_t {
    kPlan,    // The call's plan, or zero if its start was not sent.
    kMissed,  // 1 if some memory could not be read at the start.
    kIds,
    kStart,
    kPending,
    kSaved,
    kThreadWords = kSaved + CallPredicates::kMostSaved
  };

  Table threads;
  Table tallies;  // By Ring::Tally.

  // Ends the handler unless the thread is traced. Returns the thread's ids.
  virtual Int write_check(Builder& builder, Int is_exec) const = 0;
  virtual Int write_is_foreign_call(Builder& builder) const = 0;
  // These add the chunks that describe a descriptor, and the program that an exec has just started.
  virtual void write_descriptor(Builder& builder, Int number) const = 0;
  virtual void write_new_program(Builder& builder) const = 0;
  // Sends the record of a call's start, to which an engine may first add the stack.
  virtual void write_send(Builder& builder, Label full) const { builder.send(full); }

 protected:
  ~SyscallPlatform() = default;
};

// At a system call's start or end, yields whether sonde has made it in the target, for the sake of hooks.
Int write_is_sondes_call(Builder& builder);

Result<Program> syscall_handler(const SyscallSelection& selection, size_t group,
                                const SyscallPlatform& platform, bool at_end);

// An engine that sends records of system calls, signals and threads' ends.
class SyscallTracer {
 public:
  SyscallTracer() = default;
  SyscallTracer(const SyscallTracer&) = delete;
  SyscallTracer& operator=(const SyscallTracer&) = delete;
  virtual ~SyscallTracer() = default;

  // Called in this order. `command` is a child that is held before its exec, or zero.
  virtual void prepare(Launch& /*launch*/) {}
  virtual Result<void> start(pid_t command) = 0;
  // Whether any process that it is tracing is still running.
  virtual bool has_running_processes() const = 0;
  // May call `drain`, to have room made for the last records.
  virtual void stop(const std::function<void()>& drain) = 0;

  // An engine that stops its target can keep it stopped until its latest line has been printed. This
  // descriptor is readable while the engine waits for that. `print` must write out all that has been sent.
  virtual std::optional<int> waits_for_output() const { return std::nullopt; }
  virtual void catch_up(const std::function<void()>& /*print*/) {}

  virtual RecordSource& source() = 0;
  // The losses that source() does not count.
  virtual Losses losses() const { return {}; }
};

}  // namespace sonde::ir
