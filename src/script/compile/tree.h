// A script with its names looked up and its functions expanded: one tree for each handler.
#pragma once

#include <deque>
#include <memory>

#include "script/compile/format.h"
#include "script/compile/statistics.h"
#include "script/sites/site.h"

namespace sonde::script {

constexpr uint32_t kNone = UINT32_MAX;

// The values that only the place and moment of an event can give. The first three take an index, in
// Node::number.
enum class Context : uint8_t {
  machine_register,
  program_register,
  word,
  result,
  load_bias,  // The address at which the site's object is loaded, less the one that it was linked for.
  ids,
  task,
  user,
  cpu,
  time,
  name,
  target,
  epoch,      // The offset that turns `time` into the time of day.
  pid_level,  // The depth of sonde's PID namespace.
  program,    // In a hook: sonde's descriptor for the process's executable, if a point names that. Otherwise
              // zero.
  process_fact,  // In a hook: the ir::ProcessFact in Node::number.
};

enum class SiteFact : uint8_t { point, probe, function, name, provider, number, index };
enum class NameTable : uint8_t { errors, signals, syscalls, hex_bytes };

// The last name serves for any number beyond the others.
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

    local,      // `slot` is the index of the local, or for the kinds below, of the global.
    set_local,  // value

    // The operands of each of these begin with the global's keys.
    global,
    contains,
    extract,  // keys, and an index if the extractor is a bucket
    histogram,
    set_global,  // keys, value
    add,         // keys, amount. The node's value is the global's old one.
    sample,      // keys, value
    erase,       // keys. With none, it erases the whole global.

    sequence,  // statements. The node's value is the last one's.
    choice,    // test, if so, if not
    block,     // body. `slot` is its label.
    leave,
    loop,       // test, body, step
    foreach,    // limit, body, and the keys of a slice. `number` is as in the syntax.
    try_catch,  // body, handler. `slot` is the message's local, if there is one.
    call,       // The arguments of the routine at `slot`.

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

  // Set by infer_types().
  uint32_t id = 0;
  ValueType type = ValueType::number;
  bool is_used = false;

  // Set by stage(). A node may run on both sides.
  bool in_kernel = true;
  bool in_sonde = false;
  bool is_logged = false;  // The kernel tells sonde its value, or that it did not fail.
  bool is_certain = true;  // The kernel knows that sonde comes here too.
  bool is_caught = false;  // A `try` that the kernel runs by itself catches this node's failure.
  // Where the kernel jumps to leave, or on failure: an end_of() or an end_of_speculation().
  uint32_t escape = kNone;

  // Set by bound_texts(): the greatest length of a text value.
  uint32_t longest = 0;

  // Set by plan_locks().
  bool takes_lock = false;  // The handler takes its lock just before this, and keeps it to its end.

  template <typename Enum>
  Enum as() const {
    return static_cast<Enum>(detail);
  }
  bool is_constant() const { return kind == Kind::number || kind == Kind::text; }
  bool is_text() const { return type == ValueType::text; }
  bool is_vector_register() const;
  bool is_on_global() const { return (kind >= Kind::global && kind <= Kind::erase) || kind == Kind::foreach; }
  bool changes_global() const { return kind >= Kind::set_global && kind <= Kind::erase; }
  std::span<const Node> keys() const;
};

// Visits each node before its operands.
template <typename Tree, typename Visit>
void for_each_node(Tree& node, const Visit& visit) {
  visit(node);
  for (Tree& operand : node.operands) for_each_node(operand, visit);
}

// Returns the locals that the node or its operands may set.
std::vector<uint32_t> locals_set_in(const Node& node);

struct Local {
  std::string name;
  Location at;
  ValueType type = ValueType::unknown;
  uint32_t longest = 0;
};

// A recursive function. Its locals are a range of the handler's, with its parameters first.
struct Routine {
  uint32_t first_local = 0;
  uint32_t end_local = 0;
  Node body;
};

// The bits for what a native function needs the kernel to send with an event.
enum Capture : uint32_t { kArguments = 1, kKernelStack = 2, kProgramStack = 4, kMappings = 8 };

// How the kernel's part of a handler is kept apart from others that use the same globals.
struct Locking {
  enum class Mode : uint8_t { none, shared, exclusive };

  uint32_t lock = kNone;
  Mode mode = Mode::none;
  // Set if the handler relies on rows being its own thread's, since every CPU's idle task has the id 0.
  bool is_exclusive_in_thread_zero = false;
};

struct Handler {
  std::shared_ptr<const std::vector<Site>> sites;  // They are all of one kind.
  bool at_return = false;
  Location at;
  Node body;
  std::vector<Local> locals;
  std::deque<Routine> routines;
  std::vector<const Node*> nodes;  // Indexed by Node::id.
  uint32_t captures = 0;
  bool uses_result = false;
  Locking locking;
  // Whose tables it uses. For a timer, those are the tables that events change.
  Engine engine = Engine::kernel;
  bool logs_origin = false;  // See script/lower/log.h.
  bool is_one_step = false;  // Its only use of a global is one that the processor does atomically.

  // These apply to a timer, or another handler that runs in sonde while probes are armed. See stage.cc.
  uint32_t kernel_part = kNone;  // An index into Program::timer_parts.
  bool begins_generation = false;
  bool divides_records = false;

  const Site& site() const { return sites->front(); }
  bool names_addresses() const { return (captures & (kProgramStack | kMappings)) != 0; }
  template <typename Visit>
  void for_each(const Visit& visit) {
    for_each_node(body, visit);
    for (Routine& routine : routines) for_each_node(routine.body, visit);
  }
};

struct Global {
  enum class Home : uint8_t {
    sonde,
    gathered,  // sonde holds it, and merges in what the kernel has added (script/run/globals.h).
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
  StatisticsLayout statistics;

  Home home = Home::sonde;
  std::set<Engine> engines;  // Those whose handlers name it. Each has a table for it, unless it is in sonde.
  bool is_constant = false;  // Nothing changes it while probes are armed.
  bool kernel_assigns = false;
  bool kernel_changes = false;
  bool is_copied = false;    // The kernel has it, and timers work on a copy.
  bool is_per_call = false;  // It holds values of @entry, so each row is used by one call alone.
  Location why_in_sonde;     // The place that forced it into sonde although events use it, if any did.

  uint32_t longest = 0;
  std::vector<uint32_t> longest_keys;

  bool is_array() const { return !keys.empty(); }
  bool has_table_in(Engine engine) const { return home != Home::sonde && engines.contains(engine); }
  // The size of one value in a table.
  uint32_t words() const {
    return type == ValueType::statistics ? statistics.words() : type == ValueType::text ? longest / 8 + 1 : 1;
  }
};

// The limits that -D sets.
struct Limits {
  int64_t array_size = 2048;
  int64_t text_size = 512;  // It includes the terminator.
  int64_t kernel_rounds = 10'000;
  int64_t sonde_rounds = 10'000'000;
  int64_t nesting = 100;
  int64_t frames = 20;
};

struct Program {
  Limits limits;
  int64_t epoch = 0;         // The value of Context::epoch.
  std::set<Engine> engines;  // Those that run its events' handlers.
  std::deque<Global> globals;
  std::deque<Handler> handlers;  // In the order in which those of one event run.
  std::deque<Handler> timer_parts;
  std::vector<bool> locks;  // For each lock, whether any handler shares it.
  // These cover only what the user wrote, and not sonde's library.
  size_t probes = 0;
  std::set<std::string> function_names, global_names;
};

}  // namespace sonde::script
