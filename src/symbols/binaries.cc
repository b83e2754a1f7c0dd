#include "symbols/binaries.h"

#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "symbols/elf/build_cache.h"
#include "symbols/elf/debug_file.h"

namespace sonde {
namespace {

using Origin = BinaryName::Kind;

// Old recordings pad each build ID with zeros to twenty bytes.
bool is_same_build(std::string_view recorded, std::string_view found) {
  return !found.empty() && recorded.starts_with(found.substr(0, 40)) &&
         recorded.find_first_not_of('0', found.size()) == std::string_view::npos;
}

}  // namespace

// Links are refused, since a link to another user's private file would pass the test of the owner.
std::string read_jit_map(int folder, const std::string& name, std::optional<uid_t> process_owner) {
  constexpr size_t kLargestMap = size_t{1} << 30;
  const Fd place{::openat(folder, name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)};
  struct stat status {};
  if (!place || ::fstat(place.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink > 1)
    return {};
  if (status.st_uid != 0 && status.st_uid != ::geteuid() && status.st_uid != process_owner) return {};
  const Result<Fd> file = open_file(proc_path(place));
  Result<std::string> text = file ? read_all(file->get(), kLargestMap, name) : file.error();
  return text ? text.take() : "";
}

// The vDSO's size is not given, but its section headers come last.
Result<ElfFile> own_vdso() {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(::getauxval(AT_SYSINFO_EHDR));
  if (header == nullptr) return Error{};
  const size_t size = header->e_shoff + size_t{header->e_shnum} * header->e_shentsize;
  return ElfFile::open(TRY(sealed_memory_file("vdso", {reinterpret_cast<const char*>(header), size})),
                       "[vdso]");
}

std::string BinaryName::label() const {
  if (kind == Origin::generated) return fmt::format("[JIT] tid {}", path.substr(10, path.size() - 14));
  std::string name{base_name(path)};
  if (kind != Origin::module || name.starts_with('[')) return name;
  std::ranges::replace(name, '-', '_');
  return fmt::format("[{}]", name.substr(0, name.find(".ko")));
}

uint32_t Binaries::add(const BinaryName& name, std::string process_root) {
  const auto [place, is_new] = numbers_.try_emplace(name, size());
  if (is_new) all_.push_back({name});
  if (!process_root.empty()) all_[place->second].process_root = std::move(process_root);
  return place->second;
}

uint32_t Binaries::add(ElfFile elf) {
  const uint32_t number = add({Origin::file, elf.path(), elf.build_id(), elf.id().inode});
  provide(number, std::move(elf));
  return number;
}

void Binaries::provide(uint32_t number, ElfFile elf) {
  Binary& binary = all_[number];
  if (binary.elf) return;
  binary.elf = std::move(elf);
  const bool was_searched = std::exchange(binary.is_searched, true);
  // The file may have been sought in vain for an earlier process, which cached unknown rules for its code.
  if (was_searched) absl::erase_if(rules_, [&](const auto& known) { return known.first.binary == number; });
}

void Binaries::provide_map(uint32_t binary, std::function<std::string()> read) {
  all_[binary].read_map = std::move(read);
}

// Tries the path, the same path in the process's root, and then the build cache.
void Binaries::find_file(Binary& binary) {
  const BinaryName& name = binary.name;
  const std::string& build = name.build_id.empty() ? builds_[name.path] : name.build_id;
  const auto take = [&](Result<ElfFile> found) {
    if (!found) return false;
    // overlayfs may add high bits to an inode number.
    const bool has_inode = name.inode == 0 || static_cast<uint32_t>(name.inode ^ found->id().inode) == 0;
    bool is_right = has_inode || name.is_recorded;
    if (!build.empty()) is_right = is_same_build(build, found->build_id());
    if (name.fingerprint != 0) is_right = name.fingerprint == fingerprint_of(*found);
    binary.is_unverified = build.empty() && name.fingerprint == 0 && !has_inode && root_.empty();
    binary.has_changed |= !is_right;
    if (is_right) binary.elf = found.take();
    return is_right;
  };
  const auto take_at = [&](const std::string& path) {
    Result<Fd> file = open_regular_file(path);
    return file && take(ElfFile::open(file.take(), name.path));
  };
  if (name.path.starts_with('/')) {
    // Without a build ID or a live inode, nothing would show that the PID now belongs to another process.
    const bool may_ask_process =
        !binary.process_root.empty() && (!build.empty() || (name.inode != 0 && !name.is_recorded));
    if (take_at(root_ + name.path) || (may_ask_process && take_at(binary.process_root + name.path))) return;
  }
  if (name.path == "[vdso]" && root_.empty() && take(own_vdso())) return;
  if (!root_.empty()) return;
  for (const std::string& path : name.fingerprint != 0
                                     ? cached_fingerprint_paths(name.fingerprint)
                                     : cached_build_paths(build, name.path == "[vdso]" ? "vdso" : "elf")) {
    if (take_at(path)) return;
  }
}

const ElfFile* Binaries::file(uint32_t number) {
  Binary& binary = all_[number];
  if (binary.name.kind == Origin::file && !std::exchange(binary.is_searched, true)) find_file(binary);
  return binary.elf ? &*binary.elf : nullptr;
}

std::optional<uint64_t> Binaries::address_in_file(CodePlace place) {
  const ElfFile* elf = file(place.binary);
  return elf != nullptr ? elf->address_of(place.address) : std::nullopt;
}

std::string Binaries::map_of(const Binary& binary) const {
  if (binary.read_map) return binary.read_map();
  for (const std::string& path : binary.name.fingerprint != 0
                                     ? cached_fingerprint_paths(binary.name.fingerprint)
                                     : std::vector<std::string>{}) {
    if (std::string text = read_jit_map(AT_FDCWD, path, std::nullopt); !text.empty()) return text;
  }
  struct stat process {};
  const bool is_running = ::lstat(binary.process_root.c_str(), &process) == 0;
  return read_jit_map(AT_FDCWD, root_ + binary.name.path,
                      is_running ? std::optional{process.st_uid} : std::nullopt);
}

SymbolTable& Binaries::symbols_of(Binary& binary) {
  if (binary.symbols) return *binary.symbols;
  if (!binary.elf) return binary.symbols.emplace(map_of(binary));
  if (!binary.elf->has_symbol_table() || binary.elf->section(".debug_info") == nullptr)
    binary.debug = find_debug_file(*binary.elf, root_.empty() ? binary.process_root : root_);
  return binary.symbols.emplace(*binary.elf, binary.debug ? &*binary.debug : nullptr);
}

const UnwindRules* Binaries::rules(uint32_t binary) {
  std::optional<UnwindRules>& rules = all_[binary].rules;
  if (const ElfFile* elf = rules ? nullptr : file(binary)) rules.emplace(*elf);
  return rules ? &*rules : nullptr;
}

PlaceName Binaries::symbol_at(CodePlace place) {
  Binary& binary = all_[place.binary];
  if (binary.name.in_kernel()) return kernel_namer_ ? kernel_namer_(binary.name, place.address) : PlaceName{};
  const std::optional<uint64_t> address =
      binary.name.kind == Origin::generated ? place.address : address_in_file(place);
  const NamedRange* range = address ? symbols_of(binary).find(*address) : nullptr;
  return address && range != nullptr ? PlaceName{range->name, *address - range->start} : PlaceName{};
}

std::string Binaries::function_name(uint32_t binary, std::string_view symbol) {
  if (file(binary) != nullptr) return symbols_of(all_[binary]).function_name(symbol);
  return is_mangled(symbol) ? demangle(symbol, Parameters::omit) : std::string{symbol};
}

std::optional<uint64_t> Binaries::unnamed_function_at(CodePlace place) {
  const std::optional<uint64_t> address = address_in_file(place);
  if (!address) return std::nullopt;
  const FrameEntry* entry = rules(place.binary)->frames().entry_for(*address);
  return entry != nullptr ? entry->start : *address;
}

std::vector<SourceFrame> Binaries::source_at(CodePlace place) {
  const std::optional<uint64_t> address = address_in_file(place);
  if (!address) return {};
  Binary& binary = all_[place.binary];
  const ElfFile& elf = *file(place.binary);
  symbols_of(binary);
  if (!binary.debug_info) binary.debug_info = DebugInfo::read(binary.debug ? *binary.debug : elf, elf);
  const std::unique_ptr<DebugInfo>& info = *binary.debug_info;
  return info ? info->frames_at(*address) : std::vector<SourceFrame>{};
}

unwind::Rule Binaries::rule_at(CodePlace place) {
  const auto [known, is_new] = rules_.try_emplace(place);
  if (const std::optional<uint64_t> address = is_new ? address_in_file(place) : std::nullopt)
    known->second = rules(place.binary)->at(*address);
  return known->second;
}

std::vector<std::string> Binaries::notes() const {
  constexpr size_t kMostListed = 5;
  std::vector<std::string> notes;
  std::vector<std::string> missing;
  for (const Binary& binary : all_) {
    if (binary.elf && binary.is_unverified)
      notes.push_back(fmt::format(
          "{} is not the file that ran, and has no recorded build ID to check it by; its names may be wrong",
          binary.name.path));
    if (!binary.is_searched || binary.elf || !binary.name.path.starts_with('/')) continue;
    if (binary.has_changed)
      notes.push_back(
          fmt::format("{} is another build than the one that ran, so it is not used", binary.name.path));
    else
      missing.push_back(binary.name.path);
  }
  if (!missing.empty())
    notes.push_back(
        fmt::format("there are no names for what cannot be read: {}", listed(missing, kMostListed)));
  return notes;
}

}  // namespace sonde
