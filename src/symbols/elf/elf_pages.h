// Control over how an ELF file is mapped.
#pragma once

#include "symbols/elf/elf_file.h"

namespace sonde {

// Opens the same file again, with a descriptor and mappings of its own.
inline Result<ElfFile> reopen(const Fd& file, const std::string& path) {
  return ElfFile::open(Fd{::fcntl(file.get(), F_DUPFD_CLOEXEC, 0)}, path);
}
inline Result<ElfFile> reopen(const ElfFile& elf) { return reopen(elf.descriptor(), elf.path()); }

// Drops the file's pages from sonde's resident memory. They come back if they are read again.
void release_pages(const ElfFile& elf);

}  // namespace sonde
