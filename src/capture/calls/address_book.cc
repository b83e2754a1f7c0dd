#include "capture/calls/address_book.h"

namespace sonde {

// A run of the whole system may see any number of processes, so the oldest mappings are forgotten.
void AddressBook::add_mapping(const AddressSpace::Area& area, bool is_targets) {
  constexpr size_t kMostAreas = 1 << 15;
  if (is_targets) {
    target_.map(area);
    return;
  }
  if (others_.size() == kMostAreas) others_.pop_front();
  others_.push_back(area);
}

void AddressBook::add_frame(uint64_t address, CodePlace place) {
  constexpr size_t kMostFrames = 1 << 20;
  if (place.binary == 0) return;
  if (const auto known = frames_.find(address); known == frames_.end()) {
    if (frames_.size() < kMostFrames) frames_.emplace(address, place);
  } else if (known->second != place) {
    known->second.reset();
  }
}

std::optional<CodePlace> AddressBook::find_frame(uint64_t address) const {
  const auto known = frames_.find(address);
  return known != frames_.end() ? known->second : std::nullopt;
}

CodePlace AddressBook::find(uint64_t address) const {
  const CodePlace unknown{0, address};
  if (const auto known = frames_.find(address); known != frames_.end())
    return known->second.value_or(unknown);
  CodePlace found = target_.place_of(address);
  if (found.binary != 0) return found;
  for (const AddressSpace::Area& area : others_) {
    if (address < area.start || address >= area.end) continue;
    const CodePlace place{area.binary, address + area.bias};
    if (found.binary != 0 && found != place) return unknown;
    found = place;
  }
  return found;
}

}  // namespace sonde
