#include "symbols/elf/markers.h"

namespace sonde {

std::vector<Marker> markers_of(const ElfFile& elf) {
  constexpr uint32_t kMarkerNote = 3;
  const Section* notes = elf.section(".note.stapsdt");
  const Section* base = elf.section(".stapsdt.base");
  if (notes == nullptr) return {};
  std::vector<Marker> markers;
  for (const Note& note : parse_notes(notes->bytes)) {
    if (note.type != kMarkerNote || note.owner != "stapsdt") continue;
    Cursor in{note.contents, "a marker"};
    Marker marker{};
    marker.address = in.read<uint64_t>();
    // Prelinking moves the object and leaves its notes as they were.
    const auto linked_base = in.read<uint64_t>();
    const uint64_t shift = base != nullptr && linked_base != 0 ? base->address - linked_base : 0;
    marker.semaphore = in.read<uint64_t>();
    marker.provider = in.c_string();
    marker.name = in.c_string();
    marker.arguments = in.c_string();
    marker.address += shift;
    if (marker.semaphore != 0) marker.semaphore += shift;
    if (in.ok() && elf.is_code(marker.address)) markers.push_back(marker);
  }
  return markers;
}

}  // namespace sonde
