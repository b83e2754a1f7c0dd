#include "script/compile/variants.h"

#include <algorithm>

namespace sonde::script {
namespace {

using Form = Syntax::Form;
using Names = std::set<std::string>;

void add_mentions(const Syntax& syntax, const Script& script, const File& file, Names& names) {
  if ((syntax.form == Form::name && !script.global(syntax.word, file)) || syntax.form == Form::context ||
      syntax.is(Form::special, "@var"))
    names.insert(syntax.word);
  for (const Syntax& part : syntax.parts) add_mentions(part, script, file, names);
}

bool only_reads(const Syntax& syntax) {
  const std::string& word = syntax.word;
  const bool is_reader =
      word.starts_with("user_") || word.starts_with("kernel_") || word.starts_with("task_");
  return syntax.form != Form::assignment && word != "++" && word != "--" &&
         (syntax.form != Form::call || is_reader) && std::ranges::all_of(syntax.parts, only_reads);
}

// An alias sets more variables than a probe uses, and some cannot be had on every kernel. This replaces each
// alias's body by a copy without the unused ones, and returns the names that are read before they are set.
Names prune(std::vector<Fragment>& fragments, std::deque<Syntax>& copies, const Script& script) {
  Names needed;
  for (auto fragment = fragments.rbegin(); fragment != fragments.rend(); ++fragment) {
    if (fragment->role == Fragment::Role::test) {
      add_mentions(*fragment->syntax, script, *fragment->file, needed);
      continue;
    }
    const bool is_alias = fragment->role == Fragment::Role::alias;
    Syntax& kept = copies.emplace_back(Syntax{Form::block, fragment->syntax->at});
    for (auto statement = fragment->syntax->parts.rbegin(); statement != fragment->syntax->parts.rend();
         ++statement) {
      const bool sets_local = statement->is(Form::assignment, "=") &&
                              statement->parts[0].form == Form::name &&
                              !script.global(statement->parts[0].word, *fragment->file);
      const bool is_unused = sets_local && needed.erase(statement->parts[0].word) == 0;
      if (is_unused && is_alias && (fragment->file->source->is_builtin || only_reads(statement->parts[1])))
        continue;
      add_mentions(sets_local ? statement->parts[1] : *statement, script, *fragment->file, needed);
      if (is_alias) kept.parts.insert(kept.parts.begin(), *statement);
    }
    if (is_alias) fragment->syntax = &kept;
  }
  return needed;
}

std::string text_of(const Place& place) {
  std::string text = fmt::format("{} {} {} {}", static_cast<int>(place.base), place.number, place.bit_offset,
                                 place.bit_size);
  for (const int64_t offset : place.loads) text += fmt::format(" *{}", offset);
  for (const Portion& piece : place.pieces)
    text += fmt::format(" [{} {}]", piece.size, piece.place ? text_of(*piece.place) : "");
  return text;
}

// Returns a key that is equal for two sites at which the needed $variables have the same types and places.
std::string layout_of(const Site& site, const Names& needed) {
  std::string key =
      fmt::format("{} {} {} {} {} {}\n", static_cast<int>(site.kind), site.on_return, site.is_before_call,
                  site.points.on_goroutine, static_cast<const void*>(site.object),
                  site.kind == Site::Kind::program ? "" : site.provider);
  const auto is_variable = [&](const std::string& name) {
    return name == "@var" || (name.starts_with('$') && name != "$$name" && name != "$$provider" &&
                              (name != "$return" || site.kind != Site::Kind::syscall));
  };
  if (!site.signature || std::ranges::none_of(needed, is_variable)) return key;
  const Signature signature = site.signature();
  const bool takes_all = std::ranges::any_of(std::array{"$$vars", "$$parms", "$$locals", "@var"},
                                             [&](const char* name) { return needed.contains(name); });
  for (const Variable& variable : signature.variables) {
    if (takes_all || needed.contains("$" + variable.name))
      key += fmt::format("{} {} {}\n", declaration(variable.type, variable.name),
                         variable.type.underlying().facts().size,
                         variable.place ? text_of(*variable.place) : "");
  }
  if (needed.contains("$return") || needed.contains("$$return")) {
    const Result<Place> place = signature.place_of_return();
    key += declaration(signature.result, "") + (place ? text_of(*place) : "");
  }
  return key;
}

std::string prologue_of(const Site& site, const Names& needed) {
  if (site.kind == Site::Kind::syscall) return syscall_prologue(site, needed);
  if (site.kind == Site::Kind::input_line) return "line = __input()";
  if (site.kind == Site::Kind::input_character) return "char = __input()";
  const std::string entry = site.needs_entry ? "@entry(1)" : "";
  return site.test.empty() ? entry : fmt::format("if (!({})) next; {}", site.test, entry);
}

}  // namespace

Result<void> add_handlers(Binding binding, Compilation& shared) {
  constexpr size_t kMostHandlers = 60'000;
  Script& script = shared.env.script;
  std::deque<Syntax> copies;
  const Names needed = prune(binding.fragments, copies, script);
  std::map<std::pair<std::string, std::string>, std::vector<Site>> variants;  // By prologue and layout.
  for (Site& site : binding.sites) {
    // A system call of another architecture never fires, and has no variables to compile the handler with.
    if (site.kind == Site::Kind::never && site.point != "never") continue;
    std::string prologue = prologue_of(site, needed);
    variants[{std::move(prologue), layout_of(site, needed)}].push_back(std::move(site));
  }
  for (auto& [key, sites] : variants) {
    std::vector<Fragment> fragments = binding.fragments;
    if (!key.first.empty()) {
      const File* file = TRY(script.add_builtin(fmt::format("probe __made = never {{ {} }}", key.first)));
      fragments.insert(fragments.begin(), {&file->aliases.front().body, file});
    }
    const bool at_return = sites.front().on_return;
    Handler handler{std::make_shared<std::vector<Site>>(std::move(sites)), at_return, binding.at};
    if (std::optional<Handler> entry = TRY(Elaborator{shared, handler}.elaborate(fragments)))
      shared.program.handlers.push_back(*std::move(entry));
    shared.program.handlers.push_back(std::move(handler));
    if (shared.program.handlers.size() > kMostHandlers)
      return error_at(binding.at, "the script comes to too many different handlers");
  }
  return {};
}

}  // namespace sonde::script
