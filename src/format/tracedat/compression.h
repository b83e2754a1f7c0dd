#pragma once

#include <optional>
#include <string>

#include "base/cursor.h"

namespace sonde::trace_dat {

enum class Compression { none, zstd, zlib };

std::optional<Compression> compression_named(std::string_view name);
// Yields the method's name and its library's version, each followed by a NUL.
std::string compression_header(Compression kind);

// Yields the compressed size, the original size, and then the compressed bytes.
std::string compressed_block(Compression kind, std::string_view bytes);
// Yields false unless `block` expands to exactly `expected` bytes.
bool expand(Compression kind, Bytes block, size_t expected, std::string& into);

}  // namespace sonde::trace_dat
