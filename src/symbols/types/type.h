// C and C++ types, the same whether BTF or DWARF describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sonde {

class TypeSource;
struct TypeFacts;
struct Member;
struct Enumerator;

// A handle to a type, valid as long as its TypeSource. A default-constructed Type is void.
class Type {
 public:
  Type() = default;
  Type(const TypeSource& source, uint64_t id) : source_(&source), id_(id) {}

  TypeFacts facts() const;
  // Returns the type without typedefs and qualifiers.
  Type underlying() const;
  // A structure's or union's fields and base classes, or a function's parameters.
  std::vector<Member> members() const;
  std::vector<Enumerator> enumerators() const;
  // Whether a C++ class has its own copy or move constructor, destructor or virtual functions.
  bool manages_itself() const;

 private:
  const TypeSource* source_ = nullptr;
  uint64_t id_ = 0;
};

enum class TypeKind {
  none,
  integer,
  floating,
  enumeration,
  pointer,
  reference,
  array,
  structure,
  union_type,
  function,
  alias,      // A typedef.
  qualified,  // The name is the qualifier, or is empty for `restrict` and BTF's type tags.
};

struct TypeFacts {
  TypeKind kind = TypeKind::none;
  std::string_view name;
  uint64_t size = 0;
  bool is_signed = false;
  Type target;                       // The type that this one points at, holds, returns or stands for.
  std::vector<uint64_t> dimensions;  // An array's lengths, with zero for an unknown one.
  bool variadic = false;

  bool is_aggregate() const { return kind == TypeKind::structure || kind == TypeKind::union_type; }
};

struct Member {
  std::string_view name;  // Empty for an anonymous member or a base class.
  Type type;
  uint64_t bit_offset = 0;
  uint32_t bit_size = 0;  // Zero unless the member is a bit field.
};

struct Enumerator {
  std::string_view name;
  int64_t value = 0;  // Only as many bits count as the enumeration's type has.
};

class TypeSource {
 public:
  TypeSource() = default;
  TypeSource(const TypeSource&) = delete;
  TypeSource& operator=(const TypeSource&) = delete;
  virtual ~TypeSource() = default;

  virtual TypeFacts facts_of(uint64_t id) const = 0;
  // If the structure is only declared, this finds its definition.
  virtual std::vector<Member> members_of(uint64_t id) const = 0;
  virtual std::vector<Enumerator> enumerators_of(uint64_t /*id*/) const { return {}; }
  virtual bool manages_itself(uint64_t /*id*/) const { return false; }
};

// `size` is 1, 2, 4 or 8 bytes.
Type integer_type(uint64_t size = 8, bool is_signed = true);
// `size` is 4 or 8 bytes.
Type floating_type(uint64_t size);

// Returns C's declaration of `name`, which may be empty: "const char *path", "int close(int fd)".
std::string declaration(const Type& type, std::string_view name);

// Returns the named fields, with those of anonymous members and base classes, at offsets from `type`'s start.
std::vector<Member> named_fields(const Type& type);

}  // namespace sonde
