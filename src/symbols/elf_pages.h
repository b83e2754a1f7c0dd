// Control over how an ELF file is mapped.
#pragma once

#include "symbols/elf_file.h"

namespace sonde {

// The same file, with a descriptor and mappings of its own.
inline Result<ElfFile> reopen(const ElfFile& elf) {
  return ElfFile::open(Fd{::fcntl(elf.descriptor().get(), F_DUPFD_CLOEXEC, 0)}, elf.path());
}

// Takes the pages of the file that have been read out of sonde's memory. They come back if they are read
// again.
void release_pages(const ElfFile& elf);

}  // namespace sonde
