#include "symbols/elf/elf_file.h"

#include <absl/strings/escaping.h>
#include <elfutils/libdwelf.h>
#include <gelf.h>
#include <sys/stat.h>

#include <algorithm>

namespace sonde {
namespace {

std::string_view string_at(Elf* elf, size_t table, size_t offset) {
  const char* text = elf_strptr(elf, table, offset);
  return text != nullptr ? text : "";
}

// The section that `section` refers to, such as a symbol table's strings.
size_t linked_section(Elf_Scn* section) {
  GElf_Shdr header;
  return gelf_getshdr(section, &header) != nullptr ? header.sh_link : 0;
}

template <typename Visit>
void for_each_relocation(Elf* elf, Visit visit) {
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_RELA ||
        !(header.sh_flags & SHF_ALLOC))
      continue;
    Elf_Data* data = elf_getdata(section, nullptr);
    GElf_Rela relocation;
    for (int i = 0; gelf_getrela(data, i, &relocation) != nullptr; ++i) visit(relocation);
  }
}

}  // namespace

void ElfFile::Close::operator()(Elf* elf) const { elf_end(elf); }

Result<ElfFile> ElfFile::open(const std::string& path) { return open(TRY(open_regular_file(path)), path); }

Result<ElfFile> ElfFile::open(Fd file, std::string path) {
  if (!file) return os_error(errno, "cannot open {}", path);
  [[maybe_unused]] static const unsigned initialised = elf_version(EV_CURRENT);
  struct stat status {};
  if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode))
    return error("{} is not a regular file", path);
  ElfFile elf;
  elf.elf_.reset(elf_begin(file.get(), ELF_C_READ_MMAP, nullptr));
  if (elf_kind(elf.handle()) != ELF_K_ELF || gelf_getehdr(elf.handle(), &elf.header_) == nullptr) {
    return error("{} is not an ELF file", path);
  }
  elf.file_ = std::move(file);
  elf.path_ = std::move(path);
  elf.id_ = {status.st_dev, status.st_ino};
  elf.read_headers();
  return elf;
}

void ElfFile::read_headers() {
  size_t size = 0;
  const char* start = elf_rawfile(handle(), &size);
  if (Result<Mapping> shared = Mapping::create(file_, size, path_, Mapping::Sharing::shared))
    shared_mapping_ = shared.take();
  contents_ = shared_mapping_ ? shared_mapping_->bytes() : as_bytes({start, start != nullptr ? size : 0});

  GElf_Phdr program;
  for (int i = 0; gelf_getphdr(handle(), i, &program) != nullptr; ++i) {
    if (program.p_type != PT_LOAD) continue;
    segments_.push_back({program.p_vaddr, program.p_memsz, program.p_offset,
                         file_range(program.p_offset, program.p_filesz), program.p_flags});
  }
  size_t names = 0;
  elf_getshdrstrndx(handle(), &names);
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(handle(), section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) continue;
    sections_.push_back(
        {string_at(handle(), names, header.sh_name), header.sh_type, header.sh_flags, header.sh_addr,
         header.sh_type == SHT_NOBITS ? Bytes{} : file_range(header.sh_offset, header.sh_size)});
  }
  if (const std::optional<Segment> dynamic = program_header(PT_DYNAMIC)) {
    Elf_Data* data = elf_getdata_rawchunk(handle(), static_cast<int64_t>(dynamic->file_offset),
                                          dynamic->bytes.size(), ELF_T_DYN);
    GElf_Dyn entry;
    for (int i = 0; gelf_getdyn(data, i, &entry) != nullptr && entry.d_tag != DT_NULL; ++i)
      dynamic_.push_back(entry);
  }
}

Bytes ElfFile::file_range(uint64_t offset, uint64_t size) const {
  if (offset > contents_.size()) return {};
  return contents_.subspan(offset, std::min<uint64_t>(size, contents_.size() - offset));
}

std::optional<Segment> ElfFile::program_header(uint32_t type) const {
  GElf_Phdr program;
  for (int i = 0; gelf_getphdr(handle(), i, &program) != nullptr; ++i) {
    if (program.p_type != type) continue;
    return Segment{program.p_vaddr, program.p_memsz, program.p_offset,
                   file_range(program.p_offset, program.p_filesz), program.p_flags};
  }
  return std::nullopt;
}

Bytes ElfFile::bytes_at(uint64_t address) const {
  for (const Segment& segment : segments_) {
    if (address - segment.address < segment.bytes.size())
      return segment.bytes.subspan(address - segment.address);
  }
  return {};
}

bool ElfFile::is_code(uint64_t address) const {
  return std::ranges::any_of(segments_, [&](const Segment& segment) {
    return segment.executable() && address - segment.address < segment.bytes.size();
  });
}

const Section* ElfFile::section(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &Section::name);
  return found != sections_.end() ? &*found : nullptr;
}

Elf_Scn* ElfFile::section_of_type(uint32_t type) const {
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(handle(), section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) != nullptr && header.sh_type == type) return section;
  }
  return nullptr;
}

std::string ElfFile::build_id() const {
  const void* id = nullptr;
  const ssize_t size = dwelf_elf_gnu_build_id(handle(), &id);
  return size > 0 ? absl::BytesToHexString({static_cast<const char*>(id), static_cast<size_t>(size)}) : "";
}

std::string_view ElfFile::interpreter() const {
  const std::optional<Segment> segment = program_header(PT_INTERP);
  return segment ? Cursor{segment->bytes, "the interpreter's path"}.c_string() : "";
}

std::optional<uint64_t> ElfFile::dynamic_value(int64_t tag) const {
  const auto found = std::ranges::find(dynamic_, tag, &Elf64_Dyn::d_tag);
  return found != dynamic_.end() ? std::optional{found->d_un.d_val} : std::nullopt;
}

std::vector<std::string_view> ElfFile::dynamic_strings(int64_t tag) const {
  const uint64_t table = dynamic_value(DT_STRTAB).value_or(0);
  std::vector<std::string_view> strings;
  for (const Elf64_Dyn& entry : dynamic_) {
    if (entry.d_tag == tag)
      strings.push_back(Cursor{bytes_at(table + entry.d_un.d_val), "a dynamic string"}.c_string());
  }
  return strings;
}

bool ElfFile::has_symbol_table() const { return section_of_type(SHT_SYMTAB) != nullptr; }

std::vector<Symbol> ElfFile::symbols(uint32_t table) const {
  std::vector<Symbol> symbols;
  Elf_Scn* section = section_of_type(table);
  if (section == nullptr) return symbols;
  Elf_Data* data = elf_getdata(section, nullptr);
  const size_t strings = linked_section(section);
  uint32_t file = 0;
  GElf_Sym entry;
  for (int i = 1; gelf_getsym(data, i, &entry) != nullptr; ++i) {
    const auto type = static_cast<uint8_t>(GELF_ST_TYPE(entry.st_info));
    const auto binding = static_cast<uint8_t>(GELF_ST_BIND(entry.st_info));
    const std::string_view name = string_at(handle(), strings, entry.st_name);
    // The linker puts the hidden symbols that it made local after a file without a name.
    if (type == STT_FILE) file = name.empty() ? 0 : i;
    if (name.empty() || entry.st_shndx == SHN_UNDEF || entry.st_shndx == SHN_ABS) continue;
    symbols.push_back({name.substr(0, name.find('@', 1)), entry.st_value, entry.st_size, type, binding,
                       binding == STB_LOCAL ? file : 0});
  }
  return symbols;
}

// Returns, for each version index, the library that the version is needed from.
std::vector<std::string_view> ElfFile::version_libraries() const {
  std::vector<std::string_view> libraries;
  Elf_Scn* section = section_of_type(SHT_GNU_verneed);
  if (section == nullptr) return libraries;
  Elf_Data* data = elf_getdata(section, nullptr);
  GElf_Verneed need;
  for (int at = 0; gelf_getverneed(data, at, &need) != nullptr; at += static_cast<int>(need.vn_next)) {
    GElf_Vernaux version;
    for (auto inner = static_cast<int>(at + need.vn_aux);
         gelf_getvernaux(data, inner, &version) != nullptr;) {
      libraries.resize(std::max<size_t>(libraries.size(), version.vna_other + 1));
      libraries[version.vna_other] = string_at(handle(), linked_section(section), need.vn_file);
      if (version.vna_next == 0 || version.vna_next > data->d_size) break;
      inner += static_cast<int>(version.vna_next);
    }
    if (need.vn_next == 0 || need.vn_next > data->d_size) break;
  }
  return libraries;
}

std::vector<Import> ElfFile::imports() const {
  std::vector<Import> imports;
  Elf_Scn* table = section_of_type(SHT_DYNSYM);
  if (table == nullptr) return imports;
  Elf_Data* symbols = elf_getdata(table, nullptr);
  Elf_Data* versions = elf_getdata(section_of_type(SHT_GNU_versym), nullptr);
  const std::vector<std::string_view> libraries = version_libraries();
  for_each_relocation(handle(), [&](const GElf_Rela& relocation) {
    const auto index = static_cast<int>(GELF_R_SYM(relocation.r_info));
    GElf_Sym symbol;
    if (index == 0 || gelf_getsym(symbols, index, &symbol) == nullptr) return;
    if (symbol.st_shndx != SHN_UNDEF || GELF_ST_TYPE(symbol.st_info) != STT_FUNC) return;
    // A word outside the GOT is a variable that merely starts out pointing at the function.
    if (!is_in_got(relocation.r_offset)) return;
    GElf_Versym version = 0;
    gelf_getversym(versions, index, &version);
    imports.push_back({relocation.r_offset, string_at(handle(), linked_section(table), symbol.st_name),
                       version < libraries.size() ? libraries[version] : ""});
  });
  return imports;
}

std::vector<SymbolSlot> ElfFile::symbol_slots() const {
  std::vector<SymbolSlot> slots;
  Elf_Scn* table = section_of_type(SHT_DYNSYM);
  if (table == nullptr) return slots;
  Elf_Data* symbols = elf_getdata(table, nullptr);
  for_each_relocation(handle(), [&](const GElf_Rela& relocation) {
    const auto index = static_cast<int>(GELF_R_SYM(relocation.r_info));
    GElf_Sym symbol;
    if (index == 0 || gelf_getsym(symbols, index, &symbol) == nullptr || !is_in_got(relocation.r_offset))
      return;
    slots.push_back({relocation.r_offset, string_at(handle(), linked_section(table), symbol.st_name),
                     symbol.st_shndx != SHN_UNDEF ? symbol.st_value : 0});
  });
  return slots;
}

bool ElfFile::is_in_got(uint64_t address) const {
  return std::ranges::any_of(sections_, [&](const Section& part) {
    return part.name.starts_with(".got") && address - part.address < part.bytes.size();
  });
}

std::vector<Pointer> ElfFile::relocated_pointers() const {
  std::vector<Pointer> pointers;
  for_each_relocation(handle(), [&](const GElf_Rela& relocation) {
    if (GELF_R_SYM(relocation.r_info) == 0)
      pointers.push_back({relocation.r_offset, static_cast<uint64_t>(relocation.r_addend)});
  });
  std::ranges::sort(pointers, {}, &Pointer::address);
  return pointers;
}

std::optional<uint64_t> ElfFile::file_offset_of(uint64_t address) const {
  for (const Segment& segment : segments_) {
    if (address - segment.address < segment.bytes.size())
      return address - segment.address + segment.file_offset;
  }
  return std::nullopt;
}

std::optional<uint64_t> ElfFile::address_of(uint64_t file_offset) const {
  for (const Segment& segment : segments_) {
    if (file_offset - segment.file_offset < segment.bytes.size())
      return file_offset - segment.file_offset + segment.address;
  }
  return std::nullopt;
}

std::vector<Note> parse_notes(Bytes notes) {
  std::vector<Note> parsed;
  for (Cursor in{notes, "notes"}; !in.at_end();) {
    const auto header = in.read<Elf64_Nhdr>();
    const auto padded = [&](uint32_t size) {
      const Bytes bytes = in.bytes(size);
      in.bytes(std::min<size_t>(-size % 4, in.remaining()));
      return bytes;
    };
    const std::string_view owner = as_text(padded(header.n_namesz));
    const Bytes contents = padded(header.n_descsz);
    if (in.ok()) parsed.push_back({owner.substr(0, owner.find('\0')), header.n_type, contents});
  }
  return parsed;
}

}  // namespace sonde
