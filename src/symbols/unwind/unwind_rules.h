// An object's .eh_frame, and Go's table of functions, as the rules that the unwinders follow.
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
  // For all of the object's first 4 GiB, by address. It is for hooks, which meet Go's code only as the caller
  // of C, and follow its frame pointers from there.
  std::vector<unwind::Row> table() const;

  // Takes a step that no rule can express, because the table names a register that rules do not keep track
  // of. vfork(), stack probes and OpenSSL's assembly have such frames. False if it cannot.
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
