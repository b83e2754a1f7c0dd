#include "symbols/types/type.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

namespace sonde {
namespace {

// Damaged debug information can make a type contain itself, so each walk has these limits.
constexpr int kMostSteps = 10'000;
constexpr int kMostLayers = 64;

std::string joined(std::string_view left, std::string_view right) {
  return left.empty() || right.empty() ? fmt::format("{}{}", left, right) : fmt::format("{} {}", left, right);
}

std::string tagged(std::string_view tag, std::string_view name) {
  return joined(tag, name.empty() ? "{...}" : name);
}

std::string declare(const Type& type, const std::string& inner, int depth, int& steps);

std::string parameter_list(const Type& function, bool variadic, int depth, int& steps) {
  std::string list;
  for (const Member& parameter : function.members())
    list += (list.empty() ? "" : ", ") + declare(parameter.type, std::string{parameter.name}, depth, steps);
  if (variadic) list += list.empty() ? "..." : ", ...";
  return list.empty() ? "void" : list;
}

std::string declare(const Type& type, const std::string& inner, int depth, int& steps) {
  if (++depth > kMostLayers || ++steps > kMostSteps) return "?";
  const TypeFacts facts = type.facts();
  const bool needs_parentheses = inner.starts_with('*') || inner.starts_with('&');
  std::string postfixed = needs_parentheses ? "(" + inner + ")" : inner;
  switch (facts.kind) {
    case TypeKind::none: return joined("void", inner);
    case TypeKind::integer:
    case TypeKind::floating:
    case TypeKind::alias: return joined(facts.name, inner);
    case TypeKind::enumeration: return joined(tagged("enum", facts.name), inner);
    case TypeKind::structure: return joined(tagged("struct", facts.name), inner);
    case TypeKind::union_type: return joined(tagged("union", facts.name), inner);
    case TypeKind::pointer: return declare(facts.target, "*" + inner, depth, steps);
    case TypeKind::reference: return declare(facts.target, "&" + inner, depth, steps);
    case TypeKind::qualified:
      return facts.target.facts().kind == TypeKind::pointer
                 ? declare(facts.target, joined(facts.name, inner), depth, steps)
                 : joined(facts.name, declare(facts.target, inner, depth, steps));
    case TypeKind::array:
      for (const uint64_t count : facts.dimensions)
        postfixed += count != 0 ? fmt::format("[{}]", count) : "[]";
      return declare(facts.target, postfixed, depth, steps);
    case TypeKind::function:
      postfixed += "(" + parameter_list(type, facts.variadic, depth, steps) + ")";
      return declare(facts.target, postfixed, depth, steps);
  }
  return inner;
}

void add_fields(const Type& type, uint64_t bit_offset, int depth, std::vector<Member>& fields, int& steps) {
  const Type plain = type.underlying();
  if (!plain.facts().is_aggregate() || depth > kMostLayers || ++steps > kMostSteps) return;
  for (Member member : plain.members()) {
    member.bit_offset += bit_offset;
    if (member.name.empty())
      add_fields(member.type, member.bit_offset, depth + 1, fields, steps);
    else
      fields.push_back(member);
  }
}

// An integer type's id is twice its size, plus one if it is signed.
class Integers : public TypeSource {
  TypeFacts facts_of(uint64_t id) const override {
    constexpr std::array<std::string_view, 8> kNames = {"u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64"};
    return {TypeKind::integer, kNames[std::min(std::countr_zero(id / 2), 3) * 2 + id % 2], id / 2,
            id % 2 != 0};
  }
  std::vector<Member> members_of(uint64_t /*id*/) const override { return {}; }
};

// A floating-point type's id is its size.
class Floatings : public TypeSource {
  TypeFacts facts_of(uint64_t id) const override {
    return {TypeKind::floating, id == sizeof(float) ? "float" : "double", id, true};
  }
  std::vector<Member> members_of(uint64_t /*id*/) const override { return {}; }
};

}  // namespace

Type floating_type(uint64_t size) {
  static const Floatings floatings;
  return {floatings, size};
}

Type integer_type(uint64_t size, bool is_signed) {
  static const Integers integers;
  return {integers, size * 2 + is_signed};
}

TypeFacts Type::facts() const { return source_ != nullptr ? source_->facts_of(id_) : TypeFacts{}; }

bool Type::manages_itself() const { return source_ != nullptr && source_->manages_itself(id_); }

std::vector<Member> Type::members() const {
  return source_ != nullptr ? source_->members_of(id_) : std::vector<Member>{};
}

std::vector<Enumerator> Type::enumerators() const {
  return source_ != nullptr ? source_->enumerators_of(id_) : std::vector<Enumerator>{};
}

Type Type::underlying() const {
  Type type = *this;
  for (int layers = 0; layers < kMostLayers; ++layers) {
    const TypeFacts facts = type.facts();
    if (facts.kind != TypeKind::alias && facts.kind != TypeKind::qualified) return type;
    type = facts.target;
  }
  return {};
}

std::string declaration(const Type& type, std::string_view name) {
  int steps = 0;
  return declare(type, std::string{name}, 0, steps);
}

std::vector<Member> named_fields(const Type& type) {
  std::vector<Member> fields;
  int steps = 0;
  add_fields(type, 0, 0, fields, steps);
  return fields;
}

}  // namespace sonde
