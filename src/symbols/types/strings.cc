#include "symbols/types/strings.h"

namespace sonde {
namespace {

constexpr uint64_t kTwoWords = 2 * sizeof(uint64_t);

// Rust's library wraps a String's pointer in several structures, which differ from release to release. This
// returns the way to the first pointer within a type, such as ".buf.ptr.pointer".
std::optional<std::string> way_to_pointer(const Type& type, int depth = 0) {
  constexpr int kDeepest = 8;
  constexpr size_t kMostFields = 3;
  if (type.underlying().facts().kind == TypeKind::pointer) return "";
  const std::vector<Member> fields = named_fields(type);
  if (depth > kDeepest || fields.size() > kMostFields) return std::nullopt;
  for (const Member& field : fields) {
    if (const std::optional<std::string> rest = way_to_pointer(field.type, depth + 1))
      return fmt::format(".{}{}", field.name, *rest);
  }
  return std::nullopt;
}

std::optional<Place> word_within(const Value& whole, const std::string& way) {
  const Result<Value> part = find_value("whole" + way, {{"whole", whole.type, whole.place}});
  if (!part || part->type.underlying().facts().size != sizeof(uint64_t) || part->place.bit_offset != 0)
    return std::nullopt;
  return part->place;
}

}  // namespace

StringKind string_kind(const Type& type) {
  const Type plain = type.underlying();
  const TypeFacts facts = plain.facts();
  if (facts.kind != TypeKind::structure || facts.size < kTwoWords) return StringKind::none;
  if (facts.name == "&str" || facts.name == "&mut str" || facts.name.starts_with("alloc::boxed::Box<str,"))
    return StringKind::rust_slice;
  const std::vector<Member> fields = plain.members();
  if (facts.name == "String" && fields.size() == 1 && fields[0].type.facts().name.starts_with("Vec<u8"))
    return StringKind::rust_owned;
  // A Go type that is declared as a string has its own name, so only the fields tell. C's int is narrower.
  if (fields.size() != 2 || fields[0].name != "str" || fields[1].name != "len") return StringKind::none;
  const TypeFacts length = fields[1].type.facts();
  return length.name == "int" && length.size == sizeof(int64_t) ? StringKind::go : StringKind::none;
}

std::optional<StringPlaces> string_places(const Value& value) {
  Value string = value;
  const TypeFacts facts = value.type.underlying().facts();
  // Go's pointers are often nil, and so are better shown as they are.
  if (facts.kind == TypeKind::pointer && string_kind(facts.target) != StringKind::go) {
    string.type = facts.target;
    string.place.bit_size = 0;
    string.place.loads.push_back(0);
  }
  std::string way_to_length;
  switch (string_kind(string.type)) {
    case StringKind::none: return std::nullopt;
    case StringKind::go: way_to_length = ".len"; break;
    case StringKind::rust_slice: way_to_length = ".length"; break;
    case StringKind::rust_owned: way_to_length = ".vec.len"; break;
  }
  const std::optional<std::string> way = way_to_pointer(string.type);
  const std::optional<Place> pointer = way ? word_within(string, *way) : std::nullopt;
  const std::optional<Place> length = word_within(string, way_to_length);
  if (!pointer || !length) return std::nullopt;
  return StringPlaces{*pointer, *length};
}

}  // namespace sonde
