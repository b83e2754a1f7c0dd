// Handlers run on several CPUs at once, and each must seem to have the globals to itself. A lock gives that,
// but makes CPUs wait for one another, so this pass looks for the handlers that can do without.
//
// Two handlers conflict if the order of their accesses to some global matters. It does not if both only read
// it, if both only add to it, or if each uses only rows whose key names its own thread. Handlers that are
// linked by conflicts get one lock, so that none ever holds two. Those among them that do not conflict with
// each other share it.
#include <algorithm>

#include "base/text.h"
#include "script/compile/passes.h"

namespace sonde::script {
namespace {

using Kind = Node::Kind;
using Mode = Locking::Mode;

// What a value says about which thread is running.
enum class Identity : uint8_t { nothing, ids, thread, task };

struct Access {
  enum class How : uint8_t { reads, adds, changes };

  uint32_t slot;
  How how;
  // Each mask has a bit for every key that is the running thread's id, or the address of its task.
  uint32_t thread_keys = 0;
  uint32_t task_keys = 0;

  auto operator<=>(const Access&) const = default;  // NOLINT(modernize-use-nullptr): it has no 0.
};

// Everything about a handler that decides its conflicts.
struct Footprint {
  std::set<Access> accesses;
  bool is_one_step = false;  // Whether the handler's accesses are at most one atomic instruction.
  bool is_in_interrupt = false;
  bool may_be_thread_zero = false;

  auto operator<=>(const Footprint&) const = default;  // NOLINT(modernize-use-nullptr): it has no 0.
};

bool fires_in_interrupts(const Site& site) {
  const auto names_it = [&](std::string_view start) { return site.name.starts_with(start); };
  return site.kind == Site::Kind::sample ||
         (site.kind == Site::Kind::tracepoint &&
          std::ranges::any_of(words_of("irq_ softirq_ timer_expire hrtimer_expire local_timer_ sched_wak "
                                       "block_rq_complete block_bio_complete netif_ napi_"),
                              names_it));
}

// Walks a handler in the order in which it runs, to know which locals name the running thread.
class FootprintAnalysis {
 public:
  FootprintAnalysis(const Program& program, const Handler& handler)
      : program_(program), handler_(handler), locals_(handler.locals.size()) {}

  Footprint run() {
    walk(handler_.body);
    const Site::Kind kind = handler_.site().kind;
    footprint_.is_one_step = steps_ <= 1 && !handler_.body.in_sonde;
    footprint_.is_in_interrupt = std::ranges::any_of(*handler_.sites, fires_in_interrupts);
    footprint_.may_be_thread_zero = kind != Site::Kind::syscall && kind != Site::Kind::program;
    return footprint_;
  }

 private:
  void forget_set_in(const Node& node) {
    for (const uint32_t slot : locals_set_in(node)) locals_[slot] = Identity::nothing;
  }

  Identity walk(const Node& node) {
    const bool repeats = node.kind == Kind::loop || node.kind == Kind::foreach;
    // In these, an operand may be passed over or left halfway.
    const bool branches =
        repeats || node.kind == Kind::choice || node.kind == Kind::block || node.kind == Kind::try_catch;
    if (repeats) forget_set_in(node);
    loops_ += repeats ? 1 : 0;
    std::vector<Identity> operands;
    for (const Node& operand : node.operands) {
      operands.push_back(walk(operand));
      if (branches && (node.kind != Kind::choice || operands.size() > 1)) forget_set_in(operand);
    }
    loops_ -= repeats ? 1 : 0;
    if (node.is_on_global() && node.in_kernel) note(node, operands);
    return identity_of(node, operands);
  }

  Identity identity_of(const Node& node, std::span<const Identity> operands) {
    switch (node.kind) {
      case Kind::context:
        if (node.as<Context>() == Context::ids) return Identity::ids;
        return node.as<Context>() == Context::task ? Identity::task : Identity::nothing;
      case Kind::arithmetic: {
        const Node& mask = node.operands[1];
        const bool is_tid = operands[0] == Identity::ids && node.as<ir::Op>() == ir::Op::bit_and &&
                            mask.kind == Kind::number && mask.number == UINT32_MAX;
        return is_tid ? Identity::thread : Identity::nothing;
      }
      case Kind::set_local: return locals_[node.slot] = operands[0];
      case Kind::local: return locals_[node.slot];
      case Kind::sequence: return operands.empty() ? Identity::nothing : operands.back();
      default: return Identity::nothing;
    }
  }

  void note(const Node& node, std::span<const Identity> operands) {
    const Global& global = program_.globals[node.slot];
    if (global.is_per_call) return;
    Access access{node.slot, node.changes_global() ? Access::How::changes : Access::How::reads};
    if (node.kind == Kind::sample || (node.kind == Kind::add && !node.is_used))
      access.how = Access::How::adds;
    for (size_t i = 0; i < node.keys().size(); ++i) {
      if (operands[i] == Identity::thread) access.thread_keys |= 1U << i;
      if (operands[i] == Identity::task) access.task_keys |= 1U << i;
    }
    footprint_.accesses.insert(access);
    // In the kernel, a row that can be erased may be given to another key between finding it and using it.
    const bool is_atomic =
        global.type == ValueType::number &&
        (!global.is_array() || global.home == Global::Home::gathered || handler_.engine == Engine::hooks);
    steps_ += is_atomic && loops_ == 0 ? 1 : 2;
  }

  const Program& program_;
  const Handler& handler_;
  std::vector<Identity> locals_;
  Footprint footprint_;
  size_t steps_ = 0;
  size_t loops_ = 0;
};

// A timer's kernel part copies its globals whole, so none of its accesses is confined to one thread's rows.
Footprint footprint_of_timer(Handler& part, const Program& program) {
  Footprint footprint;
  part.for_each([&](const Node& node) {
    if (node.is_on_global() && program.globals[node.slot].is_copied)
      footprint.accesses.insert(
          {node.slot, node.changes_global() ? Access::How::changes : Access::How::reads});
  });
  return footprint;
}

enum class Conflict : uint8_t { never, in_thread_zero, always };

Conflict conflict_of(const Footprint& first, const Footprint& second) {
  if (first.is_one_step && second.is_one_step) return Conflict::never;
  // An interrupt runs as the thread that it has interrupted.
  const bool may_nest = &first != &second && (first.is_in_interrupt || second.is_in_interrupt);
  Conflict worst = Conflict::never;
  for (const Access& a : first.accesses) {
    for (const Access& b : second.accesses) {
      if (a.slot != b.slot || (a.how == b.how && a.how != Access::How::changes)) continue;
      const bool by_task = (a.task_keys & b.task_keys) != 0;
      const bool by_thread = (a.thread_keys & b.thread_keys) != 0;
      if (may_nest || (!by_task && !by_thread)) return Conflict::always;
      if (!by_task && first.may_be_thread_zero && second.may_be_thread_zero) worst = Conflict::in_thread_zero;
    }
  }
  return worst;
}

bool needs_lock(const Node& node) {
  return (node.is_on_global() && node.in_kernel) || node.kind == Kind::exit ||
         std::ranges::any_of(node.operands, needs_lock);
}

// Marks where the lock is taken: as late as possible, so that the events which a handler ignores take none.
void place_lock(Node& node) {
  std::vector<Node>& operands = node.operands;
  const auto first = std::ranges::find_if(operands, needs_lock);
  if (node.kind == Kind::block || node.kind == Kind::sequence) {
    if (std::ranges::count_if(operands, needs_lock) == 1) return place_lock(*first);
    first->takes_lock = true;
  } else if (node.kind == Kind::choice && operands[0].in_kernel && first != operands.begin()) {
    for (Node& branch : std::span{operands}.subspan(1)) {
      if (needs_lock(branch)) place_lock(branch);
    }
  } else {
    node.takes_lock = true;
  }
}

// The handlers that have one footprint, and so take a lock alike.
struct Group {
  const Footprint* footprint;
  std::vector<Handler*> handlers;
  Locking locking;
};

// Decides which groups share their lock and which take it exclusively. Earlier groups have the first claim to
// share.
void choose_modes(std::span<Group> groups) {
  const auto conflicts = [](const Group& a, const Group& b) {
    return conflict_of(*a.footprint, *b.footprint) == Conflict::always;
  };
  for (Group& group : groups) {
    const bool has_conflict =
        std::ranges::any_of(groups, [&](const Group& other) { return conflicts(group, other); });
    const bool can_share = std::ranges::none_of(groups, [&](const Group& other) {
      return (&other == &group || other.locking.mode == Mode::shared) && conflicts(group, other);
    });
    if (has_conflict) group.locking.mode = can_share ? Mode::shared : Mode::exclusive;
    group.locking.is_exclusive_in_thread_zero =
        group.locking.mode != Mode::exclusive && std::ranges::any_of(groups, [&](const Group& other) {
          return conflict_of(*group.footprint, *other.footprint) == Conflict::in_thread_zero;
        });
  }
}

// Gives the newest lock to this group, and to every group that conflicts link it with.
void spread_lock(Group& group, std::span<Group> groups, Program& program) {
  group.locking.lock = static_cast<uint32_t>(program.locks.size() - 1);
  if (group.locking.mode == Mode::shared) program.locks.back() = true;
  for (Group& other : groups) {
    if (other.locking.lock == kNone && conflict_of(*group.footprint, *other.footprint) != Conflict::never)
      spread_lock(other, groups, program);
  }
}

}  // namespace

void plan_locks(Program& program) {
  std::map<Footprint, std::vector<Handler*>> by_footprint;
  for (Handler& handler : program.handlers) {
    if (!handler.site().runs_in_kernel()) continue;
    const Footprint footprint = FootprintAnalysis{program, handler}.run();
    handler.is_one_step = footprint.is_one_step;
    // A handler in a hook is a transaction, and takes no lock.
    if (handler.engine == Engine::kernel) by_footprint[footprint].push_back(&handler);
  }
  std::deque<Footprint> of_timers;
  std::vector<Group> groups;
  for (const auto& [footprint, handlers] : by_footprint) groups.push_back({&footprint, handlers});
  // Timers come last, since they are the rarest.
  for (Handler& part : program.timer_parts) {
    if (part.engine == Engine::kernel)
      groups.push_back({&of_timers.emplace_back(footprint_of_timer(part, program)), {&part}});
  }
  choose_modes(groups);

  // A record's header names its generation, which is read under the lock. So if timers divide records, a
  // handler that logs must lock at its start.
  const bool records_are_divided = std::ranges::any_of(program.handlers, &Handler::divides_records);
  for (Group& group : groups) {
    if (group.locking.mode == Mode::none && !group.locking.is_exclusive_in_thread_zero) continue;
    if (group.locking.lock == kNone) {
      program.locks.push_back(false);
      spread_lock(group, groups, program);
    }
    for (Handler* handler : group.handlers) {
      handler->locking = group.locking;
      const bool locks_at_start =
          !handler->site().runs_in_kernel() || (records_are_divided && handler->body.in_sonde);
      if (!locks_at_start) place_lock(handler->body);
    }
  }
}

}  // namespace sonde::script
