#pragma once

#include <dlfcn.h>
#include <link.h>

#include "symbols/elf/elf_file.h"

// The file that the loader picks for a library's name.
inline sonde::ElfFile open_system_library(const char* name) {
  link_map* map = nullptr;
  INVARIANT(::dlinfo(::dlopen(name, RTLD_NOW), RTLD_DI_LINKMAP, &map) == 0);
  return sonde::ElfFile::open(map->l_name).take();
}
