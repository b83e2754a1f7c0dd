// One thing that a probe point stands for.
#pragma once

#include <linux/perf_event.h>

#include <functional>

#include "probe/program_objects.h"
#include "probe/program_points.h"
#include "probe/signatures.h"
#include "script/syntax/script.h"
#include "target/scope.h"

namespace sonde::script {

// A program or a library that points name.
class Object {
 public:
  explicit Object(ProgramObject read) : program(std::move(read)) {}

  const ObjectCode& code() const { return *program.code; }
  const ElfFile& elf() const { return program.code->elf(); }
  // Null without DWARF.
  const DebugInfo* debug_info() const;

  const ProgramObject program;

 private:
  mutable std::optional<std::unique_ptr<DebugInfo>> debug_info_;
};

// Where a signature puts a tracepoint's first argument.
constexpr uint64_t kFirstWordRegister = 2000;

struct Site {
  enum class Kind : uint8_t {
    // These run in sonde. `number` is the order of the first three, a timer's period, or a process.
    begin,
    end,
    error,
    timer,
    existing_process,
    metrics,
    input_line,
    input_character,
    never,
    // These run in the kernel. `number` is a system call's, or a function's address.
    sample,
    tracepoint,
    syscall,
    kernel_function,
    program,
  };

  Kind kind = Kind::never;
  std::string point;  // As pp() gives it,
  std::string probe;  // and pn().
  std::string function;
  std::string name;      // Of a system call, tracepoint or marker.
  std::string provider;  // A marker's, or the module of a function or tracepoint.
  int64_t number = 0;
  int64_t spread = 0;  // Of a timer: how far each period may stray.
  bool on_return = false;
  bool only_target = false;      // With -c or -x, it fires only for that process and its descendants.
  bool is_of_new_task = false;   // A fork, seen as its child.
  bool skips_new_tasks = false;  // A fork returns once, in its caller.
  bool needs_entry = false;  // Its exits are also reached by what is not a call that the run has seen begin.
  bool is_named_outright = false;
  std::shared_ptr<const perf_event_attr> event;
  const KernelSymbol* symbol = nullptr;

  const Object* object = nullptr;
  FunctionPoints points;  // A marker or a statement has one, which enters.
  uint64_t semaphore = 0;
  pid_t only_in = 0;

  std::function<Signature()> signature;  // Null where there are no $variables.

  bool runs_in_kernel() const { return kind >= Kind::sample; }
};

// Whether it runs in sonde while the kernel's probes are armed.
constexpr bool runs_meanwhile(Site::Kind kind) {
  return kind == Site::Kind::timer || (kind >= Site::Kind::metrics && kind <= Site::Kind::input_character);
}

// The process of -c or -x.
struct Target {
  std::string program;  // Empty if there is none.
  pid_t pid = 0;        // Only of -x.
  bool takes_descendants = false;

  // The target's tasks. Without a target it is the scope of a command.
  Scope scope() const {
    return {.processes = pid != 0 ? std::vector{pid} : std::vector<pid_t>{},
            .takes_descendants = takes_descendants};
  }
};

// What points are looked up in.
class Surroundings {
 public:
  Surroundings(Script& text, RunningKernel& running, Target chosen)
      : script(text), kernel(running), target(std::move(chosen)), signatures(running) {}

  // A path, which may have wildcards, or a command's or library's name, as process `pid` knows it. Zero means
  // the target, if there is one. Each file is read once.
  Result<std::vector<const Object*>> objects(const std::string& name, pid_t pid = 0);
  const Object* keep(ProgramObject object);

  Script& script;
  RunningKernel& kernel;
  const Target target;
  KernelSignatures signatures;
  std::vector<std::string> notes;
  std::map<const Object*, std::vector<pid_t>> followed;  // With the processes that were already running it.

 private:
  std::deque<Object> objects_;
  std::map<std::pair<std::string, pid_t>, std::vector<const Object*>> by_name_;
};

// What a point comes to, short of any alias.
struct Found {
  std::vector<Site> sites;
  std::string stands_for;  // Other points, as text.
  std::string test;        // An expression that must hold for the sites to fire.
};

// Takes a point's components off one by one. A wildcard in one matches several names.
class PointReader {
 public:
  explicit PointReader(const Point& point) : rest_(point.components) {}

  // These take the next component if it has the name and that kind of argument.
  bool skip(std::string_view name);
  const std::string* text(std::string_view name);
  const int64_t* number(std::string_view name);
  // Any without an argument.
  const std::string* word();
  bool at_end() const { return rest_.empty(); }

  // Fails unless all are taken. `choices` could have come next.
  Result<void> finish(std::string_view choices) const;
  Error mismatch(std::string_view choices) const;

 private:
  const Component* take(std::string_view name, size_t argument_kind);

  std::span<const Component> rest_;
};

// Errors are without a location. Each of the others is given a point that begins as its family's do.
Result<Found> find_sites(const Point& point, Surroundings& world);
Result<Found> find_kernel_sites(const Point& point, Surroundings& world);
Result<Found> find_syscall_sites(const Point& point, Surroundings& world);
Result<Found> find_process_sites(const Point& point, Surroundings& world);
// The names that find_sites() knows a point to begin with.
std::vector<std::string> point_families();

// The kernel's ticks in a second.
int64_t tick_rate();
// Of data as well as code.
Result<uint64_t> kernel_address_of(const std::string& name);

// What follows process("PATH") or its library, within one object.
Result<std::vector<Site>> find_code_sites(PointReader rest, const std::string& prefix, const Object& object,
                                          Surroundings& world);

// Statements that set those of a system call's variables that are `wanted`.
std::string syscall_prologue(const Site& site, const std::set<std::string>& wanted);
// Without those that every argument has, such as NAME_str.
std::vector<std::string> syscall_variables(const Site& site);

}  // namespace sonde::script
