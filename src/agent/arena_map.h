// Maps the arena's parts into this process, as far as they are in use.
#pragma once

#include "agent/process.h"

namespace sonde::agent {

bool open_arena(int file, uint32_t size);
void close_cells_and_buckets();

// Makes the cells before this offset reachable, with the buckets of their children.
bool map_cells(uint32_t end, Need need = Need::essential);

// Maps the buckets that functions with numbers below this can lead to.
bool map_buckets_for(uint32_t functions);

// Returns the bucket, or null if it cannot be mapped.
uint32_t* find_bucket(uint32_t index);

// Extends both in advance, for a sandbox in which they cannot grow.
void reserve_cells_and_buckets();

}  // namespace sonde::agent
