#include "format/tracedat/compression.h"

#include <zlib.h>
#include <zstd.h>

#include <array>
#include <memory>

namespace sonde::trace_dat {

std::optional<Compression> compression_named(std::string_view name) {
  if (name == "none") return Compression::none;
  if (name == "zstd") return Compression::zstd;
  return name == "zlib" ? std::optional{Compression::zlib} : std::nullopt;
}

std::string compression_header(Compression kind) {
  if (kind == Compression::none) return {"none\0\0", 6};
  return kind == Compression::zstd ? fmt::format("zstd{0}{1}{0}", '\0', ZSTD_versionString())
                                   : fmt::format("zlib{0}{1}{0}", '\0', zlibVersion());
}

std::string compressed_block(Compression kind, std::string_view bytes) {
  constexpr int kLevel = 1;
  std::array<uint32_t, 2> sizes{};
  unsigned long size =
      kind == Compression::zstd ? ZSTD_compressBound(bytes.size()) : compressBound(bytes.size());
  std::string block(sizeof sizes + size, '\0');
  auto* body = reinterpret_cast<uint8_t*>(block.data()) + sizeof sizes;
  if (kind == Compression::zstd) {
    size = ZSTD_compress(body, size, bytes.data(), bytes.size(), kLevel);
    INVARIANT(ZSTD_isError(size) == 0);
  } else {
    INVARIANT(compress2(body, &size, as_bytes(bytes).data(), bytes.size(), kLevel) == Z_OK);
  }
  sizes = {static_cast<uint32_t>(size), static_cast<uint32_t>(bytes.size())};
  std::memcpy(block.data(), sizes.data(), sizeof sizes);
  block.resize(sizeof sizes + size);
  return block;
}

bool expand(Compression kind, Bytes block, size_t expected, std::string& into) {
  // Neither method expands a byte by more than this, so a larger size is damage, and is given no memory.
  if (expected > block.size() * (kind == Compression::zstd ? 32768 : 1032)) return false;
  into.resize(expected);
  if (kind == Compression::zstd) {
    thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context{ZSTD_createDCtx(),
                                                                                  ZSTD_freeDCtx};
    return ZSTD_decompressDCtx(context.get(), into.data(), into.size(), block.data(), block.size()) ==
           into.size();
  }
  unsigned long size = into.size();
  return uncompress(reinterpret_cast<uint8_t*>(into.data()), &size, block.data(), block.size()) == Z_OK &&
         size == into.size();
}

}  // namespace sonde::trace_dat
