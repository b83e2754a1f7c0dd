#include "symbols/unwind/go_table.h"

#include <algorithm>

#include "symbols/elf/runtimes.h"

namespace sonde {
namespace {

// The table's first word tells its layout, which Go's runtime/symtab.go describes.
constexpr uint32_t kLayoutOfGo116 = 0xfffffffa;
constexpr uint32_t kLayoutOfGo118 = 0xfffffff0;
constexpr uint32_t kLayoutOfGo120 = 0xfffffff1;

constexpr size_t kPointerSize = 8;

struct Table {
  uint64_t address;
  Bytes bytes;
};

// The layout word is followed by two zeros, the unit of code addresses and the size of a pointer.
bool begins_table(Bytes bytes) {
  Cursor in{bytes, "Go's table of functions"};
  const auto layout = in.read<uint32_t>();
  return (layout == kLayoutOfGo116 || layout == kLayoutOfGo118 || layout == kLayoutOfGo120) &&
         in.read<uint16_t>() == 0 && in.read<uint8_t>() == 1 && in.read<uint8_t>() == kPointerSize;
}

std::optional<Table> find_table(const ElfFile& elf) {
  for (const Section& section : elf.sections()) {
    if (section.name.ends_with(".gopclntab") && begins_table(section.bytes))
      return Table{section.address, section.bytes};
  }
  // An external linker merges a position-independent program's table into this section.
  const Section* merged = elf.section(".data.rel.ro");
  for (size_t at = 0; merged != nullptr && at < merged->bytes.size(); at += kPointerSize) {
    if (begins_table(merged->bytes.subspan(at)))
      return Table{merged->address + at, merged->bytes.subspan(at)};
  }
  return std::nullopt;
}

// Functions' addresses are relative to the start of Go's own code, which is not that of .text if C is linked
// in. The runtime's `moduledata` holds that start, and is recognised by its first word, which points to the
// table.
std::optional<uint64_t> start_of_text(const ElfFile& elf, const Table& table) {
  constexpr size_t kTextInModule = 22 * kPointerSize;
  const std::vector<Pointer> relocated = elf.relocated_pointers();
  const auto text_of_module = [&](uint64_t module) {
    const uint64_t field = module + kTextInModule;
    const auto found = std::ranges::lower_bound(relocated, field, {}, &Pointer::address);
    if (found != relocated.end() && found->address == field) return found->value;
    return Cursor{elf.bytes_at(field), "Go's module"}.read<uint64_t>();
  };
  std::vector<uint64_t> candidates;
  for (const Pointer& pointer : relocated) {
    if (pointer.value == table.address) candidates.push_back(pointer.address);
  }
  for (const Section& section : elf.sections()) {
    if (section.name != ".noptrdata" && section.name != ".go.module") continue;
    for (Cursor in{section.bytes, "Go's data", section.address}; !in.at_end();) {
      const uint64_t address = in.position();
      if (in.read<uint64_t>() == table.address) candidates.push_back(address);
    }
  }
  for (const uint64_t module : candidates) {
    if (const uint64_t text = text_of_module(module); elf.is_code(text)) return text;
  }
  return std::nullopt;
}

// Each entry holds a change of the frame's size, and then how many bytes of code have the new size.
class FrameSizes {
 public:
  explicit FrameSizes(const GoFunction& function)
      : in_(function.frame_sizes, "a Go function's frame sizes"), end_(function.start) {}

  bool advance() {
    const uint64_t change = in_.uleb();
    if (change == 0) return false;
    size_ += (change & 1) != 0 ? ~(change >> 1) : change >> 1;
    end_ += in_.uleb();
    return in_.ok();
  }

  int32_t size() const { return static_cast<int32_t>(size_); }
  uint64_t end() const { return end_; }

 private:
  Cursor in_;
  uint64_t size_ = UINT64_MAX;  // The first change is from -1.
  uint64_t end_;
};

Bytes from_offset(Bytes bytes, uint64_t offset) { return bytes.subspan(std::min(offset, bytes.size())); }

}  // namespace

std::optional<int32_t> GoFunction::frame_size_at(uint64_t address) const {
  for (FrameSizes sizes{*this}; sizes.advance();) {
    if (address < sizes.end()) return sizes.size();
  }
  return std::nullopt;
}

std::vector<GoFunction> read_go_functions(const ElfFile& elf) {
  constexpr uint8_t kTopFrame = 1;
  constexpr uint8_t kWritesStackPointer = 2;
  constexpr uint8_t kAssembly = 4;
  // These bound the work that a damaged table can cause.
  constexpr size_t kLongestName = 4096;
  constexpr size_t kLongestSizes = 4096;

  const std::optional<Table> table = is_go(elf) ? find_table(elf) : std::nullopt;
  if (!table) return {};
  Cursor header{table->bytes, "Go's table of functions"};
  const auto layout = header.take(8).read<uint32_t>();
  const bool has_offsets = layout != kLayoutOfGo116;
  const auto count = header.read<uint64_t>();
  header.bytes(has_offsets ? 16 : 8);  // The number of files, and a word that Go 1.26 no longer fills.
  const Bytes names = from_offset(table->bytes, header.read<uint64_t>());
  header.bytes(16);  // The tables of source files.
  const Bytes values = from_offset(table->bytes, header.read<uint64_t>());
  const Bytes descriptions = from_offset(table->bytes, header.read<uint64_t>());
  const std::optional<uint64_t> text = has_offsets ? start_of_text(elf, *table) : 0;
  if (!text || !header.ok()) return {};

  const auto read_place = [&](Cursor& in) { return has_offsets ? in.read<uint32_t>() : in.read<uint64_t>(); };
  std::vector<GoFunction> functions;
  Cursor index{descriptions, "Go's index of functions"};
  for (uint64_t i = 0; i < count && !index.at_end(); ++i) {
    const uint64_t start = *text + read_place(index);
    Cursor in{from_offset(descriptions, read_place(index)), "a Go function"};
    read_place(in);
    const std::string_view name = as_text(from_offset(names, in.read<uint32_t>())).substr(0, kLongestName);
    in.bytes(8);  // The size of the arguments, and where deferred calls are run.
    const auto sizes_at = in.read<uint32_t>();
    in.bytes(layout == kLayoutOfGo120 ? 21 : 17);  // The source, and any special role in the runtime.
    const auto flags = in.read<uint8_t>();
    // An entry without frame sizes is a marker or a C function.
    if (!in.ok() || sizes_at == 0 || !elf.is_code(start)) continue;
    if (!functions.empty() && start <= functions.back().start) break;
    const Bytes sizes = from_offset(values, sizes_at);
    GoFunction& function = functions.emplace_back(GoFunction{
        start, start, name.substr(0, name.find('\0')), sizes.first(std::min(sizes.size(), kLongestSizes)),
        (flags & kTopFrame) != 0, (flags & kWritesStackPointer) != 0, (flags & kAssembly) != 0});
    for (FrameSizes extent{function}; extent.advance();) function.end = extent.end();
  }
  return functions;
}

}  // namespace sonde
