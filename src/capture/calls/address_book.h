// Says what code an address meant, when it is no longer known which process the address came from.
//
// A script keeps addresses as plain numbers, and names them later, in a timer or at the end. By then their
// process may have ended, and may have been any process that the script saw.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>

#include "target/code/task_history.h"

namespace sonde {

class AddressBook {
 public:
  void add_mapping(const AddressSpace::Area& area, bool is_targets);
  // Call this for each frame of a stack that the script has taken.
  void add_frame(uint64_t address, CodePlace place);

  // Yields nothing unless the address was in a stack, and meant the same in every stack.
  std::optional<CodePlace> find_frame(uint64_t address) const;
  // Looks among the frames, then in the target's code, and then in other processes' code if they all agree.
  CodePlace find(uint64_t address) const;

 private:
  absl::flat_hash_map<uint64_t, std::optional<CodePlace>> frames_;
  AddressSpace target_;
  std::deque<AddressSpace::Area> others_;  // The latest come last.
};

}  // namespace sonde
