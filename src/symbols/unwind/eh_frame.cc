#include "symbols/unwind/eh_frame.h"

#include <absl/container/flat_hash_map.h>
#include <dwarf.h>

#include <algorithm>

#include "port/machine.h"

namespace sonde {
namespace {

uint64_t read_encoded(Cursor& in, uint8_t encoding) {
  const uint64_t base = (encoding & 0x70) == DW_EH_PE_pcrel ? in.position() : 0;
  const auto relative = [&](uint64_t value) { return value == 0 ? 0 : base + value; };
  switch (encoding & 0x0f) {
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8: return relative(in.read<uint64_t>());
    case DW_EH_PE_uleb128: return relative(in.uleb());
    case DW_EH_PE_sleb128: return relative(in.sleb());
    case DW_EH_PE_udata2: return relative(in.read<uint16_t>());
    case DW_EH_PE_sdata2: return relative(in.read<int16_t>());
    case DW_EH_PE_udata4: return relative(in.read<uint32_t>());
    case DW_EH_PE_sdata4: return relative(in.read<int32_t>());
    default: in.fail(); return 0;
  }
}

// A file without section headers still has PT_GNU_EH_FRAME, whose index points at .eh_frame.
Cursor locate(const ElfFile& elf) {
  if (const Section* section = elf.section(".eh_frame"))
    return {section->bytes, ".eh_frame", section->address};
  const std::optional<Segment> index = elf.program_header(PT_GNU_EH_FRAME);
  if (!index) return {{}, ".eh_frame"};
  Cursor in{index->bytes, ".eh_frame_hdr", index->address};
  const auto encoding = static_cast<uint8_t>(in.read<uint32_t>() >> 8);
  const uint64_t address = read_encoded(in, encoding);
  return {elf.bytes_at(address), ".eh_frame", address};
}

// Runs call frame instructions, keeping only what FrameRow holds.
class RowBuilder {
 public:
  RowBuilder(uint64_t start, uint64_t code_alignment, int64_t data_alignment, uint64_t return_register)
      : row_{start, 0, FrameRow::kExpression, false},
        code_alignment_(code_alignment),
        data_alignment_(data_alignment),
        return_register_(return_register) {}

  bool run(Bytes program) {
    Cursor in{program, "a call frame program"};
    while (!in.at_end()) step(in);
    return in.ok();
  }

  std::vector<FrameRow> finish() {
    advance(1);
    return std::move(rows_);
  }

 private:
  void advance(uint64_t units) {
    if (units == 0) return;
    const bool same =
        !rows_.empty() && rows_.back().cfa_offset == row_.cfa_offset &&
        rows_.back().cfa_register == row_.cfa_register && rows_.back().outermost == row_.outermost &&
        rows_.back().cfa_expression.data() == row_.cfa_expression.data() &&
        rows_.back().frame_pointer_offset == row_.frame_pointer_offset &&
        rows_.back().base_offset == row_.base_offset && rows_.back().return_register == row_.return_register;
    if (!same) rows_.push_back(row_);
    row_.address += units * code_alignment_;
  }

  // Gives a register a new rule, which replaces what the row said of it.
  void define(uint64_t number, bool defined = true) {
    if (number == return_register_) {
      row_.outermost = !defined;
      row_.return_register.reset();
    }
    save(number, 0);
  }

  void save_in_register(Cursor& in) {
    const uint64_t number = in.uleb();
    const auto holder = static_cast<uint32_t>(in.uleb());
    define(number);
    if (number == return_register_) row_.return_register = holder;
  }

  void save(uint64_t number, int64_t offset) {
    if (number == port::kFramePointer) row_.frame_pointer_offset = offset;
    if (number == port::kBaseRegister) row_.base_offset = offset;
  }

  void save_at_offset(uint64_t number, Cursor& in, bool is_signed) {
    define(number);
    save(number, is_signed ? factored(in) : static_cast<int64_t>(in.uleb() * data_alignment_));
  }

  int64_t factored(Cursor& in) const {
    return static_cast<int64_t>(static_cast<uint64_t>(in.sleb()) * data_alignment_);
  }

  void restore_state(Cursor& in) {
    if (saved_.empty()) return in.fail();
    saved_.back().address = row_.address;
    row_ = saved_.back();
    saved_.pop_back();
  }

  void step(Cursor& in) {
    const auto code = in.read<uint8_t>();
    switch (code & 0xc0 ? code & 0xc0 : code) {
      case DW_CFA_nop: return;
      case DW_CFA_advance_loc: return advance(code & 0x3f);
      case DW_CFA_advance_loc1: return advance(in.read<uint8_t>());
      case DW_CFA_advance_loc2: return advance(in.read<uint16_t>());
      case DW_CFA_advance_loc4: return advance(in.read<uint32_t>());
      case DW_CFA_remember_state: return saved_.push_back(row_);
      case DW_CFA_restore_state: return restore_state(in);
      case DW_CFA_def_cfa: row_.cfa_register = static_cast<uint32_t>(in.uleb()); [[fallthrough]];
      case DW_CFA_def_cfa_offset: row_.cfa_offset = static_cast<int64_t>(in.uleb()); return;
      case DW_CFA_def_cfa_sf: row_.cfa_register = static_cast<uint32_t>(in.uleb()); [[fallthrough]];
      case DW_CFA_def_cfa_offset_sf: row_.cfa_offset = factored(in); return;
      case DW_CFA_def_cfa_register: row_.cfa_register = static_cast<uint32_t>(in.uleb()); return;
      case DW_CFA_def_cfa_expression:
        row_.cfa_register = FrameRow::kExpression;
        row_.cfa_expression = in.bytes(in.uleb());
        return;
      case DW_CFA_undefined: return define(in.uleb(), false);
      case DW_CFA_restore: return define(code & 0x3f);
      case DW_CFA_restore_extended:
      case DW_CFA_same_value: return define(in.uleb());
      case DW_CFA_offset: return save_at_offset(code & 0x3f, in, false);
      case DW_CFA_offset_extended:
      case DW_CFA_offset_extended_sf: return save_at_offset(in.uleb(), in, code == DW_CFA_offset_extended_sf);
      case DW_CFA_GNU_args_size: in.uleb(); return;
      case DW_CFA_register: return save_in_register(in);
      case DW_CFA_GNU_negative_offset_extended:
      case DW_CFA_val_offset:
      case DW_CFA_val_offset_sf:
        define(in.uleb());
        in.uleb();
        return;
      case DW_CFA_expression:
      case DW_CFA_val_expression:
        define(in.uleb());
        in.bytes(in.uleb());
        return;
      default: return in.fail();
    }
  }

  FrameRow row_;
  uint64_t code_alignment_;
  int64_t data_alignment_;
  uint64_t return_register_;
  std::vector<FrameRow> rows_;
  std::vector<FrameRow> saved_;
};

}  // namespace

EhFrame::EhFrame(const ElfFile& elf) {
  absl::flat_hash_map<uint64_t, uint32_t> cie_at;
  for (Cursor in = locate(elf); !in.at_end();) {
    const uint64_t start = in.position();
    const auto length = in.read<uint32_t>();
    if (length == 0) break;
    Cursor record = in.take(length == ~uint32_t{0} ? in.read<uint64_t>() : length);
    const uint64_t id_position = record.position();
    const auto distance = record.read<uint32_t>();
    if (distance == 0) {
      const Cie cie = read_cie(record);
      if (!record.ok()) continue;
      cie_at[start] = static_cast<uint32_t>(cies_.size());
      cies_.push_back(cie);
    } else if (const auto found = cie_at.find(id_position - distance); found != cie_at.end()) {
      read_fde(record, found->second);
    }
  }
  // A linker leaves a few long sorted runs, on which a merge sort is several times quicker than a quicksort.
  std::ranges::stable_sort(entries_, {}, &FrameEntry::start);
}

EhFrame::Cie EhFrame::read_cie(Cursor& in) {
  Cie cie;
  const auto version = in.read<uint8_t>();
  const std::string_view augmentation = in.c_string();
  cie.code_alignment = in.uleb();
  cie.data_alignment = in.sleb();
  cie.return_register = version == 1 ? in.read<uint8_t>() : in.uleb();
  cie.has_augmentation = augmentation.starts_with('z');
  if (cie.has_augmentation) {
    Cursor data = in.take(in.uleb());
    for (const char letter : augmentation) {
      if (letter == 'R') cie.address_encoding = data.read<uint8_t>();
      if (letter == 'L') data.read<uint8_t>();  // The encoding of the LSDA pointer, which is not needed.
      if (letter == 'P') read_encoded(data, data.read<uint8_t>());
      if (letter == 'S') cie.signal_frame = true;
    }
  } else if (!augmentation.empty()) {
    in.fail();
  }
  cie.program = in.bytes(in.remaining());
  return cie;
}

void EhFrame::read_fde(Cursor& in, uint32_t cie_index) {
  const Cie& cie = cies_[cie_index];
  const uint64_t start = read_encoded(in, cie.address_encoding);
  const uint64_t end = start + read_encoded(in, cie.address_encoding & 0x0f);
  if (cie.has_augmentation) in.take(in.uleb());
  if (!in.ok() || start == 0 || end <= start) return;
  entries_.push_back({start, end, cie.signal_frame, cie_index, in.bytes(in.remaining())});
}

const FrameEntry* EhFrame::entry_for(uint64_t address) const {
  const auto after = std::ranges::upper_bound(entries_, address, {}, &FrameEntry::start);
  return after != entries_.begin() && address < std::prev(after)->end ? &*std::prev(after) : nullptr;
}

std::vector<FrameRow> EhFrame::rows(const FrameEntry& entry) const {
  const Cie& cie = cies_[entry.cie];
  RowBuilder builder{entry.start, cie.code_alignment, cie.data_alignment, cie.return_register};
  return builder.run(cie.program) && builder.run(entry.program) ? builder.finish() : std::vector<FrameRow>{};
}

}  // namespace sonde
