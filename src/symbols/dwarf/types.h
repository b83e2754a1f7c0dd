#pragma once

#include "symbols/dwarf/entries.h"
#include "symbols/types/type.h"

namespace sonde::dwarf {

class Types : public TypeSource {
 public:
  explicit Types(Dwarf* dwarf) : dwarf_(dwarf) {}

  // The type that an entry is; a function's is its prototype.
  Type type_at(const Dwarf_Die& die) const { return {*this, reinterpret_cast<uintptr_t>(die.addr)}; }
  // The type that an entry has.
  Type type_of(Dwarf_Die& die) const;

  TypeFacts facts_of(uint64_t id) const override;
  std::vector<Member> members_of(uint64_t id) const override;
  std::vector<Enumerator> enumerators_of(uint64_t id) const override;

 private:
  Dwarf_Die definition_of(Dwarf_Die declared) const;
  Member field_of(Dwarf_Die& die) const;

  Dwarf* dwarf_;
};

}  // namespace sonde::dwarf
