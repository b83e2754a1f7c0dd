#include "capture/script/hook_obstacles.h"

#include <algorithm>

#include "base/text.h"
#include "kernel/rights.h"
#include "kernel/trials.h"

namespace sonde {
namespace {

using namespace script;

bool is_kernels_address(const Node& address) {
  return (address.kind == Node::Kind::number && address.number < -(int64_t{1} << 24)) ||
         (address.kind == Node::Kind::arithmetic && address.as<ir::Op>() == ir::Op::add &&
          is_kernels_address(address.operands[0]));
}

bool asks_kernel(const Node& node) {
  if (node.kind == Node::Kind::context) return node.as<Context>() == Context::task;
  return (node.kind == Node::Kind::read || node.kind == Node::Kind::read_text) &&
         is_kernels_address(node.operands[0]);
}

Result<void> check_hooked(const Handler& handler, const Program& program) {
  const auto places_thunks = [](const Handler& one) { return one.at_return && one.site().is_hooked; };
  if (std::ranges::any_of(*handler.sites, &Site::test_walks_stack) &&
      std::ranges::any_of(program.handlers, places_thunks))
    return error("the .callees at {} test return addresses, which a hook's .return replaces",
                 handler.at.text());
  for (const Node* node : handler.nodes) {
    if (asks_kernel(*node)) return error("the script reads the kernel's memory at {}", node->at.text());
  }
  if (handler.site().kind != Site::Kind::program && handler.names_addresses())
    return error("the handler at {} takes a stack or names an address outside a hook", handler.at.text());
  return {};
}

// Hooking a process makes system calls, which are marked and left out. It also causes page faults, sleeps,
// signals and much else in the kernel, but none of these events.
bool is_blind_to_hooking(const Site& site) {
  const auto names_it = [&](std::string_view start) { return site.name.starts_with(start); };
  return site.kind == Site::Kind::syscall ||
         (site.kind == Site::Kind::tracepoint &&
          std::ranges::any_of(
              words_of("sched_process_fork sched_process_exec sched_process_exit task_newtask block_ "
                       "net_ netif_ tcp_ udp_ inet_"),
              names_it));
}

Result<void> check_beside_other_engine(const Handler& handler) {
  const Site& first = handler.site();
  if (first.is_hooked && first.kind != Site::Kind::program)
    return error("only the kernel knows the order of its own events and {}", printable(first.point));
  if (!first.is_hooked && handler.names_addresses())
    return error("the handler at {} would see the hooks' code in stacks and addresses", handler.at.text());
  if (!first.runs_in_kernel()) return {};
  for (const Site& site : *handler.sites) {
    if (!site.is_hooked && !is_blind_to_hooking(site))
      return error("{} would see the work of hooking", printable(site.point));
  }
  for (const Node* node : handler.nodes) {
    if (node->kind == Node::Kind::exit)
      return error("the exit() at {} must stop the kernel's handlers and the program's at one moment",
                   node->at.text());
  }
  return {};
}

// sonde finishes both engines' handlers in the order of their times, and a sum is the same in any order.
bool can_be_shared(const Global& global) {
  return global.home == Global::Home::sonde || global.is_constant ||
         (global.home == Global::Home::gathered && !global.kernel_assigns);
}

Result<void> check_timer(const Handler& timer, const Program& program) {
  std::set<Engine> engines;
  bool uses_tables = false;
  for (const Node* node : timer.nodes) {
    const Global* global = node->is_on_global() ? &program.globals[node->slot] : nullptr;
    if (global == nullptr || global->is_constant) continue;
    engines.insert(global->engines.begin(), global->engines.end());
    uses_tables |= global->home != Global::Home::sonde;
  }
  if (uses_tables && engines.size() > 1)
    return error("the probe at {} must see the kernel's globals and the program's at one moment",
                 timer.at.text());
  return {};
}

Result<void> check_two_engines(const Program& program) {
  for (const Handler& handler : program.handlers) {
    TRY(check_beside_other_engine(handler));
    if (runs_while_armed(handler.site().kind)) TRY(check_timer(handler, program));
  }
  for (const Global& global : program.globals) {
    if (global.engines.size() > 1 && !can_be_shared(global))
      return error("the kernel's handlers and the program's do more with '{}' than add to it", global.name);
  }
  if (!trials::ptrace())
    return error("beside the kernel's probes, hooks are injected by ptrace, which is forbidden here");
  return {};
}

}  // namespace

Result<void> check_fit_for_hooks(const Program& program) {
  const auto is_of_program = [](const Handler& one) { return one.site().kind == Site::Kind::program; };
  const bool hooks_programs = std::ranges::any_of(
      program.handlers, [&](const Handler& one) { return is_of_program(one) && one.site().is_hooked; });
  for (const Handler& handler : program.handlers) {
    if (handler.site().runs_in(Engine::kernel) &&
        (!hooks_programs || is_of_program(handler) || !may_use_bpf()))
      return error("{} is seen only in the kernel", printable(handler.site().point));
  }
  for (const Handler& handler : program.handlers) {
    if (handler.site().runs_in(Engine::hooks)) TRY(check_hooked(handler, program));
  }
  return program.engines.size() > 1 ? check_two_engines(program) : Result<void>{};
}

}  // namespace sonde
