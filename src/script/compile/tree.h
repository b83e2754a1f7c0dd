// A script with its names looked up and its functions expanded: one tree for each handler.
#pragma once

#include <deque>
#include <memory>

#include "script/compile/format.h"
#include "script/compile/statistics.h"
#include "script/sites/site.h"

namespace sonde::script {

constexpr uint32_t kNone = UINT32_MAX;

// What only the place and moment of an event can tell. The first three take a number.
enum class Context : uint8_t {
  machine_register,
  program_register,
  word,
  result,
  load_bias,  // Of the site's object.
  ids,
  task,
  user,
  cpu,
  time,
  name,
  target,
  epoch,      // What makes `time` the time of day.
  pid_level,  // Of sonde's namespace.
};

enum class SiteFact : uint8_t { point, probe, function, name, provider, number, index };
enum class NameTable : uint8_t { errors, signals, syscalls, hex_bytes };

// The last entry is for any number past the others.
std::span<const std::string> names_in(NameTable table);
std::string_view text_of(const Site& site, SiteFact fact);

// Every node has a value; a statement's is 0. Each kind's comment gives its operands.
struct Node {
  enum class Kind : uint8_t {
    number,
    text,
    empty,  // 0 or "".
    any,    // A key that a slice leaves open.
    site_fact,
    context,
    read,       // address. `number` is the size.
    read_text,  // address, most bytes

    arithmetic,
    comparison,
    concatenation,
    length,
    slice,  // text, start, length
    byte,   // text, index
    pick,   // index

    local,      // `slot` says which, here and of a global.
    set_local,  // value

    // Each begins with the global's keys.
    global,
    contains,
    extract,  // And then a bucket's index, for that extractor.
    histogram,
    set_global,  // And then the value, as in the next two.
    add,         // Its value is the one before.
    sample,
    erase,  // Without keys, everything.

    sequence,  // Its value is the last one's.
    choice,    // test, if so, if not
    block,     // body. `slot` is its label.
    leave,
    loop,     // test, body, step
    foreach,  // limit, body, and the keys of a slice. `number` is as in the syntax.
    attempt,  // body, handler. `slot` is the message's local, if there is one.
    call,     // The arguments of the routine at `slot`.

    format,
    print,
    native,
    raise,  // message
    exit,
  };

  Kind kind = Kind::empty;
  Location at;
  std::vector<Node> operands;
  uint32_t slot = kNone;
  int64_t number = 0;
  uint8_t detail = 0;  // The ir::Op, ir::Condition, Context, SiteFact, NameTable or Extractor.
  std::string text;
  std::shared_ptr<const Format> format;
  std::vector<uint32_t> locals;  // A foreach's keys, and then its value or kNone.
  std::optional<Type> pointee;   // What the value is the address of, if that is known.

  // From infer_types().
  uint32_t id = 0;
  ValueType type = ValueType::number;
  bool is_used = false;

  // From stage(). A node may run on both sides.
  bool in_kernel = true;
  bool in_sonde = false;
  bool is_logged = false;   // The kernel tells sonde its value, or that it did not fail.
  bool is_certain = true;   // The kernel knows that sonde comes here too.
  bool is_caught = false;   // The kernel deals with a failure by itself.
  uint32_t escape = kNone;  // The id of the part whose end the kernel goes to, to leave or on failure.

  // From bound_texts().
  uint32_t longest = 0;

  // From plan_locks().
  bool takes_lock = false;  // The handler takes its lock just before this, and keeps it to its end.

  template <typename Enum>
  Enum as() const {
    return static_cast<Enum>(detail);
  }
  bool is_constant() const { return kind == Kind::number || kind == Kind::text; }
  bool is_text() const { return type == ValueType::text; }
  bool is_on_global() const { return (kind >= Kind::global && kind <= Kind::erase) || kind == Kind::foreach; }
  bool changes_global() const { return kind >= Kind::set_global && kind <= Kind::erase; }
  std::span<const Node> keys() const;
};

// Each node before its operands.
template <typename Tree, typename Visit>
void for_each_node(Tree& node, const Visit& visit) {
  visit(node);
  for (Tree& operand : node.operands) for_each_node(operand, visit);
}

// The locals that anything within it sets.
std::vector<uint32_t> locals_set_in(const Node& node);

struct Local {
  std::string name;
  Location at;
  ValueType type = ValueType::unknown;
  uint32_t longest = 0;
};

// A function that calls itself. Its locals are a run of the handler's, its parameters first.
struct Routine {
  uint32_t first_local = 0;
  uint32_t end_local = 0;
  Node body;
};

// What a native function needs the kernel to send with an event. They are bits.
enum Capture : uint32_t { kArguments = 1, kKernelStack = 2, kProgramStack = 4, kMappings = 8 };

// How the kernel's part of a handler is kept apart from others that use the same globals.
struct Locking {
  enum class Manner : uint8_t { none, shared, exclusive };

  uint32_t lock = kNone;
  Manner manner = Manner::none;
  // It relies on rows being its own thread's, but the idle task has the number 0 on every CPU.
  bool is_exclusive_in_thread_zero = false;
};

struct Handler {
  std::shared_ptr<const std::vector<Site>> sites;  // Of one kind.
  bool at_return = false;
  Location at;
  Node body;
  std::vector<Local> locals;
  std::deque<Routine> routines;
  std::vector<const Node*> nodes;  // By id.
  uint32_t captures = 0;
  bool uses_result = false;
  Locking locking;

  // These are of a handler that runs in sonde while probes are armed. stage() explains them.
  uint32_t kernel_part = kNone;  // Among the program's `timer_parts`.
  bool begins_generation = false;
  bool divides_records = false;

  const Site& site() const { return sites->front(); }
  template <typename Visit>
  void for_each(const Visit& visit) {
    for_each_node(body, visit);
    for (Routine& routine : routines) for_each_node(routine.body, visit);
  }
};

struct Global {
  enum class Home : uint8_t {
    sonde,
    gathered,  // sonde has it, and from time to time takes in what the kernel has added.
    kernel,
  };

  std::string name;
  Location at;
  std::optional<size_t> arity;
  uint32_t size = 0;
  bool is_sized = false;
  bool wraps = false;
  Syntax initial;
  bool is_read = false;
  bool is_written = false;

  ValueType type = ValueType::unknown;
  std::vector<ValueType> keys;
  StatisticsShape statistics;

  Home home = Home::sonde;
  bool kernel_assigns = false;
  bool kernel_changes = false;
  bool is_copied = false;    // The kernel has it, and timers work on a copy.
  bool is_per_call = false;  // It holds values of @entry, so each row is used by one call alone.
  Location why_in_sonde;     // If events use it even so.

  uint32_t longest = 0;
  std::vector<uint32_t> longest_keys;

  bool is_array() const { return !keys.empty(); }
  // Of its value, where the kernel has that.
  uint32_t words() const {
    return type == ValueType::statistics ? statistics.words() : type == ValueType::text ? longest / 8 + 1 : 1;
  }
};

// -D sets these.
struct Limits {
  int64_t array_size = 2048;
  int64_t text_size = 512;  // With the terminator.
  int64_t kernel_rounds = 10'000;
  int64_t own_rounds = 10'000'000;
  int64_t nesting = 100;
  int64_t frames = 20;
};

struct Program {
  Limits limits;
  std::deque<Global> globals;
  std::deque<Handler> handlers;  // In the order in which those of one event run.
  std::deque<Handler> timer_parts;
  std::vector<bool> locks;  // For each, whether any handler shares it.
  // Of what the script itself has written.
  size_t probes = 0;
  std::set<std::string> function_names, global_names;
};

}  // namespace sonde::script
