// Typed values as text: $variable$, and lists such as $$parms.
//
// A handler that reads a vector register cannot run in the kernel. So a list or a structure shows such a
// value as `?`, and only a script that names the value itself reads it.
#include "script/compile/elaborator.h"

namespace sonde::script {
namespace {

// Fields beyond this many are not read, since they would be cut from the text anyway.
constexpr size_t kMostFields = 48;
constexpr int kAllLevels = 8;

bool is_character(const Type& type) {
  const TypeFacts facts = type.underlying().facts();
  return facts.kind == TypeKind::integer && facts.size == 1 && facts.name == "char";
}

// An array of unsigned char is mostly bytes, and a pointer to it mostly a name.
bool is_string(const TypeFacts& facts) {
  return (facts.kind == TypeKind::array || facts.kind == TypeKind::pointer) &&
         (is_character(facts.target) ||
          (facts.kind == TypeKind::pointer && facts.target.underlying().facts().name == "unsigned char"));
}

void convert(Format& format, char letter, bool alternate = false) {
  format.back().letter = letter;
  format.back().alternate = alternate;
  format.emplace_back();
}

}  // namespace

Result<Node> Elaborator::typed_value(const Syntax& syntax) {
  const Location at = place(syntax);
  if (is_of_entry(syntax)) return at_entry(syntax);
  const bool is_pretty = syntax.form == Form::pretty;
  const Syntax& subject = is_pretty ? syntax.parts[0] : syntax;
  if (subject.form == Form::context && subject.word.starts_with("$$"))
    return describe_all(subject, is_pretty ? syntax.word : "");
  if (!is_pretty) return load(TRY(locate(syntax)), at);
  return describe(is_typed(subject) ? TRY(locate(subject)) : TRY(pointed_at(subject)), syntax.word, at);
}

Result<Node> Elaborator::describe_all(const Syntax& list, std::string_view depth) {
  const Location at = place(list);
  const std::string& name = list.word;
  if (name == "$$name" || name == "$$provider")
    return with_detail(node_of(Kind::site_fact, at), name == "$$name" ? SiteFact::name : SiteFact::provider);
  if (name != "$$vars" && name != "$$parms" && name != "$$locals" && name != "$$return")
    return error_at(at, "there is no {}; there are $$vars, $$parms, $$locals, $$return and $$name", name);
  if (name == "$$return" && !handler_.at_return) return error_at(at, "only a .return probe has $$return");
  std::vector<Variable> chosen;
  for (const Variable& variable : signature().variables) {
    const bool is_local = !variable.is_parameter && !variable.is_global && !variable.is_function_name() &&
                          !is_argument_word(variable.name);
    if (variable.is_parameter ? name == "$$vars" || name == "$$parms"
                              : is_local && (name == "$$vars" || name == "$$locals"))
      chosen.push_back(variable);
  }
  if (name == "$$return" && signature().result.underlying().facts().kind != TypeKind::none) {
    chosen.push_back({"return", signature().result, signature().result_place});
    handler_.uses_result |= defined_depth_ == 0;
  }
  Format format(1);
  std::vector<Node> texts;
  for (const Variable& variable : chosen) {
    format.back().before = fmt::format("{}{}=", texts.empty() ? "" : " ", variable.name);
    convert(format, 's');
    const Result<Typed> value = locate_variable(variable, at);
    const bool is_shown = value && !value->base.is_vector_register();
    texts.push_back(is_shown ? TRY(describe(*value, depth, at)) : text_node(at, "?"));
  }
  return formatted(at, std::move(format), std::move(texts));
}

// `depth` is the suffix, $ or $$. Without one, a number is shown in hexadecimal and no pointer is followed.
Result<Node> Elaborator::describe(const Typed& value, std::string_view depth, Location at) {
  Format format(1);
  std::vector<Node> arguments;
  std::vector<Node> before;
  Typed subject = value;
  const TypeFacts facts = value.type.underlying().facts();
  const TypeKind target = facts.target.underlying().facts().kind;
  if (!depth.empty() && (facts.kind == TypeKind::pointer || facts.kind == TypeKind::reference) &&
      (target == TypeKind::structure || target == TypeKind::union_type ||
       (target == TypeKind::integer && !is_string(facts))))
    subject = {TRY(load(value, at)), facts.target, true};
  subject.base = to_temporary(std::move(subject.base), before);
  TRY(describe_part(subject, depth.empty() ? -1 : depth == "$" ? 1 : kAllLevels, at, format, arguments));
  const uint32_t text = new_local(at);
  Node whole = sequence_node(std::move(before), TRY(formatted(at, std::move(format), std::move(arguments))));
  return node_of(Kind::sequence, at,
                 node_of(Kind::try_catch, at, set_local(at, text, std::move(whole)),
                         set_local(at, text, text_node(at, "ERROR"))),
                 local_node(at, text));
}

Result<void> Elaborator::describe_part(const Typed& value, int levels, Location at, Format& format,
                                       std::vector<Node>& arguments) {
  const TypeFacts facts = value.type.underlying().facts();
  const auto put = [&](std::string_view text) { format.back().before += text; };
  if (facts.is_aggregate()) {
    const char* separator = "{";
    for (const Member& field : levels > 0 ? named_fields(value.type) : std::vector<Member>{}) {
      put(std::exchange(separator, ", "));
      if (arguments.size() >= kMostFields) {
        put("...");
        break;
      }
      put(fmt::format(".{}=", field.name));
      const Result<Typed> part = narrow(value, field, at);
      if (part && !part->base.is_vector_register()) {
        TRY(describe_part(*part, levels - 1, at, format, arguments));
      } else {
        put("?");
      }
    }
    put(separator[0] == '{' ? "{...}" : "}");
    return {};
  }
  const bool is_array = facts.kind == TypeKind::array;
  const bool is_text = levels >= 0 && is_string(facts);
  Result<Node> loaded = load(value, at);
  if (!loaded) {
    put("?");
  } else if (is_text) {
    const int64_t most =
        is_array && facts.size != 0 ? static_cast<int64_t>(facts.size) : shared_.program.limits.text_size;
    arguments.push_back(TRY(call_library("__described_text", at, {loaded.take(), number_node(at, most)})));
    convert(format, 's');
  } else if (is_array) {
    put("[");
    if (levels >= 0)
      TRY(describe_part({loaded.take(), facts.target, true}, std::max(levels - 1, 0), at, format, arguments));
    put(levels < 0 ? "...]" : facts.size == facts.target.underlying().facts().size ? "]" : ", ...]");
  } else {
    const bool is_hex = levels < 0 || facts.kind == TypeKind::pointer || facts.kind == TypeKind::reference ||
                        facts.kind == TypeKind::floating;
    const bool is_quoted = !is_hex && is_character(value.type);
    arguments.push_back(loaded.take());
    if (is_quoted) put("'");
    char letter = facts.is_signed ? 'd' : 'u';
    if (is_quoted) letter = 'c';
    if (is_hex) letter = 'x';
    convert(format, letter, true);
    if (is_quoted) put("'");
  }
  return {};
}

}  // namespace sonde::script
