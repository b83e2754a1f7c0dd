// The handlers that record system calls, the same for every engine that can see them.
#pragma once

#include "ir/records/predicate_set.h"
#include "ir/records/record_source.h"
#include "probe/syntax.h"
#include "syscall/table.h"
#include "target/child.h"

namespace sonde::ir {

// The calls whose tests come to the same code.
struct SyscallGroup {
  CallPredicates predicates;
  std::vector<uint32_t> numbers;
  bool has_unknown = false;  // And every number that sonde has no name for.
};

struct SyscallSelection {
  std::vector<SyscallGroup> groups;
  std::map<uint32_t, uint32_t> schemas;  // By the call's number: what --show adds.
  RecordOptions options;
  bool beside_hooks = false;  // The agent's calls are to be left out.
};

// `tests` are those of `include`, and must be tracing.
Result<SyscallSelection> select_syscalls(std::span<const Probe> include, std::span<const Probe> exclude,
                                         PredicateSet& predicates,
                                         const std::function<Signature(const Syscall&)>& signature_of);

// What a handler needs of its engine. Input::word 1 is the call's number at its start, and its result at its
// end.
class SyscallPlatform {
 public:
  // The words of a thread's row.
  enum Word : int64_t {
    kPlan,
    kMissed,
    kIds,
    kStart,
    kPending,
    kSaved,
    kThreadWords = kSaved + CallPredicates::kMostSaved
  };

  Table threads;
  Table tallies;  // By Ring::Tally.

  // Goes to the handler's end unless the thread is traced, and yields its ids.
  virtual Int write_check(Builder& builder, Int is_exec) const = 0;
  virtual Int write_is_foreign_call(Builder& builder) const = 0;
  // These add chunks.
  virtual void write_descriptor(Builder& builder, Int number) const = 0;
  virtual void write_new_program(Builder& builder) const = 0;
  // For a call's start, which may have a stack.
  virtual void write_send(Builder& builder, Label full) const { builder.send(full); }

 protected:
  ~SyscallPlatform() = default;
};

Result<Program> syscall_handler(const SyscallSelection& selection, size_t group,
                                const SyscallPlatform& platform, bool at_end);

// An engine that sends records of system calls, signals and threads' ends.
class SyscallTracer {
 public:
  SyscallTracer() = default;
  SyscallTracer(const SyscallTracer&) = delete;
  SyscallTracer& operator=(const SyscallTracer&) = delete;
  virtual ~SyscallTracer() = default;

  // In this order. `command` is zero if there is none, and otherwise waits to run.
  virtual void prepare(Launch& /*launch*/) {}
  virtual Result<void> start(pid_t command) = 0;
  // Whether any process that it is tracing is still running.
  virtual bool has_running_processes() const = 0;
  // May call `drain`, to have room made for the last records.
  virtual void stop(const std::function<void()>& drain) = 0;

  // An engine that stops its target can keep it stopped until its latest line has been printed. The
  // descriptor is readable while it waits for that, and `print` must write out all that has been sent.
  virtual std::optional<int> waits_for_output() const { return std::nullopt; }
  virtual void catch_up(const std::function<void()>& /*print*/) {}

  virtual RecordSource& source() = 0;
  // Besides the source's.
  virtual Losses losses() const { return {}; }
};

}  // namespace sonde::ir
