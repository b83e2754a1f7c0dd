// An object's .eh_frame, and Go's table of functions, as the rules that the unwinders follow.
//
// To unwind by .eh_frame is to run a small program for each frame, which is too slow for a hook and too much
// for BPF. But nearly every frame is a register plus a constant, with the few registers that matter saved at
// fixed offsets. So each row of the table is reduced to a small `unwind::Rule`, which `unwind::step()`
// follows. The rare row that does not fit gets an unknown rule.
#pragma once

#include <functional>

#include "port/unwind.h"
#include "symbols/unwind/eh_frame.h"
#include "symbols/unwind/go_table.h"

namespace sonde {

class UnwindRules {
 public:
  explicit UnwindRules(const ElfFile& elf);

  const EhFrame& frames() const { return frames_; }
  bool is_go_code(uint64_t address) const { return go_function_at(address) != nullptr; }
  unwind::Rule at(uint64_t address) const;
  // Returns the rules for the object's first 4 GiB, in order of address. Go's table is left out: this is for
  // hooks, which meet Go's code only as the caller of C, and follow its frame pointers from there.
  std::vector<unwind::Row> table() const;

  // Takes a step that no rule can express, because the table names a register that rules do not track.
  // vfork(), stack probes and OpenSSL's assembly have such frames. Returns whether it succeeded.
  using Reader = std::function<bool(uint64_t address, uint64_t& word)>;
  bool step_by_registers(uint64_t address, const unwind::Registers& registers, unwind::State& state,
                         const Reader& read) const;

 private:
  std::optional<FrameRow> row_at(const FrameEntry& entry, uint64_t address) const;
  const GoFunction* go_function_at(uint64_t address) const;
  unwind::Rule without_entry(uint64_t address) const;

  EhFrame frames_;
  std::vector<GoFunction> go_functions_;
  uint64_t entry_point_;
  bool keeps_frame_pointers_;
};

}  // namespace sonde
