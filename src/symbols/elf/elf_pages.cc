#include "symbols/elf/elf_pages.h"

#include <libelf.h>
#include <sys/mman.h>

namespace sonde {

// Both mappings are read-only. Where libelf could not map the file, it has read it to an address that madvise
// refuses, since malloc's blocks do not begin at a page.
void release_pages(const ElfFile& elf) {
  size_t size = 0;
  ::madvise(elf_rawfile(elf.handle(), &size), elf.contents().size(), MADV_DONTNEED);
  ::madvise(const_cast<uint8_t*>(elf.contents().data()), elf.contents().size(), MADV_DONTNEED);
}

}  // namespace sonde
