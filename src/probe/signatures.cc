#include "probe/signatures.h"

#include <algorithm>

#include "base/text.h"
#include "port/machine.h"
#include "probe/events.h"
#include "probe/field_layouts.h"
#include "symbols/code/instruction.h"
#include "symbols/elf/debug_file.h"
#include "symbols/elf/runtimes.h"
#include "symbols/types/strings.h"
#include "syscall/decoder.h"

namespace sonde {
namespace {

// Whether DWARF's place is right at the entry. For unoptimised code, it is where the prologue will store it.
bool holds_at_entry(const Place& place) {
  if (!place.pieces.empty())
    return std::ranges::all_of(
        place.pieces, [](const Portion& piece) { return !piece.place || holds_at_entry(*piece.place); });
  return place.base != Place::Base::in_register || place.loads.empty() || argument_position(place.number) ||
         (place.number == port::kStackPointer && place.loads.front() > 0);
}

// Whether a local has its value before the function has done anything. A constant or a static one has. Any
// other must be a copy of an argument, which DWARF shows by giving it a place for this very range of
// addresses.
bool has_value_at_entry(const Variable& local) {
  if (!local.place) return false;
  const bool needs_no_register = local.place->base != Place::Base::in_register && local.place->pieces.empty();
  return needs_no_register || (!local.has_fixed_place && holds_at_entry(*local.place));
}

// Corrects the kernel's types from sonde's table. The kernel takes a descriptor as a long or as unsigned,
// though programs pass -1, and its types do not say which pointers are buffers.
void refine_from_table(const Syscall& call, std::vector<Variable>& variables) {
  decode::Kinds& kinds = decode::Kinds::all();
  for (const decode::Parameter& parameter : decode::prototype_of(call.number).parameters) {
    const decode::Kind& kind = *parameter.kind;
    for (Variable& variable : variables) {
      if (variable.place->number != syscall_argument_register(parameter.argument)) continue;
      if (kind.is_number && kind.size == 4 && kind.is_signed) variable.type = integer_type(4, true);
      if (&kind == &kinds.get("buffer"))
        variable.counted_by = fmt::format("arg{}", parameter.count.source + 1);
      variable.is_unfilled = !kind.fetches.empty() && kind.fetches.front().at_end;
    }
  }
}

// This is the fallback for when tracefs cannot be read. The table knows no structures.
Signature signature_from_table(const Syscall& call) {
  Signature signature{{}, integer_type()};
  std::array<Type, kArgumentWords> types;
  types.fill(integer_type());
  for (const decode::Parameter& parameter : decode::prototype_of(call.number).parameters) {
    types[parameter.argument] =
        integer_type(parameter.kind->size,
                     parameter.kind->is_signed && (parameter.kind->is_number || parameter.kind->size == 8));
    if (!is_argument_word(parameter.name))
      signature.variables.push_back(
          {std::string{parameter.name}, types[parameter.argument],
           Place{Place::Base::in_register, syscall_argument_register(parameter.argument)}, true});
  }
  for (size_t i = 0; i < kArgumentWords; ++i)
    signature.variables.push_back({fmt::format("arg{}", i + 1), types[i],
                                   Place{Place::Base::in_register, syscall_argument_register(i)}});
  refine_from_table(call, signature.variables);
  return signature;
}

// A pointer with "buf" in its name, followed by a length, is not a C string. Unless it is const, the function
// is taken to fill it.
void mark_buffers(std::vector<Variable>& parameters) {
  for (size_t i = 0; i + 1 < parameters.size(); ++i) {
    const TypeFacts facts = parameters[i].type.underlying().facts();
    const Variable& next = parameters[i + 1];
    const auto has = [](const Variable& variable, const char* part) {
      return variable.name.find(part) != std::string::npos;
    };
    if (facts.kind != TypeKind::pointer || !has(parameters[i], "buf") ||
        next.type.underlying().facts().kind != TypeKind::integer ||
        !(has(next, "count") || has(next, "len") || has(next, "size") || has(next, "nbytes")))
      continue;
    parameters[i].counted_by = next.name;
    parameters[i].is_unfilled = declaration(facts.target, "").find("const") == std::string::npos;
  }
}

// Go returns a structure with a register for each field, or on the stack. Either way it is not in the one
// word that a probe takes, so it stands as a structure without fields. Only a string is followed further.
class OpaqueResults final : public TypeSource {
 public:
  TypeFacts facts_of(uint64_t /*id*/) const override { return {TypeKind::structure, "result"}; }
  std::vector<Member> members_of(uint64_t /*id*/) const override { return {}; }
};

// Results without a name are numbered, and may be listed after the named ones.
Type first_go_result(const std::vector<Variable>& variables) {
  auto first = std::ranges::find(variables, "~r0", &Variable::name);
  if (first == variables.end()) first = std::ranges::find_if(variables, &Variable::is_result);
  if (first == variables.end()) return {};
  if (string_kind(first->type) == StringKind::go) return first->type;
  static const OpaqueResults opaque;
  const TypeFacts facts = first->type.underlying().facts();
  return facts.is_aggregate() || facts.kind == TypeKind::array ? Type{opaque, 0} : first->type;
}

}  // namespace

Language language_of(const ObjectCode& code, const CodeUnit& unit) {
  if (is_go(code.elf()) && unit.frame == nullptr) return Language::go;
  if (unit.symbols.empty() || !is_mangled(unit.symbols.front())) return Language::c;
  return is_mangled_as_rust(split_clone_suffix(unit.symbols.front()).origin) ? Language::rust
                                                                             : Language::other;
}

Signature untyped_signature(std::string why, Language language) {
  Signature signature{{}, integer_type(), std::move(why)};
  signature.shows_result = language != Language::go;
  add_argument_words(signature.variables, language);
  return signature;
}

Signature signature_at_entry(const ObjectCode& code, const DebugInfo* debug_info, const CodeUnit& unit,
                             uint64_t address) {
  const Language language = language_of(code, unit);
  if (debug_info == nullptr)
    return untyped_signature(
        fmt::format("{} has no DWARF ({})", base_name(code.elf().path()), dwarf_advice(code.elf().path())),
        language);
  const std::optional<CodePoint> point = debug_info->point_at(address);
  if (!point) return untyped_signature("DWARF does not describe the function", language);
  const Type prototype = debug_info->prototype_of(*point);
  const bool may_lack_result = debug_info->has_changed_convention(*point);
  const bool changed = language == Language::go || may_lack_result || unit.symbols.empty() ||
                       split_clone_suffix(unit.symbols.front()).origin != unit.symbols.front();
  std::vector<Variable> by_convention =
      changed ? std::vector<Variable>{} : parameters_at_entry(prototype, language);
  Signature signature{{}, prototype.facts().target};
  if (signature.result.facts().kind == TypeKind::alias && signature.result.facts().name.empty())
    return untyped_signature("the function is written in assembly", language);
  std::vector<Variable> variables = debug_info->variables_at(*point);
  if (language == Language::go) {
    signature.result = first_go_result(variables);
    std::erase_if(variables, [](const Variable& variable) { return variable.is_result; });
  }
  const bool is_string = string_kind(signature.result) != StringKind::none;
  if (!is_string || !may_lack_result) signature.result_place = place_of_result(signature.result);
  if (!is_string && signature.result.underlying().facts().is_aggregate())
    signature.returned_structure = place_of_returned_structure(signature.result, language);
  for (Variable& variable : variables) {
    if (!variable.is_parameter || variable.name.starts_with('~')) continue;
    // Rust's optimiser may pass what a reference points at in its stead, which moves the parameters after it.
    if (language == Language::rust && variable.has_no_place) by_convention.clear();
    if (!variable.place || !holds_at_entry(*variable.place)) {
      const auto usual = std::ranges::find(by_convention, variable.name, &Variable::name);
      variable.place = usual != by_convention.end() ? usual->place
                                                    : error("is optimised out in this copy of the function");
    }
    signature.variables.push_back(std::move(variable));
  }
  const std::vector<Member> declared = prototype.members();
  // A clone lists the parameters that it has lost after the others.
  if (changed)
    std::ranges::stable_sort(signature.variables, {}, [&](const Variable& variable) {
      return std::ranges::find(declared, variable.name, &Member::name) - declared.begin();
    });
  mark_buffers(signature.variables);
  add_argument_words(signature.variables, language);
  // After a parameter that takes no integer register, or several, argN is no longer the Nth parameter.
  const auto irregular = std::ranges::find_if(declared, [](const Member& parameter) {
    const TypeFacts facts = parameter.type.underlying().facts();
    return facts.kind == TypeKind::floating || facts.size > sizeof(int64_t);
  });
  for (Variable& word : std::span{signature.variables}
                            .last(kArgumentWords)
                            .subspan(std::min<size_t>(irregular - declared.begin(), kArgumentWords))) {
    if (irregular != declared.end())
      word.place = error("is ambiguous, since '{}' is not in one integer register; use the parameter's name",
                         irregular->name);
  }
  return signature;
}

Signature signature_with_locals(const ObjectCode& code, const DebugInfo* debug_info, const CodeUnit& unit,
                                uint64_t address) {
  Signature signature = signature_at_entry(code, debug_info, unit, address);
  const std::optional<CodePoint> point = debug_info != nullptr ? debug_info->point_at(address) : std::nullopt;
  if (!point || !signature.why_no_names.empty()) return signature;
  for (Variable& local : debug_info->variables_at(*point)) {
    if (local.is_parameter || local.is_global || local.is_function_name()) continue;
    if (!has_value_at_entry(local) && !local.has_no_place)
      local.place = error("has no value yet at the function's entry; probe a later line with .statement");
    // The locals go before arg1 to arg6, so that one of the same name is found first.
    signature.variables.insert(signature.variables.end() - kArgumentWords, std::move(local));
  }
  return signature;
}

Signature signature_of(const Marker& marker, const ElfFile* object) {
  // Two files may each have a static variable of one name.
  const auto address_of = [&](std::string_view name) -> std::optional<uint64_t> {
    if (object == nullptr) return std::nullopt;
    std::vector<Symbol> found = object->symbols(object->has_symbol_table() ? SHT_SYMTAB : SHT_DYNSYM);
    std::erase_if(found, [&](const Symbol& symbol) { return symbol.name != name; });
    return found.size() == 1 ? std::optional{found.front().address} : std::nullopt;
  };
  Signature signature;
  for (const std::string_view operand : words_of(marker.arguments))
    signature.variables.push_back(
        marker_argument(fmt::format("arg{}", signature.variables.size() + 1), operand, address_of));
  return signature;
}

Signature KernelSignatures::of(const KernelSymbol& function) {
  const std::string_view origin = split_clone_suffix(function.name).origin;
  if (origin != function.name)
    return untyped_signature(fmt::format("the compiler has changed the parameters of {}", function.name));
  const Result<Type> prototype = kernel_.prototype_of(origin, function.module);
  if (!prototype) return untyped_signature(prototype.error().message);
  Signature signature{parameters_at_entry(*prototype), prototype->facts().target};
  mark_buffers(signature.variables);
  add_argument_words(signature.variables);
  return signature;
}

Signature KernelSignatures::of(const Syscall& call) {
  const Result<Tracefs*> tracefs = kernel_.tracefs();
  Result<std::vector<EventField>> fields =
      tracefs ? fields_of(**tracefs, tracepoint_of(call, false)) : tracefs.error();
  if (fields) std::erase_if(*fields, [](const EventField& field) { return field.name.starts_with("__"); });
  if (!fields) return signature_from_table(call);
  Signature signature{{}, integer_type()};
  std::vector<Variable> words;
  for (size_t i = 0; i < kArgumentWords; ++i) {
    const Place place{Place::Base::in_register, syscall_argument_register(i)};
    const bool named = i < fields->size();
    const Type type = named ? type_spelled((*fields)[i].type, sizeof(int64_t), true) : integer_type();
    if (named) signature.variables.push_back({(*fields)[i].name, type, place, true});
    words.push_back({fmt::format("arg{}", i + 1), type, place});
  }
  signature.variables.insert(signature.variables.end(), words.begin(), words.end());
  refine_from_table(call, signature.variables);
  return signature;
}

Result<Signature> KernelSignatures::of(const Tracepoint& tracepoint) {
  constexpr std::string_view kDataLoc = "__data_loc ";
  Signature signature;
  const std::vector<EventField> fields = TRY(fields_of(*TRY(kernel_.tracefs()), tracepoint));
  for (const EventField& field : fields) {
    const bool is_data_loc = field.type.starts_with(kDataLoc);
    Type spelled = type_spelled(std::string_view{field.type}.substr(is_data_loc ? kDataLoc.size() : 0),
                                is_data_loc ? 0 : field.size, field.is_signed);
    // BTF only adds names to a number's type. Its size and sign are those that a recording would show.
    if (const TypeFacts facts = spelled.underlying().facts();
        field.is_number() && facts.kind == TypeKind::integer) {
      const IntegerLayout layout = integer_layout_of(tracepoint, fields, field);
      if (facts.size * 8 != layout.bits || facts.is_signed != layout.is_signed)
        spelled = integer_type(layout.bits / 8, layout.is_signed);
    }
    Result<Place> place = is_data_loc ? Place{Place::Base::record_extra, field.offset, {0}}
                                      : Place{Place::Base::record, 0, {field.offset}};
    if (field.type.starts_with("__rel_loc")) place = error("is kept in a form that sonde cannot read");
    signature.variables.push_back({field.name, spelled, place});
  }
  if (tracepoint.system == "syscalls") mark_buffers(signature.variables);
  return signature;
}

Type KernelSignatures::type_spelled(std::string_view spelling, uint64_t size, bool is_signed) {
  const auto make = [&](TypeFacts facts) {
    synthesized_.push_back(std::move(facts));
    return Type{*this, synthesized_.size() - 1};
  };
  spelling = trimmed(spelling);
  if (spelling.ends_with("const")) spelling = trimmed(spelling.substr(0, spelling.size() - 5));
  if (spelling.ends_with('*'))
    return make({TypeKind::pointer,
                 {},
                 sizeof(int64_t),
                 false,
                 type_spelled(spelling.substr(0, spelling.size() - 1), 0, false)});
  if (const size_t bracket = spelling.find('['); bracket != std::string_view::npos) {
    const Type element = type_spelled(spelling.substr(0, bracket), 1, is_signed);
    return make({TypeKind::array,
                 {},
                 size,
                 false,
                 element,
                 {size / std::max<uint64_t>(element.underlying().facts().size, 1)}});
  }
  if (spelling.starts_with("const ")) spelling.remove_prefix(6);
  if (spelling == "unsigned") spelling = "unsigned int";
  if (spelling == "unsigned long") spelling = "long unsigned int";
  if (spelling == "long") spelling = "long int";
  const Result<const Btf*> types = kernel_.types();
  const std::optional<Type> known = types ? (*types)->type_named(spelling) : std::nullopt;
  if (known) return *known;
  return size != 0 ? integer_type(size, is_signed) : Type{};
}

}  // namespace sonde
