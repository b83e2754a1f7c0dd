#include "symbols/code/linked_functions.h"

namespace sonde {
namespace {

const CodeUnit* unit_starting_at(const ObjectCode& code, uint64_t address) {
  const CodeUnit* unit = code.unit_at(address);
  return unit != nullptr && unit->start == address ? unit : nullptr;
}

}  // namespace

std::map<uint64_t, LinkedFunction> linked_functions(const ObjectCode& code) {
  std::map<uint64_t, LinkedFunction> functions;
  for (const SymbolSlot& slot : code.elf().symbol_slots()) {
    const CodeUnit* unit = unit_starting_at(code, slot.own_address);
    functions[slot.slot] = {slot.name, unit != nullptr && unit->resolves.empty() ? unit : nullptr};
  }
  // A slot that no other object can override has only an address: that of the function, or of its resolver.
  for (const Pointer& pointer : code.elf().relocated_pointers()) {
    const CodeUnit* unit = unit_starting_at(code, pointer.value);
    if (unit == nullptr || !code.elf().is_in_got(pointer.address)) continue;
    if (!unit->resolves.empty()) {
      functions[pointer.address] = {unit->resolves.front(), nullptr};
    } else if (!unit->symbols.empty()) {
      functions[pointer.address] = {unit->symbols.front(), unit};
    }
  }
  return functions;
}

}  // namespace sonde
