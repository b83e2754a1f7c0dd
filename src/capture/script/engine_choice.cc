#include "capture/script/engine_choice.h"

#include <algorithm>

#include "base/text.h"
#include "capture/script/hook_obstacles.h"
#include "kernel/rights.h"
#include "script/compile/natives.h"

namespace sonde {
namespace {

using script::Handler;

bool probes_programs(const script::Program& program) {
  return std::ranges::any_of(
      program.handlers, [](const Handler& one) { return one.site().kind == script::Site::Kind::program; });
}

bool runs_commands(const script::Program& program) {
  return std::ranges::any_of(program.handlers, [](const Handler& handler) {
    return std::ranges::any_of(handler.nodes, [](const script::Node* node) {
      return node->kind == script::Node::Kind::native && script::natives()[node->slot].name == "system";
    });
  });
}

// A function that is left out is plainly missing from the results. A line, a marker or an inlined function
// may lack only some of its places, and would have counts that are too low.
Result<void> check_points_within_functions(const script::HookProbes& hooks) {
  for (const auto& [site, reason] : hooks.left_out()) {
    if (!site->is_linkage_entry && !site->is_function())
      return error("{} cannot be hooked: {}", printable(site->point), reason);
  }
  return {};
}

// An error says why hooks cannot serve. `script.program` is left empty if the script must be compiled again,
// or has a mistake.
Result<void> try_hooks(CompiledScript& script, const ScriptInput& input, Launch& launch) {
  script::Environment& env = *script.env;
  env.in_hooks = true;
  Result<std::unique_ptr<script::Program>> compiled = compile(env, input.settings);
  if (!compiled) return {};
  const script::Program& program = **compiled;
  if (!program.engines.contains(script::Engine::hooks)) {
    script.program = compiled.take();
    return check_fit_for_hooks(program);
  }
  TRY(check_fit_for_hooks(program));
  const bool may_use_uprobes = input.engine == EngineChoice::automatic && may_use_bpf();
  // The target can write to the memory that holds the globals and the logs.
  if (may_use_uprobes && runs_commands(program))
    return error("the script calls system(), whose text a hooked program could change");
  Launch prepared = launch;
  std::unique_ptr<script::HookProbes> hooks =
      TRY(script::HookProbes::create(program, env, prepared, input.ring_bytes));
  if (may_use_uprobes) TRY(check_points_within_functions(*hooks));
  script.program = compiled.take();
  script.hooks = std::move(hooks);
  launch = std::move(prepared);
  return {};
}

}  // namespace

std::string CompiledScript::describe() const {
  if (hooks) return script::describe(*program, hooks->left_out());
  return script::describe(*program) +
         (why_no_hooks.empty() ? "" : "# uprobes are used, because " + why_no_hooks + '\n');
}

Result<void> compile_for_best_engine(CompiledScript& parsed, const ScriptInput& input, Launch& launch) {
  Result<void> hooked = error("there is no -c or -x");
  if (input.engine == EngineChoice::uprobes) {
    hooked = error("--engine asks for uprobes");
  } else if (!parsed.env->target.program.empty()) {
    hooked = try_hooks(parsed, input, launch);
  }
  if (!parsed.program && parsed.env->in_hooks) {
    std::unique_ptr<script::Script> text = TRY(input.read());
    parsed.env = std::make_unique<script::Environment>(*text, std::move(*parsed.env));
    parsed.text = std::move(text);
  }
  if (!parsed.program) parsed.program = TRY(compile(*parsed.env, input.settings));
  if (hooked || parsed.program->engines.empty()) return {};
  const Error& obstacle = hooked.error();
  for (const Handler& handler : parsed.program->handlers) {
    const script::Site& site = handler.site();
    if (std::ranges::any_of(*handler.sites,
                            [](const script::Site& one) { return one.is_linkage_entry && one.on_return; }))
      return error_at(handler.at,
                      "a PLT entry has no return of its own, so only a hook can follow it, but {}; "
                      R"(probe the function's, as in process.library("libc").function("{}").return)",
                      obstacle.message, printable(site.function));
  }
  if (input.engine == EngineChoice::hooks)
    return error("the script cannot run in hooks, because {}", obstacle.message);
  if (probes_programs(*parsed.program))
    parsed.why_no_hooks = obstacle.message.substr(0, obstacle.message.find(';'));
  return {};
}

}  // namespace sonde
