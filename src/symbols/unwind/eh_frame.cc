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

// A file without section headers still has the program header that leads there.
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
  RowBuilder(uint64_t start, uint64_t code_unit, int64_t data_unit, uint64_t return_register)
      : row_{start, 0, FrameRow::kExpression, false},
        code_unit_(code_unit),
        data_unit_(data_unit),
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
    row_.address += units * code_unit_;
  }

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
    save(number, is_signed ? factored(in) : static_cast<int64_t>(in.uleb() * data_unit_));
  }

  int64_t factored(Cursor& in) const {
    return static_cast<int64_t>(static_cast<uint64_t>(in.sleb()) * data_unit_);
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
  uint64_t code_unit_;
  int64_t data_unit_;
  uint64_t return_register_;
  std::vector<FrameRow> rows_;
  std::vector<FrameRow> saved_;
};

}  // namespace

EhFrame::EhFrame(const ElfFile& elf) {
  absl::flat_hash_map<uint64_t, uint32_t> common_at;
  for (Cursor in = locate(elf); !in.at_end();) {
    const uint64_t start = in.position();
    const auto length = in.read<uint32_t>();
    if (length == 0) break;
    Cursor record = in.take(length == ~uint32_t{0} ? in.read<uint64_t>() : length);
    const uint64_t id_position = record.position();
    const auto distance = record.read<uint32_t>();
    if (distance == 0) {
      const Common common = read_common(record);
      if (!record.ok()) continue;
      common_at[start] = static_cast<uint32_t>(commons_.size());
      commons_.push_back(common);
    } else if (const auto found = common_at.find(id_position - distance); found != common_at.end()) {
      read_entry(record, found->second);
    }
  }
  // A linker leaves a few long sorted runs, on which a merge sort is several times quicker than a quicksort.
  std::ranges::stable_sort(entries_, {}, &FrameEntry::start);
}

EhFrame::Common EhFrame::read_common(Cursor& in) {
  Common common;
  const auto version = in.read<uint8_t>();
  const std::string_view augmentation = in.c_string();
  common.code_unit = in.uleb();
  common.data_unit = in.sleb();
  common.return_register = version == 1 ? in.read<uint8_t>() : in.uleb();
  common.has_augmentation = augmentation.starts_with('z');
  if (common.has_augmentation) {
    Cursor data = in.take(in.uleb());
    for (const char letter : augmentation) {
      if (letter == 'R') common.address_encoding = data.read<uint8_t>();
      if (letter == 'L') common.handlers_encoding = data.read<uint8_t>();
      if (letter == 'P') read_encoded(data, data.read<uint8_t>());
      if (letter == 'S') common.signal_frame = true;
    }
  } else if (!augmentation.empty()) {
    in.fail();
  }
  common.program = in.bytes(in.remaining());
  return common;
}

void EhFrame::read_entry(Cursor& in, uint32_t common) {
  const Common& shared = commons_[common];
  const uint64_t start = read_encoded(in, shared.address_encoding);
  const uint64_t end = start + read_encoded(in, shared.address_encoding & 0x0f);
  bool has_handlers = false;
  if (shared.has_augmentation) {
    Cursor data = in.take(in.uleb());
    has_handlers =
        shared.handlers_encoding != DW_EH_PE_omit && read_encoded(data, shared.handlers_encoding) != 0;
  }
  if (!in.ok() || start == 0 || end <= start) return;
  entries_.push_back({start, end, has_handlers, shared.signal_frame, common, in.bytes(in.remaining())});
}

const FrameEntry* EhFrame::entry_for(uint64_t address) const {
  const auto after = std::ranges::upper_bound(entries_, address, {}, &FrameEntry::start);
  return after != entries_.begin() && address < std::prev(after)->end ? &*std::prev(after) : nullptr;
}

std::vector<FrameRow> EhFrame::rows(const FrameEntry& entry) const {
  const Common& common = commons_[entry.common];
  RowBuilder builder{entry.start, common.code_unit, common.data_unit, common.return_register};
  return builder.run(common.program) && builder.run(entry.program) ? builder.finish()
                                                                   : std::vector<FrameRow>{};
}

}  // namespace sonde
