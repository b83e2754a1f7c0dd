#include "symbols/unwind/unwind_rules.h"

#include <dwarf.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "port/machine.h"
#include "symbols/code/instruction.h"
#include "symbols/elf/runtimes.h"

namespace sonde {
namespace {

using unwind::Kind;
using unwind::Rule;

// The loader's entry point has no unwind entry, and its code is about this long.
constexpr uint64_t kStartUpCode = 64;

// Recognises the two CFA expressions that compilers and linkers emit: a PLT's, and a realigned frame's.
Rule rule_of_expression(Bytes expression, Rule rule) {
  Cursor in{expression, "a frame's expression"};
  const auto first = in.read<uint8_t>();
  const int64_t offset = in.sleb();
  const auto second = in.read<uint8_t>();
  if (first == DW_OP_breg7 && second == DW_OP_breg16) return {0, 0, 0, Kind::linkage};
  if (first != DW_OP_breg6 || second != DW_OP_deref || !in.at_end() || !std::in_range<int32_t>(offset))
    return {};
  return {static_cast<int32_t>(offset), 0, rule.rbx, Kind::through_frame_pointer};
}

Rule rule_of(const FrameEntry& entry, const FrameRow& row) {
  constexpr uint32_t kDwarfRbx = 3;
  if (entry.signal_frame) return {0, 0, 0, Kind::signal};
  if (row.outermost) return {0, 0, 0, Kind::outermost};
  const int64_t rbp = -(row.frame_pointer_offset / 8);
  const int64_t rbx = -(row.base_offset / 8);
  if (!std::in_range<int32_t>(row.cfa_offset) || !std::in_range<uint16_t>(rbp)) return {};
  Rule rule{static_cast<int32_t>(row.cfa_offset), static_cast<uint16_t>(rbp),
            static_cast<uint8_t>(std::in_range<uint8_t>(rbx) ? rbx : 0)};
  switch (row.cfa_register) {
    case FrameRow::kExpression: return rule_of_expression(row.cfa_expression, rule);
    case port::kStackPointer: rule.kind = Kind::by_stack_pointer; return rule;
    case port::kFramePointer: rule.kind = Kind::by_frame_pointer; return rule;
    case kDwarfRbx: rule.kind = Kind::by_base; return rule;
    default: return {};
  }
}

Rule rule_of_go(const GoFunction& function, uint64_t address) {
  // These two call the scheduler, which may have handed the goroutine that they came from to another thread.
  if (function.name == "runtime.mcall" || function.name == "runtime.morestack")
    return {0, 0, 0, Kind::outermost};
  if (function.is_outermost || function.name.starts_with("_rt0_")) return {0, 0, 0, Kind::outermost};
  if (function.name.starts_with("runtime.sigreturn")) return {0, 0, 0, Kind::signal};
  const std::optional<int32_t> size = function.frame_size_at(address);
  if (!size || *size < 0 || *size > INT32_MAX - 8) return {.kind = Kind::frame_pointer};
  if (function.switches_stacks)
    return {.kind = *size == 0 ? Kind::callers_frame_pointer : Kind::frame_pointer};
  // Every frame has the caller's frame pointer just beneath the return address.
  return {*size + 8, static_cast<uint16_t>(*size == 0 ? 0 : 2), 0, Kind::by_stack_pointer};
}

// Evaluates a CFA expression. It knows only the few operations that hand-written assembly uses.
std::optional<uint64_t> evaluate_frame(Bytes expression, const unwind::Registers& registers,
                                       const UnwindRules::Reader& read) {
  std::vector<uint64_t> values;
  for (Cursor in{expression, "a frame's expression"}; !in.at_end();) {
    const auto code = in.read<uint8_t>();
    if (code >= DW_OP_breg0 && code <= DW_OP_breg15) {
      values.push_back(registers.words[code - DW_OP_breg0] + static_cast<uint64_t>(in.sleb()));
    } else if (code >= DW_OP_lit0 && code <= DW_OP_lit31) {
      values.push_back(code - DW_OP_lit0);
    } else if (code == DW_OP_plus_uconst && !values.empty()) {
      values.back() += in.uleb();
    } else if (code == DW_OP_deref && !values.empty()) {
      if (!read(values.back(), values.back())) return std::nullopt;
    } else if ((code == DW_OP_plus || code == DW_OP_mul) && values.size() >= 2) {
      const uint64_t right = values.back();
      values.pop_back();
      values.back() = code == DW_OP_plus ? values.back() + right : values.back() * right;
    } else {
      return std::nullopt;
    }
  }
  return values.empty() ? std::nullopt : std::optional{values.back()};
}

}  // namespace

UnwindRules::UnwindRules(const ElfFile& elf)
    : frames_(elf),
      go_functions_(read_go_functions(elf)),
      entry_point_(elf.entry_point()),
      keeps_frame_pointers_(is_go(elf)) {}

Rule UnwindRules::without_entry(uint64_t address) const {
  if (keeps_frame_pointers_) return {.kind = Kind::frame_pointer};
  return entry_point_ != 0 && address - entry_point_ < kStartUpCode ? Rule{0, 0, 0, Kind::outermost} : Rule{};
}

const GoFunction* UnwindRules::go_function_at(uint64_t address) const {
  const auto after = std::ranges::upper_bound(go_functions_, address, {}, &GoFunction::start);
  return after != go_functions_.begin() && address < std::prev(after)->end ? &*std::prev(after) : nullptr;
}

std::optional<FrameRow> UnwindRules::row_at(const FrameEntry& entry, uint64_t address) const {
  const std::vector<FrameRow> rows = frames_.rows(entry);
  const auto after = std::ranges::upper_bound(rows, address, {}, &FrameRow::address);
  return after != rows.begin() ? std::optional{*std::prev(after)} : std::nullopt;
}

Rule UnwindRules::at(uint64_t address) const {
  if (const FrameEntry* entry = frames_.entry_for(address)) {
    const std::optional<FrameRow> row = row_at(*entry, address);
    return row ? rule_of(*entry, *row) : Rule{};
  }
  const GoFunction* function = go_function_at(address);
  return function != nullptr ? rule_of_go(*function, address) : without_entry(address);
}

bool UnwindRules::step_by_registers(uint64_t address, const unwind::Registers& registers,
                                    unwind::State& state, const Reader& read) const {
  const FrameEntry* entry = frames_.entry_for(address);
  const std::optional<FrameRow> row = entry != nullptr ? row_at(*entry, address) : std::nullopt;
  const auto value_of = [&](uint32_t number) {
    return number < std::size(registers.words) ? std::optional{registers.words[number]} : std::nullopt;
  };
  if (!row) return false;
  const bool is_computed = row->cfa_register == FrameRow::kExpression;
  const std::optional<uint64_t> base =
      is_computed ? evaluate_frame(row->cfa_expression, registers, read) : value_of(row->cfa_register);
  if (!base) return false;

  unwind::State next = state;
  next.sp = *base + (is_computed ? 0 : static_cast<uint64_t>(row->cfa_offset));
  uint64_t back = row->return_register ? value_of(*row->return_register).value_or(0) : 0;
  if (!row->return_register && !read(next.sp - sizeof back, back)) return false;
  const auto restore = [&](int64_t offset, uint64_t& value) {
    const uint64_t slot = next.sp + static_cast<uint64_t>(offset);
    return offset == 0 || slot < state.sp || read(slot, value);
  };
  if (back == 0 || !restore(row->frame_pointer_offset, next.fp) || !restore(row->base_offset, next.base))
    return false;
  next.pc = back - 1;
  state = next;
  return true;
}

std::vector<unwind::Row> UnwindRules::table() const {
  std::vector<unwind::Row> table;
  const auto add = [&](uint64_t address, Rule rule) {
    if (address > UINT32_MAX) return;
    while (!table.empty() && table.back().address >= address) table.pop_back();
    if (table.empty() || std::bit_cast<uint64_t>(table.back().rule) != std::bit_cast<uint64_t>(rule))
      table.push_back({static_cast<uint32_t>(address), rule});
  };
  const auto add_gap = [&](uint64_t start, uint64_t end) {
    for (const uint64_t edge : {start, entry_point_, entry_point_ + kStartUpCode}) {
      if (edge >= start && edge < end) add(edge, without_entry(edge));
    }
  };
  uint64_t covered = 0;
  for (const FrameEntry& entry : frames_.entries()) {
    add_gap(covered, entry.start);
    add(entry.start, {});
    for (const FrameRow& row : frames_.rows(entry)) {
      if (row.address < entry.end) add(row.address, rule_of(entry, row));
    }
    covered = entry.end;
  }
  add_gap(covered, UINT32_MAX);
  return table;
}

}  // namespace sonde
