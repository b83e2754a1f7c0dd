// An object's .eh_frame, reduced to where each instruction's frame is.
//
// libdw answers one address at a time and allocates for each; the hook planner asks about every
// instruction. A test holds this reader to libdw's answers.
#pragma once

#include <vector>

#include "symbols/elf/elf_file.h"

namespace sonde {

// One row of the unwind table, which holds from `address` to the next row. It says how to compute the
// canonical frame address (CFA), which is the stack pointer from before the call.
struct FrameRow {
  static constexpr uint32_t kExpression = ~uint32_t{0};

  uint64_t address;
  int64_t cfa_offset;
  uint32_t cfa_register;  // DWARF's number, or kExpression.
  bool outermost;         // There is no return address.
  Bytes cfa_expression;
  // Where the port's frame pointer and base register were saved, relative to the CFA. Zero if they were not.
  int64_t frame_pointer_offset = 0;
  int64_t base_offset = 0;
  // Set if the return address is in a register, and not on the stack.
  std::optional<uint32_t> return_register;
};

// A frame description entry (FDE): a range of code, and the call frame instructions that build its rows.
struct FrameEntry {
  uint64_t start;
  uint64_t end;
  bool signal_frame;
  uint32_t cie;  // An index into the EhFrame's CIEs.
  Bytes program;
};

class EhFrame {
 public:
  // If the table is damaged, the entries before the damage are kept.
  explicit EhFrame(const ElfFile& elf);

  // The entries are in order of address.
  const std::vector<FrameEntry>& entries() const { return entries_; }
  const FrameEntry* entry_for(uint64_t address) const;

  // Returns the entry's rows in order of address, or none if its program cannot be read.
  std::vector<FrameRow> rows(const FrameEntry& entry) const;

 private:
  // A common information entry: what a group of FDEs share.
  struct Cie {
    uint64_t code_alignment = 1;
    int64_t data_alignment = 1;
    uint64_t return_register = 0;
    uint8_t address_encoding = 0;
    bool has_augmentation = false;
    bool signal_frame = false;
    Bytes program;
  };

  static Cie read_cie(Cursor& in);
  void read_fde(Cursor& in, uint32_t cie_index);

  std::vector<Cie> cies_;
  std::vector<FrameEntry> entries_;
};

}  // namespace sonde
