// $variables, @cast and the fields that they lead to, by the types of BTF and DWARF.
#include <algorithm>

#include "base/text.h"
#include "port/machine.h"
#include "script/compile/elaborator.h"
#include "symbols/elf/debug_file.h"

namespace sonde::script {
namespace {

using ir::Op;

Node plus(Node address, int64_t offset) {
  const Location at = address.at;
  if (offset == 0) return address;
  if (address.kind == Node::Kind::arithmetic && address.as<Op>() == Op::add &&
      address.operands[1].kind == Node::Kind::number) {
    address.operands[1].number = compute(Op::add, address.operands[1].number, offset);
    return address;
  }
  return arithmetic_node(at, Op::add, std::move(address), number_node(at, offset));
}

Node read_node(Node address, uint64_t size) {
  const Location at = address.at;
  return with_detail(node_of(Node::Kind::read, at, std::move(address)), 0, static_cast<int64_t>(size));
}

Result<Node> base_of(const Place& place, Location at) {
  const auto number = static_cast<int64_t>(place.number);
  switch (place.base) {
    case Place::Base::constant: return number_node(at, number);
    case Place::Base::in_object: return plus(context_node(at, Context::load_bias), number);
    case Place::Base::result: return context_node(at, Context::result);
    default: break;
  }
  if (place.number >= kFirstWordRegister)
    return context_node(at, Context::word, static_cast<int64_t>(place.number - kFirstWordRegister));
  if (register_name(place.number).empty() && !port::is_vector_register(place.number) &&
      place.number != kSyscallNumberRegister)
    return error_at(at, "this is in a register that no probe can read");
  return context_node(at, Context::machine_register, number);
}

// A complex number of two floats has the size of a double.
bool is_float_or_double(const TypeFacts& facts) {
  return (facts.size == sizeof(float) || facts.size == sizeof(double)) && !facts.name.starts_with("complex");
}

std::optional<Type> kernel_type(const Btf& types, const std::string& spelling) {
  for (const char* prefix : {"struct ", "", "union "}) {
    if (prefix[0] != '\0' && spelling.find(' ') != std::string::npos) continue;
    if (const std::optional<Type> type = types.type_named(prefix + spelling)) return type;
  }
  return std::nullopt;
}

std::optional<Type> plain_type(std::string_view spelling) {
  if (spelling == "float") return floating_type(sizeof(float));
  if (spelling == "double") return floating_type(sizeof(double));
  const bool is_unsigned = spelling.starts_with("unsigned ");
  if (is_unsigned) spelling.remove_prefix(spelling.find(' ') + 1);
  uint64_t size = 0;
  if (spelling == "char") size = 1;
  if (spelling == "short") size = 2;
  if (spelling == "int") size = 4;
  if (spelling == "long" || spelling == "long long") size = 8;
  return size != 0 ? std::optional{integer_type(size, !is_unsigned)} : std::nullopt;
}

// `where` is "kernel", a module or a path. It may end with <headers>, which are ignored.
Result<Type> type_in(std::string where, const std::string& spelling, Environment& env) {
  if (const std::optional<Type> plain = plain_type(spelling)) return *plain;
  if (where.starts_with('<'))
    return error(
        "to read a header takes a compiler; name the kernel, or a program with DWARF that uses the type");
  where.resize(std::min(where.find('<'), where.size()));
  if (where.find('/') == std::string::npos) {
    const Result<const Btf*> types = env.kernel.types(where == "kernel" ? "" : where);
    const std::optional<Type> type = types ? kernel_type(**types, spelling) : std::nullopt;
    if (type) return *type;
    if (types)
      return error("the BTF of {} has no type '{}'", where == "kernel" ? "the kernel" : where, spelling);
    if (where == "kernel") return types.error();
  }
  const Object& object = *TRY(env.objects(where)).front();
  if (object.debug_info() == nullptr)
    return error("{} has no DWARF ({})", where, dwarf_advice(object.elf().path()));
  const std::optional<Type> type = object.debug_info()->type_named(spelling);
  return type ? Result<Type>{*type} : error("the DWARF of {} has no type '{}'", where, spelling);
}

}  // namespace

const Signature& Elaborator::signature() {
  if (!signature_) signature_ = handler_.site().signature ? handler_.site().signature() : Signature{};
  return *signature_;
}

bool Elaborator::is_typed(const Syntax& syntax) {
  return syntax.form == Form::context || syntax.form == Form::member || syntax.is(Form::special, "@var") ||
         (syntax.form == Form::index &&
          (is_typed(syntax.parts[0]) || syntax.parts[0].is(Form::special, "@cast")));
}

Result<Elaborator::Typed> Elaborator::locate_variable(const Variable& variable, Location at) {
  if (!variable.place) return error_at(at, "'{}' {}", variable.name, variable.place.error().message);
  const Place& place = *variable.place;
  Node base = TRY(base_of(place, at));
  for (const int64_t& offset : place.loads) {
    base = plus(std::move(base), offset);
    if (&offset != &place.loads.back()) base = read_node(std::move(base), sizeof(int64_t));
  }
  return Typed{std::move(base), variable.type, !place.loads.empty(), place.bit_offset, place.bit_size, 0,
               place.pieces};
}

Result<Elaborator::Typed> Elaborator::locate_global(const Syntax& syntax) {
  const Location at = place(syntax);
  const std::vector<Node> words = TRY(expressions(syntax.parts));
  if (words.empty() || words.size() > 2 ||
      std::ranges::count(words, Kind::text, &Node::kind) != std::ssize(words))
    return error_at(at, R"(@var takes "NAME" or "NAME@FILE", and perhaps a program)");
  const std::string name = words[0].text.substr(0, words[0].text.find('@'));
  const std::string file = words[0].text.substr(std::min(name.size() + 1, words[0].text.size()));
  const auto own = std::ranges::find(signature().variables, name, &Variable::name);
  if (file.empty() && words.size() == 1 && own != signature().variables.end())
    return locate_variable(*own, at);
  const Object* object = handler_.site().object;
  if (words.size() == 2 ? words[1].text.find('/') == std::string::npos : object == nullptr) {
    const Result<uint64_t> address = kernel_address_of(name);
    if (!address) return error_at(at, "{}", address.error().message);
    return Typed{number_node(at, static_cast<int64_t>(*address)), {}, true};
  }
  const Result<std::vector<const Object*>> named =
      words.size() == 2 ? shared_.env.objects(words[1].text) : std::vector{object};
  if (!named || named->front() != object)
    return error_at(at, "a program's variable can be read only in a probe on its own code");
  const std::optional<Variable> variable =
      object->debug_info() != nullptr ? object->debug_info()->global_named(name, file) : std::nullopt;
  if (!variable) return error_at(at, "the DWARF of {} has no variable '{}'", object->elf().path(), name);
  return locate_variable(*variable, at);
}

// Returns what a pointer points at. A structure stands for itself, so that -> also selects its fields.
Result<Elaborator::Typed> Elaborator::pointed_at(const Syntax& syntax) {
  const Location at = place(syntax);
  std::optional<Typed> own = is_typed(syntax) ? std::optional{TRY(locate(syntax))} : std::nullopt;
  if (own && own->type.underlying().facts().is_aggregate()) return *std::move(own);
  Node pointer = own ? TRY(load(*own, at)) : TRY(expression(syntax));
  if (!pointer.pointee) {
    if (own) return error_at(at, "this is {}, which points at nothing", declaration(own->type, ""));
    return error_at(at, R"(what this points at is not known; write @cast({}, "struct NAME"))",
                    text_of(syntax));
  }
  const Type type = *pointer.pointee;
  return Typed{std::move(pointer), type, true};
}

Result<Elaborator::Typed> Elaborator::narrow(Typed whole, const Member& part, Location at) {
  const uint64_t bits = part.bit_size != 0 ? part.bit_size : part.type.underlying().facts().size * 8;
  const uint64_t offset = whole.bit_offset + part.bit_offset;
  uint64_t start = 0;
  for (const Portion& piece : whole.pieces) {
    if (offset >= start && offset + bits <= start + piece.size * 8) {
      if (!piece.place) return error_at(at, "this part is optimised out here");
      return narrow(TRY(locate_variable({"", whole.type, *piece.place}, at)),
                    {part.name, part.type, offset - start, part.bit_size}, at);
    }
    start += piece.size * 8;
  }
  if (!whole.in_memory)
    return Typed{std::move(whole.base), part.type, false, offset, part.bit_size, 0, whole.pieces};
  return Typed{plus(std::move(whole.base), static_cast<int64_t>(offset / 8)), part.type, true, offset % 8,
               part.bit_size};
}

Result<Elaborator::Typed> Elaborator::locate(const Syntax& syntax) {
  const Location at = place(syntax);
  if (syntax.form == Form::special) return locate_global(syntax);
  if (syntax.form == Form::member) {
    Typed holder = TRY(pointed_at(syntax.parts[0]));
    const std::vector<Member> fields = named_fields(holder.type);
    const auto field = std::ranges::find(fields, syntax.word, &Member::name);
    if (field == fields.end())
      return error_at(at, "{} has no field '{}'{}", declaration(holder.type, ""), syntax.word,
                      other_names(syntax.word, fields));
    return narrow(std::move(holder), *field, at);
  }
  if (syntax.form == Form::index) {
    if (syntax.parts.size() != 2) return error_at(at, "a C array takes one index at a time");
    const Syntax& base = syntax.parts[0];
    Typed array = is_typed(base) ? TRY(locate(base)) : Typed{};
    const std::vector<uint64_t> dimensions = array.type.underlying().facts().dimensions;
    const bool leaves_array = dimensions.size() > array.dimensions_taken + 1;
    if (!leaves_array) array = TRY(pointed_at(base));
    uint64_t stride =
        (leaves_array ? array.type.underlying().facts().target : array.type).underlying().facts().size;
    if (leaves_array) ++array.dimensions_taken;
    for (size_t i = array.dimensions_taken; leaves_array && i < dimensions.size(); ++i)
      stride *= dimensions[i];
    if (stride == 0 || !array.in_memory)
      return error_at(at, "{} cannot be indexed", declaration(array.type, ""));
    Node offset = arithmetic_node(at, Op::multiply, TRY(expression(syntax.parts[1])),
                                  number_node(at, static_cast<int64_t>(stride)));
    array.base = arithmetic_node(at, Op::add, std::move(array.base), std::move(offset));
    return array;
  }

  if (frame().function != nullptr)
    return error_at(at, "{} belongs in a probe; pass it to the function as an argument", syntax.word);
  const std::vector<Variable>& variables = signature().variables;
  if (syntax.word == "$return") {
    if (!handler_.at_return) return error_at(at, "only a .return probe has $return");
    const TypeFacts facts = signature().result.underlying().facts();
    if (facts.kind == TypeKind::none) return error_at(at, "{} returns nothing", handler_.site().function);
    handler_.uses_result |= defined_depth_ == 0;
    return locate_variable({"return", signature().result, signature().place_of_return()}, at);
  }
  const auto variable = std::ranges::find(variables, syntax.word.substr(1), &Variable::name);
  if (variable != variables.end()) return locate_variable(*variable, at);
  const Object* object = handler_.site().object;
  if (const auto global = object != nullptr && object->debug_info() != nullptr
                              ? object->debug_info()->global_named(syntax.word.substr(1), {})
                              : std::nullopt)
    return locate_variable(*global, at);
  return error_at(at, "{} has no {}{}{}", handler_.site().point, syntax.word,
                  signature().why_no_names.empty() ? "" : ", because " + signature().why_no_names,
                  other_names(syntax.word, variables, "$"));
}

Result<Node> Elaborator::load(Typed value, Location at) {
  const TypeFacts facts = value.type.underlying().facts();
  if (facts.kind == TypeKind::array && value.in_memory) {
    value.base.pointee = facts.target;
    return std::move(value.base);
  }
  if (facts.kind == TypeKind::array)
    return error_at(at, "this array is in registers, and so cannot be indexed");
  if (facts.kind == TypeKind::none)
    return error_at(
        at, "its type is not known; take its address with &, and read that with kernel_long() or @cast()");
  const bool is_floating = facts.kind == TypeKind::floating;
  if (is_floating && !is_float_or_double(facts))
    return error_at(at, "this is {}, and a script's floating-point numbers are float and double",
                    declaration(value.type, ""));
  const auto bits = static_cast<uint32_t>(value.bit_size != 0 ? value.bit_size : facts.size * 8);
  if (facts.is_aggregate() || bits == 0 || value.bit_offset + bits > 64)
    return error_at(
        at, "this is {}, and no number; go on with ->, take its address with &, or describe it with $",
        declaration(value.type, ""));
  Node made = std::move(value.base);
  made.at = at;
  if (value.in_memory) made = read_node(std::move(made), (value.bit_offset + bits + 7) / 8);
  if (value.bit_offset != 0)
    made = arithmetic_node(at, Op::shift_right, std::move(made),
                           number_node(at, static_cast<int64_t>(value.bit_offset)));
  if (is_floating && facts.size == sizeof(float)) return call_library("fp32_to_fp64", at, {std::move(made)});
  if (facts.is_signed || !value.in_memory || bits % 8 != 0 || value.bit_offset != 0)
    made = extended_node(std::move(made), bits, facts.is_signed);
  made.pointee.reset();
  if (facts.kind == TypeKind::pointer || facts.kind == TypeKind::reference) made.pointee = facts.target;
  return made;
}

Result<Node> Elaborator::address_of(const Syntax& syntax) {
  if (syntax.is(Form::special, "@cast")) return cast(syntax);
  if (!is_typed(syntax) && syntax.form != Form::index)
    return error_at(place(syntax), "only a variable or field of the kernel or a program has an address");
  if (is_of_entry(syntax)) return at_entry({Form::unary, syntax.at, "&", {syntax}});
  Typed value = TRY(locate(syntax));
  if (!value.in_memory || value.bit_size != 0)
    return error_at(place(syntax), "this is in a register or a bit field, and has no address");
  value.base.pointee = value.type;
  return std::move(value.base);
}

Result<Node> Elaborator::cast(const Syntax& syntax) {
  const Location at = place(syntax);
  std::vector<Node> parts = TRY(expressions(syntax.parts));
  if (parts.size() < 2 || parts.size() > 3 || parts[1].kind != Kind::text || parts.back().kind != Kind::text)
    return error_at(at, R"(@cast takes an address, "TYPE", and perhaps "kernel", a module or a program)");
  const Site& site = handler_.site();
  std::string own = site.provider.empty() ? "kernel" : site.provider;
  if (site.object != nullptr) own = site.object->elf().path() + ":kernel";
  const std::string places = parts.size() == 3 ? parts[2].text : own;
  std::optional<Error> failure;
  for (const std::string_view where : split(places, ':')) {
    const Result<Type> type = type_in(std::string{where}, std::string{trimmed(parts[1].text)}, shared_.env);
    if (!type) failure = failure.value_or(type.error());
    if (!type) continue;
    parts[0].pointee = *type;
    return std::move(parts[0]);
  }
  return error_at(parts[1].at, "{}", failure.value_or(Error{}).message);
}

}  // namespace sonde::script
