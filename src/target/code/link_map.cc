#include "target/code/link_map.h"

#include <link.h>

#include <algorithm>
#include <map>

#include "base/cursor.h"
#include "port/machine.h"

namespace sonde {
namespace {

using ProgramHeaders = std::vector<Elf64_Phdr>;

// glibc's struct r_debug_extended, of which there is one for each dlmopen namespace. musl's lacks `next`.
struct LoaderNamespace {
  r_debug debug;
  uint64_t next;
};

std::vector<r_debug> read_namespaces(const RemoteMemory& memory, uint64_t debug_slot) {
  constexpr size_t kMostNamespaces = 256;
  std::vector<r_debug> found;
  const Result<uint64_t> first = memory.read<uint64_t>(debug_slot);
  for (uint64_t next = first ? *first : 0; next != 0 && found.size() < kMostNamespaces;) {
    const Result<LoaderNamespace> space = memory.read<LoaderNamespace>(next);
    if (!space) break;
    found.push_back(space->debug);
    next = space->debug.r_version >= 2 ? space->next : 0;
  }
  return found;
}

const Elf64_Phdr* first_of_type(const ProgramHeaders& headers, uint32_t type) {
  const auto found = std::ranges::find(headers, type, &Elf64_Phdr::p_type);
  return found != headers.end() ? &*found : nullptr;
}

LinkedObject object_at(uint64_t base, const ProgramHeaders& headers, bool is_executable) {
  const Elf64_Phdr* dynamic = first_of_type(headers, PT_DYNAMIC);
  return {base, dynamic != nullptr ? base + dynamic->p_vaddr : 0, is_executable};
}

// A static program may lack PT_PHDR, and then has its headers in its first page.
uint64_t base_of_executable(uint64_t headers_address, const ProgramHeaders& headers) {
  if (const Elf64_Phdr* own = first_of_type(headers, PT_PHDR)) return headers_address - own->p_vaddr;
  const Elf64_Phdr* first = first_of_type(headers, PT_LOAD);
  return (headers_address & -port::kPageSize) - (first != nullptr ? first->p_vaddr & -port::kPageSize : 0);
}

Result<uint64_t> find_debug_slot(const RemoteMemory& memory, uint64_t dynamic) {
  for (uint64_t address = dynamic;; address += sizeof(Elf64_Dyn)) {
    const auto entry = TRY(memory.read<Elf64_Dyn>(address));
    if (entry.d_tag == DT_DEBUG) return address + offsetof(Elf64_Dyn, d_un);
    if (entry.d_tag == DT_NULL)
      return error("its program has no DT_DEBUG entry, by which to find its libraries");
  }
}

Result<CodeMapping> mapping_at(pid_t pid, uint64_t address) {
  for (CodeMapping& mapping : TRY(all_mappings(pid))) {
    if (address >= mapping.start && address < mapping.end && mapping.inode != 0) return std::move(mapping);
  }
  return Error{"a library was unloaded before sonde could read it", ENOENT};
}

uint64_t as_address(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

}  // namespace

Result<StartedProgram> StartedProgram::read(pid_t pid, const RemoteMemory& memory) {
  const std::string vector = TRY(read_file(live_folder(pid) + "/auxv"));
  std::map<uint64_t, uint64_t> values;
  for (Cursor in{as_bytes(vector), "the auxiliary vector"}; in.remaining() >= sizeof(Elf64_auxv_t);) {
    const auto entry = in.read<Elf64_auxv_t>();
    values[entry.a_type] = entry.a_un.a_val;
  }
  // The kernel fills in the vector only at the end of an exec.
  if (values.size() <= 1) return Error{"it is about to run another program", ESRCH};
  if (values[AT_PHENT] != sizeof(Elf64_Phdr)) return error("it is not an {} program", port::kName);
  StartedProgram program;
  program.vdso = values[AT_SYSINFO_EHDR];
  const ProgramHeaders headers = TRY(memory.read_array<Elf64_Phdr>(values[AT_PHDR], values[AT_PHNUM]));
  program.executable = object_at(base_of_executable(values[AT_PHDR], headers), headers, true);
  const uint64_t loader = values[AT_BASE];
  if (loader == 0) return program;
  const auto header = TRY(memory.read<Elf64_Ehdr>(loader));
  program.loader =
      object_at(loader, TRY(memory.read_array<Elf64_Phdr>(loader + header.e_phoff, header.e_phnum)), false);
  program.debug_slot = TRY(find_debug_slot(memory, program.executable.dynamic));
  return program;
}

std::vector<LinkedObject> StartedProgram::objects(const RemoteMemory& memory) const {
  constexpr size_t kMostSteps = 1 << 14;
  constexpr uint64_t kVdsoSize = 16 << 10;
  std::vector<LinkedObject> found{executable};
  if (!loader) return found;
  found.push_back(*loader);
  size_t steps = 0;
  for (const r_debug& list : read_namespaces(memory, debug_slot)) {
    for (uint64_t next = as_address(list.r_map); next != 0 && ++steps < kMostSteps;) {
      const Result<link_map> entry = memory.read<link_map>(next);
      if (!entry) break;
      const uint64_t dynamic = as_address(entry->l_ld);
      if (dynamic != 0 && dynamic - vdso >= kVdsoSize &&
          std::ranges::count(found, dynamic, &LinkedObject::dynamic) == 0)
        found.push_back({entry->l_addr, dynamic});
      next = as_address(entry->l_next);
    }
  }
  return found;
}

bool StartedProgram::is_unloading(const RemoteMemory& memory) const {
  return std::ranges::count(read_namespaces(memory, debug_slot), r_debug::RT_DELETE, &r_debug::r_state) > 0;
}

Result<LinkedFile> open_linked_file(pid_t pid, uint64_t address) {
  if (address == 0) {
    Fd file = TRY(open_regular_file(live_folder(pid) + "/exe"));
    std::string path{without_deletion_mark(path_of(file))};
    return LinkedFile{std::move(file), std::move(path)};
  }
  const CodeMapping mapping = TRY(mapping_at(pid, address));
  return LinkedFile{TRY(open_mapped_file(pid, mapping)), mapping.path};
}

std::string path_mapped_at(pid_t pid, uint64_t address) {
  const Result<CodeMapping> mapping = mapping_at(pid, address);
  return mapping ? mapping->path : "";
}

}  // namespace sonde
