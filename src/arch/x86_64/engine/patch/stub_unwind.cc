#include "arch/x86_64/engine/patch/stub_unwind.h"

#include <dwarf.h>

#include "port/machine.h"
#include "symbols/code/instruction.h"

namespace sonde::patch {
namespace {

constexpr size_t kPositionsPerEntry = 32;
constexpr uint8_t kRelative32 = DW_EH_PE_pcrel | DW_EH_PE_sdata4;

template <typename Body>
void put_record(PlanImage& image, Body body) {
  const uint32_t start = image.size();
  image.put(uint32_t{0});
  body();
  image.align(sizeof(uint32_t), DW_CFA_nop);
  image.overwrite(start, image.size() - start - uint32_t{sizeof start});
}

void put_common_entry(PlanImage& image) {
  put_record(image, [&] {
    image.put(uint32_t{0});
    // 'S' makes unwinders take the return address as the interrupted instruction, not the one after it.
    image.put_bytes({1, 'z', 'R', 'S', 0, 1, 0x78, port::kProgramCounter, 1, kRelative32});
    // libgcc tells frames apart by their CFA. No real frame has this one.
    image.put_bytes({DW_CFA_def_cfa, port::kStackPointer, 4});
  });
}

// Takes three bytes, since the offset is a signed LEB128 of two.
void put_stack_address(PlanImage& image, int offset) {
  image.put_bytes({DW_OP_breg7, static_cast<uint8_t>(offset | 0x80), static_cast<uint8_t>(offset >> 7)});
}

void put_advance(PlanImage& image, uint32_t distance) {
  if (distance <= UINT16_MAX) {
    image.put(uint8_t{DW_CFA_advance_loc2});
    image.put(static_cast<uint16_t>(distance));
  } else {
    image.put(uint8_t{DW_CFA_advance_loc4});
    image.put(distance);
  }
}

void put_rules(PlanImage& image, const StubPosition& position, const StubPosition* previous) {
  const auto stack = [](const StubPosition& at) { return at.pushed + (at.original == 0 ? 8 : 0); };
  if (previous == nullptr || stack(*previous) != stack(position)) {
    image.put_bytes({DW_CFA_val_expression, port::kStackPointer, 3});
    put_stack_address(image, stack(position));
  }
  if (position.has_saved_base) {
    image.put_bytes({DW_CFA_expression, port::kBaseRegister, 3});
    put_stack_address(image, 0);
  } else if (previous != nullptr && previous->has_saved_base) {
    image.put_bytes({DW_CFA_restore | port::kBaseRegister});
  }
  if (position.original == 0) {
    image.put_bytes({DW_CFA_val_expression, port::kProgramCounter, 6});
    put_stack_address(image, position.pushed);
    image.put_bytes({DW_OP_deref, DW_OP_lit1, DW_OP_minus});
  } else if (previous == nullptr || previous->original != position.original) {
    image.put_bytes({DW_CFA_val_expression, port::kProgramCounter, 9, DW_OP_const8u});
    image.put_fixed_up(position.original, agent::FixupKind::object_address);
  }
}

}  // namespace

uint32_t put_stub_unwind_table(PlanImage& image, const std::vector<StubPosition>& positions, uint32_t end) {
  image.align(sizeof(uint64_t));
  const uint32_t common = image.size();
  put_common_entry(image);
  std::vector<std::pair<uint32_t, uint32_t>> index;
  for (size_t first = 0; first < positions.size(); first += kPositionsPerEntry) {
    const size_t last = std::min(first + kPositionsPerEntry, positions.size());
    const uint32_t start = positions[first].offset;
    index.emplace_back(start, image.size());
    put_record(image, [&] {
      image.put(image.size() - common);
      image.put(start - image.size());
      image.put((last < positions.size() ? positions[last].offset : end) - start);
      image.put(uint8_t{0});
      put_rules(image, positions[first], nullptr);
      for (size_t i = first + 1, described = first; i < last; ++i) {
        const StubPosition& previous = positions[described];
        if (positions[i].original == previous.original && positions[i].pushed == previous.pushed &&
            positions[i].has_saved_base == previous.has_saved_base)
          continue;
        put_advance(image, positions[i].offset - previous.offset);
        put_rules(image, positions[i], &previous);
        described = i;
      }
    });
  }
  image.put(uint32_t{0});

  const uint32_t header = image.size();
  image.put_bytes({1, kRelative32, DW_EH_PE_udata4, DW_EH_PE_datarel | DW_EH_PE_sdata4});
  image.put(common - image.size());
  image.put(static_cast<uint32_t>(index.size()));
  for (const auto& [start, entry] : index) {
    image.put(start - header);
    image.put(entry - header);
  }
  return header;
}

}  // namespace sonde::patch
