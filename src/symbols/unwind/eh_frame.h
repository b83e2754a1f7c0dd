// An object's .eh_frame, reduced to where each instruction's frame is.
//
// libdw answers one address at a time and allocates for each; the hook planner asks about every
// instruction. A test holds this reader to libdw's answers.
#pragma once

#include <vector>

#include "symbols/elf/elf_file.h"

namespace sonde {

// The canonical frame address, which is the stack pointer before the call, from `address` onwards.
struct FrameRow {
  static constexpr uint32_t kExpression = ~uint32_t{0};

  uint64_t address;
  int64_t cfa_offset;
  uint32_t cfa_register;  // DWARF's number, or kExpression.
  bool outermost;         // There is no return address.
  Bytes cfa_expression;
  // Where these two registers were saved, from the frame's address. Zero if they were not.
  int64_t frame_pointer_offset = 0;
  int64_t base_offset = 0;
  std::optional<uint32_t> return_register;  // It holds the return address, which is then not on the stack.
};

struct FrameEntry {
  uint64_t start;
  uint64_t end;
  bool has_handlers;  // It names a table of exception landing pads.
  bool signal_frame;
  uint32_t common;  // Which CIE.
  Bytes program;
};

class EhFrame {
 public:
  // Keeps the entries that come before any damage.
  explicit EhFrame(const ElfFile& elf);

  // By address.
  const std::vector<FrameEntry>& entries() const { return entries_; }
  const FrameEntry* entry_for(uint64_t address) const;

  // By address, from the entry's start. Empty if its program cannot be read.
  std::vector<FrameRow> rows(const FrameEntry& entry) const;

 private:
  struct Common {
    uint64_t code_unit = 1;
    int64_t data_unit = 1;
    uint64_t return_register = 0;
    uint8_t address_encoding = 0;
    uint8_t handlers_encoding = 0xff;
    bool has_augmentation = false;
    bool signal_frame = false;
    Bytes program;
  };

  static Common read_common(Cursor& in);
  void read_entry(Cursor& in, uint32_t common);

  std::vector<Common> commons_;
  std::vector<FrameEntry> entries_;
};

}  // namespace sonde
