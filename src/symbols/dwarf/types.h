// DWARF as a TypeSource. A type's id is the address of its DIE.
#pragma once

#include "symbols/dwarf/entries.h"
#include "symbols/types/type.h"

namespace sonde::dwarf {

class Types : public TypeSource {
 public:
  explicit Types(Dwarf* dwarf) : dwarf_(dwarf) {}

  // Returns the type that a DIE describes. For a function, that is its prototype.
  Type type_at(const Dwarf_Die& die) const { return {*this, reinterpret_cast<uintptr_t>(die.addr)}; }
  // Returns the type that a DIE refers to by DW_AT_type, such as a variable's.
  Type type_of(Dwarf_Die& die) const;

  TypeFacts facts_of(uint64_t id) const override;
  std::vector<Member> members_of(uint64_t id) const override;
  std::vector<Enumerator> enumerators_of(uint64_t id) const override;
  bool manages_itself(uint64_t id) const override;

 private:
  Dwarf_Die definition_of(Dwarf_Die declared) const;
  Member field_of(Dwarf_Die& die) const;

  Dwarf* dwarf_;
};

}  // namespace sonde::dwarf
