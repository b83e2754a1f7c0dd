#include "script/compile/compiler.h"

#include <algorithm>
#include <chrono>

#include "base/clock.h"
#include "base/text.h"
#include "script/compile/passes.h"
#include "script/compile/variants.h"

namespace sonde::script {
namespace {

std::optional<Location> embedded_in(const Syntax& syntax) {
  if (syntax.form == Syntax::Form::embedded) return syntax.at;
  for (const Syntax& part : syntax.parts) {
    if (const std::optional<Location> found = embedded_in(part)) return found;
  }
  return std::nullopt;
}

Result<void> check_definitions(const File& file) {
  if (file.embedded) return error_at(*file.embedded, kNoEmbeddedC);
  for (const FunctionDefinition& function : file.functions) {
    if (const std::optional<Location> found = embedded_in(function.body))
      return error_at(*found, kNoEmbeddedC);
  }
  return {};
}

Result<void> add_probes(const File& file, const File& names_from, Compilation& shared) {
  for (const ProbeDefinition& probe : file.probes) {
    for (Binding& binding : TRY(bind(probe, names_from, shared.env))) {
      if (!file.source->is_builtin) shared.program.probes += binding.sites.size();
      TRY(add_handlers(std::move(binding), shared));
    }
  }
  return {};
}

// The library's handlers run first, since they keep what the script's ask about.
Result<void> add_used_files(Compilation& shared) {
  std::deque<Handler>& handlers = shared.program.handlers;
  for (const File* file = nullptr; (file = shared.env.script.next_used()) != nullptr;) {
    const auto before = std::ssize(handlers);
    if (file == &shared.env.script.main()) TRY(check_definitions(*file));
    TRY(add_probes(*file, *file, shared));
    if (file->source->is_builtin) std::rotate(handlers.begin(), handlers.begin() + before, handlers.end());
  }
  return {};
}

std::string display_of(const Global& global) {
  std::string keys, label = global.name;
  for (size_t i = 0; i < global.keys.size(); ++i) {
    keys += fmt::format("{}__key{}", i == 0 ? "" : ", ", i);
    label += fmt::format("{}{}", i == 0 ? "[" : ",", global.keys[i] == ValueType::text ? R"(\"%s\")" : "%d");
  }
  if (global.is_array()) label += "]";
  const std::string value = global.is_array() ? fmt::format("{}[{}]", global.name, keys) : global.name;
  const std::string loop = global.is_array() ? fmt::format("foreach ([{}] in {}-) ", keys, global.name) : "";
  if (global.is_array()) keys += ", ";
  if (global.type != ValueType::statistics)
    return fmt::format(R"({}printf("{}={}\n", {}{}))", loop, label,
                       global.type == ValueType::text ? R"(\"%s\")" : "%d", keys, value);
  return fmt::format(
      R"({0}if (@count({3})) printf("{1} @count=%d @min=%d @max=%d @sum=%d @avg=%d\n", {2}@count({3}), @min({3}),
                        @max({3}), @sum({3}), @avg({3})) else print("{4} @count=0x0\n"))",
      loop, label, keys, value, global.name);
}

// A global that is written and never read is shown at the end.
Result<void> add_displays(Compilation& shared) {
  const File& main = shared.env.script.main();
  std::string text;
  for (const GlobalDefinition& definition : main.globals) {
    const auto slot = shared.slots.find(&definition);
    const Global* global = slot != shared.slots.end() ? &shared.program.globals[slot->second] : nullptr;
    if (global != nullptr && global->is_written && !global->is_read)
      text += fmt::format("probe end {{ {} }}\n", display_of(*global));
  }
  if (text.empty()) return {};
  TRY(add_probes(*TRY(shared.env.script.add_builtin(std::move(text))), main, shared));
  return infer_types(shared.program);
}

Result<void> set_initial(const std::string& name, const std::string& value, Compilation& shared) {
  const Script& script = shared.env.script;
  const auto defined = script.global(name, script.main());
  if (!defined) {
    std::vector<std::string> names;
    for (const GlobalDefinition& global : script.main().globals) names.push_back(global.name);
    return error("-G {}: the script has no such global{}", name, did_you_mean(near_matches(name, names)));
  }
  const auto slot = shared.slots.find(defined->definition);
  if (slot == shared.slots.end()) return {};
  Global& global = shared.program.globals[slot->second];
  if (global.is_array() || global.type == ValueType::statistics)
    return error("-G {}: only a number or a string can be set", name);
  const bool is_negative = value.starts_with('-');
  const std::optional<uint64_t> number = parse_number(std::string_view{value}.substr(is_negative), 0);
  if (global.type == ValueType::number && !number)
    return error("-G {}: it is a number, and '{}' is none", name, value);
  global.initial = global.type == ValueType::text
                       ? Syntax{Syntax::Form::text, global.at, value}
                       : Syntax{Syntax::Form::number,
                                global.at,
                                {},
                                {},
                                static_cast<int64_t>(is_negative ? -*number : *number)};
  return {};
}

const char* keyword_of(ValueType type) {
  return type == ValueType::text ? "string" : type == ValueType::number ? "long" : "stats";
}

std::string whereabouts(const Handler& handler, const Program& program) {
  if (!handler.site().runs_in_kernel() && handler.kernel_part == kNone) return "sonde";
  const Locking& locking =
      handler.kernel_part != kNone ? program.timer_parts[handler.kernel_part].locking : handler.locking;
  if (handler.engine == Engine::hooks && handler.site().kind != Site::Kind::program) return "sonde";
  std::string text = handler.engine == Engine::hooks ? "a hook" : "the kernel";
  if (locking.mode == Locking::Mode::exclusive) text += fmt::format(", holding lock {}", locking.lock + 1);
  if (locking.mode == Locking::Mode::shared) text += fmt::format(", sharing lock {}", locking.lock + 1);
  return handler.body.in_sonde ? text + ", and then sonde" : text;
}

std::string whereabouts(const Global& global) {
  if (global.why_in_sonde.source != nullptr) return "sonde, because of " + global.why_in_sonde.text();
  if (global.home == Global::Home::sonde) return "sonde";
  if (global.engines.size() > 1) return "the kernel and in shared memory";
  return global.engines.contains(Engine::hooks) ? "shared memory" : "the kernel";
}

// Lists the variables that this kernel can give at the site, by compiling a handler that reads each.
std::string variables_of(const Binding& binding, const Site& site, Environment& env) {
  std::vector<std::string> names =
      site.kind == Site::Kind::syscall ? syscall_variables(site) : std::vector<std::string>{};
  for (const Fragment& fragment : binding.fragments) {
    for (const Syntax& statement : fragment.syntax->parts) {
      const bool sets = fragment.role == Fragment::Role::alias &&
                        statement.is(Syntax::Form::assignment, "=") &&
                        statement.parts[0].form == Syntax::Form::name;
      if (sets && std::ranges::count(names, statement.parts[0].word) == 0)
        names.push_back(statement.parts[0].word);
    }
  }
  std::string text;
  for (const std::string& name : names) {
    Program program;
    Compilation shared{env, program};
    const Syntax body{Syntax::Form::block, binding.at, {}, {{Syntax::Form::name, binding.at, name}}};
    Binding trial{{site}, binding.fragments, binding.at};
    std::erase_if(trial.fragments,
                  [](const Fragment& fragment) { return fragment.role == Fragment::Role::body; });
    trial.fragments.push_back({&body, &env.script.main()});
    if (name.starts_with("__") || !add_handlers(std::move(trial), shared) || program.handlers.empty() ||
        !infer_types(program))
      continue;
    const Node* last = &program.handlers.back().body;
    while (!last->operands.empty()) last = &last->operands.back();
    text += fmt::format(" {}:{}", name, keyword_of(last->type));
  }
  const Signature signature = site.signature ? site.signature() : Signature{};
  if (site.on_return && signature.result.facts().kind != TypeKind::none)
    text += " $return:" + declaration(signature.result, "");
  for (const Variable& variable : signature.variables) {
    const bool is_numbered =
        is_argument_word(variable.name) && !variable.is_parameter && signature.why_no_names.empty();
    if (variable.place && !is_numbered && !variable.is_global)
      text += fmt::format(" ${}:{}", variable.name, declaration(variable.type, ""));
  }
  return text;
}

}  // namespace

Result<std::unique_ptr<Program>> compile(Environment& env, const Settings& settings) {
  auto program = std::make_unique<Program>();
  program->limits = settings.limits;
  program->epoch = nanoseconds_of(std::chrono::system_clock::now()) - KernelClock::now_ns();
  Compilation shared{env, *program};
  TRY(add_used_files(shared));
  if (program->probes == 0)
    return error("{} has no probes{}", env.script.main().source->name,
                 env.script.main().probes.empty() ? "" : " that exist here");
  TRY(infer_types(*program));
  TRY(add_displays(shared));
  for (const auto& [name, value] : settings.globals) TRY(set_initial(name, value, shared));
  TRY(stage(*program));
  bound_texts(*program);
  plan_locks(*program);
  for (Handler& handler : program->handlers) {
    handler.for_each([&](const Node& node) {
      handler.nodes.resize(std::max<size_t>(handler.nodes.size(), node.id + 1));
      handler.nodes[node.id] = &node;
    });
  }
  for (std::string& warning : shared.warnings) {
    if (std::ranges::count(env.notes, warning) == 0) env.notes.push_back(std::move(warning));
  }
  return program;
}

Result<std::vector<std::string>> list_points(Environment& env, bool with_variables) {
  const File& file = env.script.main();
  std::map<std::string, std::string> lines;
  for (const ProbeDefinition& probe : file.probes) {
    for (const Binding& binding : TRY(bind(probe, file, env))) {
      for (const Site& site : binding.sites) {
        if (!lines.contains(site.probe))
          lines[site.probe] = with_variables ? variables_of(binding, site, env) : "";
      }
    }
  }
  std::vector<std::string> all;
  all.reserve(lines.size());
  for (const auto& [name, variables] : lines) all.push_back(name + variables);
  return all;
}

std::string describe(const Program& program, const std::map<const Site*, std::string>& left_out) {
  std::string text = "# globals\n";
  for (const Global& global : program.globals) {
    if (global.at.source->is_builtin) continue;
    std::string keys;
    for (const ValueType key : global.keys)
      keys += fmt::format("{}{}", keys.empty() ? " [" : ", ", keyword_of(key));
    text += fmt::format("{}:{}{}{} /* in {} */\n", global.name, keyword_of(global.type), keys,
                        keys.empty() ? "" : "]", whereabouts(global));
  }
  text += "# functions\n";
  for (const std::string& name : program.function_names) text += name + '\n';
  text += "# probes\n";
  for (const Handler& handler : program.handlers) {
    for (const Site& site : *handler.sites) {
      if (handler.at.source->is_builtin || handler.at_return != site.on_return) continue;
      const auto why = left_out.find(&site);
      text += fmt::format(
          "{} /* {} */\n", site.point,
          why != left_out.end() ? "left out, because " + why->second : "in " + whereabouts(handler, program));
    }
  }
  return text;
}

}  // namespace sonde::script
