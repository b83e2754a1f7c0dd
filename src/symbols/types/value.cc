#include "symbols/types/value.h"

#include <algorithm>

#include "base/text.h"

namespace sonde {
namespace {

class PathReader {
 public:
  PathReader(std::string_view path, std::string_view whole, size_t offset)
      : path_(path), whole_(whole), offset_(offset) {}

  Result<Value> read(const std::vector<Variable>& variables) {
    const std::string_view name = TRY(identifier());
    const auto variable = std::ranges::find(variables, name, &Variable::name);
    if (variable == variables.end())
      return fault(0, fmt::format("there is no '{}' here{}", name, other_names(name, variables)));
    if (!variable->place) return fault(0, fmt::format("'{}' {}", name, variable->place.error().message));
    value_ = {variable->type, *variable->place};
    while (next_ < path_.size()) TRY(step());
    if (!value_.place.pieces.empty() && named_fields(value_.type).empty())
      return fault(0, "this value is in several places at once");
    return value_;
  }

 private:
  Error fault(size_t at, std::string_view message) const {
    return located_error(whole_, offset_ + at, message);
  }

  bool skip(std::string_view text) {
    const bool found = path_.substr(next_).starts_with(text);
    if (found) next_ += text.size();
    return found;
  }

  Result<std::string_view> identifier() {
    const size_t start = next_;
    while (next_ < path_.size() && is_identifier_character(path_[next_])) ++next_;
    if (next_ == start) return fault(start, "a name is missing here");
    return path_.substr(start, next_ - start);
  }

  Result<void> step() {
    const size_t at = next_;
    const TypeFacts facts = value_.type.underlying().facts();
    const std::string what = fmt::format("'{}' is {}", path_.substr(0, at), declaration(value_.type, ""));
    if (skip("[")) return index(at, facts, what);
    const bool arrow = skip("->");
    if (!arrow && !skip(".")) return fault(at, "expected ->, . or [ here");
    const bool indirect = facts.kind == TypeKind::pointer || facts.kind == TypeKind::reference;
    const Type holder = indirect ? facts.target : value_.type;
    if (!holder.underlying().facts().is_aggregate()) return fault(at, what + ", which has no fields");
    if (facts.kind != TypeKind::reference && arrow != indirect)
      return fault(at, fmt::format("{}; use {}", what, indirect ? "->" : "."));
    if (indirect) TRY(dereference(at));
    const size_t start = next_;
    const std::string_view name = TRY(identifier());
    const std::vector<Member> fields = named_fields(holder);
    const auto field = std::ranges::find(fields, name, &Member::name);
    if (field == fields.end()) {
      return fault(start, fmt::format("{} has no field '{}'{}", declaration(holder, ""), name,
                                      other_names(name, fields)));
    }
    return narrow(start, *field);
  }

  Result<void> index(size_t at, const TypeFacts& facts, const std::string& what) {
    const size_t start = next_;
    const std::optional<uint64_t> number = parse_number(TRY(identifier()), 0);
    if (!number || *number > UINT32_MAX) return fault(start, "an index must be a number below 2^32");
    if (!skip("]")) return fault(at, "this '[' is never closed");
    const uint64_t size = facts.target.underlying().facts().size;
    if ((facts.kind != TypeKind::pointer && facts.dimensions.size() != 1) || size == 0)
      return fault(at, what + (facts.dimensions.size() > 1 ? ", and sonde indexes only one dimension"
                                                           : ", which cannot be indexed"));
    if (facts.kind == TypeKind::pointer) {
      TRY(dereference(at));
    } else if (facts.dimensions.front() != 0 && *number >= facts.dimensions.front()) {
      return fault(start, what + ", which has no such element");
    }
    return narrow(start, {{}, facts.target, *number * size * 8});
  }

  Result<void> dereference(size_t at) {
    if (value_.place.bit_offset != 0) return fault(at, "this pointer is not aligned");
    value_.place.bit_size = 0;
    value_.place.loads.push_back(0);
    return {};
  }

  // Moves the value on to one of its fields or elements.
  Result<void> narrow(size_t at, const Member& part) {
    Place& place = value_.place;
    const uint64_t size = part.type.underlying().facts().size;
    uint64_t bit_offset = place.bit_offset + part.bit_offset;
    uint64_t bit_size = part.bit_size;
    if (!place.pieces.empty())
      return narrow_to_piece(at, part, bit_offset, bit_size != 0 ? bit_size : size * 8);
    if (!place.loads.empty()) {
      // A bit field is read as part of an aligned word of its type, unless packing made it straddle two.
      uint64_t unit = bit_size != 0 && size != 0 ? size * 8 : 8;
      if (bit_offset % unit + bit_size > unit) unit = 8;
      place.loads.back() =
          static_cast<int64_t>(static_cast<uint64_t>(place.loads.back()) + bit_offset / unit * (unit / 8));
      bit_offset %= unit;
    } else if (bit_size == 0 && bit_offset != 0) {
      bit_size = size * 8;
    }
    if (bit_offset + bit_size > 64 || bit_offset >= 64)
      return fault(at, "this part does not lie within one word");
    place.bit_offset = static_cast<uint32_t>(bit_offset);
    place.bit_size = static_cast<uint32_t>(bit_size);
    value_.type = part.type;
    return {};
  }

  // A part that lies within one piece takes that piece's place. A part that spans several keeps them all.
  Result<void> narrow_to_piece(size_t at, Member part, uint64_t bit_offset, uint64_t bits) {
    uint64_t start = 0;
    for (const Portion& piece : std::vector{value_.place.pieces}) {
      if (bit_offset >= start && bit_offset + bits <= start + piece.size * 8) {
        if (!piece.place) return fault(at, "this part is optimised out here");
        value_.place = *piece.place;
        part.bit_offset = bit_offset - start;
        return narrow(at, part);
      }
      start += piece.size * 8;
    }
    value_ = {part.type, std::move(value_.place)};
    value_.place.bit_offset = static_cast<uint32_t>(bit_offset);
    return {};
  }

  std::string_view path_;
  std::string_view whole_;
  size_t offset_;
  size_t next_ = 0;
  Value value_;
};

}  // namespace

Result<Value> find_value(std::string_view path, const std::vector<Variable>& variables) {
  return find_value(path, variables, path, 0);
}

Result<Value> find_value(std::string_view path, const std::vector<Variable>& variables,
                         std::string_view whole, size_t offset) {
  return PathReader{path, whole, offset}.read(variables);
}

}  // namespace sonde
