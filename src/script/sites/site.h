// Sites: the concrete places and moments that a probe point stands for.
#pragma once

#include <linux/perf_event.h>

#include <algorithm>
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
  // Returns null if the object has no DWARF.
  const DebugInfo* debug_info() const;

  const ProgramObject program;

 private:
  mutable std::optional<std::unique_ptr<DebugInfo>> debug_info_;
};

// A signature places a tracepoint's arguments in made-up registers, numbered from this one.
constexpr uint64_t kFirstWordRegister = 2000;

// What runs events' handlers. One script can have both.
enum class Engine : uint8_t { kernel, hooks };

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
    // These two take the place of tracepoints in a script that runs in hooks. sonde runs them as hooks would.
    process_begin,
    process_end,
  };

  Kind kind = Kind::never;
  std::string point;           // The text that pp() gives.
  std::string probe;           // The text that pn() gives.
  std::string within_program;  // The part of `point` that follows the program or library.
  std::string function;
  std::string name;      // The name of a system call, tracepoint or marker.
  std::string provider;  // A marker's provider, or the module of a function or tracepoint.
  int64_t number = 0;
  int64_t spread = 0;  // How far each period of a timer may stray, in nanoseconds.
  bool on_return = false;
  bool only_target = false;      // With -c or -x, it fires only for that process and its descendants.
  bool is_of_new_task = false;   // The site is a fork, seen from the child's point of view.
  bool skips_new_tasks = false;  // The return of a fork fires only in its caller, and not in the new task.
  // A uprobe at one of the function's exits can be reached without the run having seen the call begin.
  bool needs_entry = false;
  bool is_named_outright = false;
  bool is_hooked = false;  // Its handlers run in hooks, or as they would there.
  std::shared_ptr<const perf_event_attr> event;
  const KernelSymbol* symbol = nullptr;

  const Object* object = nullptr;
  FunctionPoints points;  // A marker or a statement has a single point, which counts as an entry.
  uint64_t semaphore = 0;
  pid_t only_in = 0;
  bool is_linkage_entry = false;
  // The point is a call of `function`, which has yet to push its return address.
  bool is_before_call = false;
  std::string test;               // If not empty, an expression that must hold for this site to fire.
  bool test_walks_stack = false;  // The test reads the return addresses of calls that are still in progress.

  std::function<Signature()> signature;  // Null where there are no $variables.

  // Whether it is at the entry or return of a program's function, and not within one.
  bool is_function() const {
    return std::ranges::none_of(points.points,
                                [](const ProbePoint& one) { return one.enters && one.unit == nullptr; });
  }
  bool runs_in_kernel() const { return kind >= Kind::sample; }
  bool runs_in(Engine engine) const { return runs_in_kernel() && is_hooked == (engine == Engine::hooks); }
};

// Whether a handler of this kind runs in sonde while the kernel's probes are armed.
constexpr bool runs_while_armed(Site::Kind kind) {
  return kind == Site::Kind::timer || (kind >= Site::Kind::metrics && kind <= Site::Kind::input_character);
}

// The process of -c or -x.
struct Target {
  std::string program;  // Empty if there is no target.
  pid_t pid = 0;        // Zero unless -x gave it.
  bool takes_descendants = false;

  // The target's tasks. Without a target it is the scope of a command.
  Scope scope() const {
    return {.processes = pid != 0 ? std::vector{pid} : std::vector<pid_t>{},
            .takes_descendants = takes_descendants};
  }
};

// Everything that probe points are looked up in: the script, the kernel, and the target's programs.
class Environment {
 public:
  Environment(Script& text, RunningKernel& running, Target chosen)
      : script(text), kernel(running), target(std::move(chosen)), signatures(running) {}

  // Makes an environment for the kernel's probes, which takes over the files that another has read.
  Environment(Script& text, Environment&& earlier)
      : script(text),
        kernel(earlier.kernel),
        target(earlier.target),
        signatures(earlier.kernel),
        objects_(std::move(earlier.objects_)),
        by_name_(std::move(earlier.by_name_)) {}

  // `name` is a path, which may have wildcards, or a command's or library's name, as process `pid` knows it.
  // A `pid` of zero means the target, if there is one. Each file is read once.
  Result<std::vector<const Object*>> objects(const std::string& name, pid_t pid = 0);
  const Object* keep(ProgramObject object);

  Script& script;
  RunningKernel& kernel;
  const Target target;
  KernelSignatures signatures;
  // The points of the target's programs are to be hooked. For their handlers, what the rest of script/ calls
  // the kernel's side is the target's.
  bool in_hooks = false;
  std::vector<std::string> notes;
  // The programs whose processes the library tracks, each with those that were already running it.
  std::map<const Object*, std::vector<pid_t>> followed;
  std::set<const Object*> followed_in_hooks;  // Those that hooks' handlers test for, by Context::program.

 private:
  std::deque<Object> objects_;
  std::map<std::pair<std::string, pid_t>, std::vector<const Object*>> by_name_;
};

// What a point resolves to, once aliases have been expanded.
struct Found {
  std::vector<Site> sites;
  std::string stands_for;  // Further points that this one stands for, as source text.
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
  // Takes the next component whatever its name, if it has no argument.
  const std::string* word();
  bool at_end() const { return rest_.empty(); }

  // Fails unless every component has been taken. The message says that `choices` could have come next.
  Result<void> finish(std::string_view choices) const;
  Error mismatch(std::string_view choices) const;

 private:
  const Component* take(std::string_view name, size_t argument_kind);

  std::span<const Component> rest_;
};

// Resolves a point, by calling the function for its family, such as the next three. Errors have no location.
Result<Found> find_sites(const Point& point, Environment& env);
Result<Found> find_kernel_sites(const Point& point, Environment& env);
Result<Found> find_syscall_sites(const Point& point, Environment& env);
Result<Found> find_process_sites(const Point& point, Environment& env);
// Returns the names that a point can begin with.
std::vector<std::string> point_families();

// Returns the kernel's ticks in a second.
int64_t tick_rate();
// Finds a kernel symbol, which may be data as well as code.
Result<uint64_t> kernel_address_of(const std::string& name);

// Resolves, within one object, the components that follow process("PATH") or its library("NAME").
Result<std::vector<Site>> find_code_sites(PointReader rest, const std::string& prefix, const Object& object,
                                          Environment& env);

// Returns statements that set those of a system call's variables that are `wanted`.
std::string syscall_prologue(const Site& site, const std::set<std::string>& wanted);
// Lists a system call's variables, except the derived ones such as NAME_str.
std::vector<std::string> syscall_variables(const Site& site);

}  // namespace sonde::script
