// Inputs name files and kernels. What they name must not be opened, and must be the same on every machine.
#pragma once

#include "symbols/types/btf.h"

namespace sonde::fuzz {

// From now on sonde's code finds no tracefs, and no file but its own descriptors and a small kernel's.
void enter_made_up_machine();

// That kernel's types. It has `long vfs_read(struct file *file, char *buf, unsigned long count)`.
const Btf& made_up_types();

}  // namespace sonde::fuzz
