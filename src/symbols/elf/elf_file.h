// One ELF file, mapped. Names and bytes that it hands out live as long as it does.
#pragma once

#include <elf.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/cursor.h"
#include "base/mapping.h"
#include "port/machine.h"

struct Elf;
struct Elf_Scn;

namespace sonde {

// Tells one file from another, whatever its path.
struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;
  bool operator==(const FileId&) const = default;
};

struct Segment {
  uint64_t address;
  uint64_t size;
  uint64_t file_offset;
  Bytes bytes;  // The part of the segment that is in the file.
  uint32_t flags;

  bool executable() const { return (flags & PF_X) != 0; }
};

struct Section {
  std::string_view name;
  uint32_t type;
  uint64_t flags;
  uint64_t address;
  Bytes bytes;
};

struct Symbol {
  std::string_view name;  // Without a version.
  uint64_t address;
  uint64_t size;
  uint8_t type;     // STT_*
  uint8_t binding;  // STB_*
  uint32_t file;    // For a local symbol, the index of its source file's STT_FILE symbol. Otherwise zero.
};

// A slot that the loader fills with the address of another object's function.
struct Import {
  uint64_t slot;
  std::string_view name;
  std::string_view library;  // Known only for versioned symbols.
};

// A slot of the GOT that the loader fills with a symbol's address, whichever object defines it.
struct SymbolSlot {
  uint64_t slot;
  std::string_view name;
  uint64_t own_address;  // Where this object defines the symbol, or zero.
};

// A word that the loader sets to an address within this object.
struct Pointer {
  uint64_t address;
  uint64_t value;
};

struct Note {
  std::string_view owner;
  uint32_t type;
  Bytes contents;
};

std::vector<Note> parse_notes(Bytes notes);

class ElfFile {
 public:
  // `path` is for messages, and for finding the separate debug file.
  static Result<ElfFile> open(Fd file, std::string path);
  static Result<ElfFile> open(const std::string& path);

  const std::string& path() const { return path_; }
  const Fd& descriptor() const { return file_; }
  Elf* handle() const { return elf_.get(); }
  FileId id() const { return id_; }
  Bytes contents() const { return contents_; }

  uint16_t machine() const { return header_.e_machine; }
  // Whether the file is 64-bit code for the machine that sonde runs on.
  bool is_native() const { return machine() == port::kElfMachine && header_.e_ident[EI_CLASS] == ELFCLASS64; }
  bool position_independent() const { return header_.e_type == ET_DYN; }
  uint64_t entry_point() const { return header_.e_entry; }

  // PT_LOAD segments.
  const std::vector<Segment>& segments() const { return segments_; }
  // The first program header of a type, such as PT_DYNAMIC.
  std::optional<Segment> program_header(uint32_t type) const;
  // Returns the bytes from `address` to the end of its segment, or none if the file holds none there.
  Bytes bytes_at(uint64_t address) const;
  bool is_code(uint64_t address) const;
  // These convert between addresses and file offsets, for the bytes that the file holds.
  std::optional<uint64_t> file_offset_of(uint64_t address) const;
  std::optional<uint64_t> address_of(uint64_t file_offset) const;

  const std::vector<Section>& sections() const { return sections_; }
  const Section* section(std::string_view name) const;

  // Returns the build ID in hex, or nothing if there is none.
  std::string build_id() const;
  std::string_view interpreter() const;
  std::optional<uint64_t> dynamic_value(int64_t tag) const;
  // The strings of a tag such as DT_NEEDED.
  std::vector<std::string_view> dynamic_strings(int64_t tag) const;

  bool has_symbol_table() const;
  // The defined symbols of SHT_SYMTAB or SHT_DYNSYM.
  std::vector<Symbol> symbols(uint32_t table) const;
  std::vector<Import> imports() const;
  std::vector<SymbolSlot> symbol_slots() const;
  // Whether the address is in the global offset table (GOT).
  bool is_in_got(uint64_t address) const;
  // Returns the pointers that RELA relocations set, by address. Packed (RELR) relocations are left out, since
  // they keep their value in the word itself.
  std::vector<Pointer> relocated_pointers() const;

 private:
  struct Close {
    void operator()(Elf* elf) const;
  };

  ElfFile() = default;
  void read_headers();
  Bytes file_range(uint64_t offset, uint64_t size) const;
  Elf_Scn* section_of_type(uint32_t type) const;
  std::vector<std::string_view> version_libraries() const;

  Fd file_;
  std::string path_;
  FileId id_;
  std::unique_ptr<Elf, Close> elf_;
  // Unlike libelf's private mapping, this one never shows the breakpoints of uprobes.
  std::optional<Mapping> shared_mapping_;
  Bytes contents_;
  Elf64_Ehdr header_{};
  std::vector<Segment> segments_;
  std::vector<Section> sections_;
  std::vector<Elf64_Dyn> dynamic_;
};

}  // namespace sonde
