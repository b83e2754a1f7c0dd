#include "base/files/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <cerrno>
#include <climits>

#include "base/cursor.h"

namespace sonde {
namespace {

constexpr int kGzipWindow = MAX_WBITS + 16;
using Block = std::array<uint8_t, 65536>;

class GzipSink : public Sink {
 public:
  explicit GzipSink(Sink& into) : into_(into) {
    INVARIANT(deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY) == Z_OK);
  }
  ~GzipSink() override { deflateEnd(&stream_); }

 private:
  Result<void> emit(std::string_view block) override { return compress(block, Z_NO_FLUSH); }
  Result<void> complete() override { return compress("", Z_FINISH); }

  Result<void> compress(std::string_view bytes, int flush) {
    stream_.next_in = as_bytes(bytes).data();
    stream_.avail_in = static_cast<uInt>(bytes.size());
    do {
      stream_.next_out = block_.data();
      stream_.avail_out = static_cast<uInt>(block_.size());
      deflate(&stream_, flush);
      into_.write(as_text(Bytes{block_}.first(block_.size() - stream_.avail_out)));
    } while (stream_.avail_out == 0);
    return {};
  }

  Sink& into_;
  z_stream stream_{};
  Block block_{};
};

}  // namespace

std::unique_ptr<Sink> gzip_sink(Sink& into) { return std::make_unique<GzipSink>(into); }

bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

Result<void> gunzip(std::string_view bytes, size_t limit, const std::function<bool(std::string_view)>& take) {
  if (bytes.size() > UINT_MAX) return error("the gzip data is larger than the limit of 4 GiB");
  z_stream stream{};
  INVARIANT(inflateInit2(&stream, kGzipWindow) == Z_OK);
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner{&stream, inflateEnd};
  stream.next_in = as_bytes(bytes).data();
  stream.avail_in = static_cast<uInt>(bytes.size());
  size_t expanded = 0;
  Block block;
  for (;;) {
    stream.next_out = block.data();
    stream.avail_out = static_cast<uInt>(block.size());
    const int status = inflate(&stream, Z_NO_FLUSH);
    const std::string_view made = as_text(Bytes{block}.first(block.size() - stream.avail_out));
    expanded += made.size();
    if (expanded > limit) return error("the gzip data expands beyond the limit of {} MiB", limit >> 20);
    if (!take(made) || (status == Z_STREAM_END && stream.avail_in == 0)) return {};
    const size_t offset = bytes.size() - stream.avail_in;
    if (status == Z_STREAM_END) {
      inflateReset(&stream);
    } else if (status == Z_BUF_ERROR) {
      return Error{fmt::format("the gzip data is cut short at offset {}", offset), ENODATA};
    } else if (status != Z_OK) {
      return error("the gzip data is damaged at offset {}: {}", offset,
                   stream.msg ? stream.msg : "unknown fault");
    }
  }
}

Result<std::string> gunzip(std::string_view bytes, size_t limit) {
  std::string expanded;
  TRY(gunzip(bytes, limit, [&](std::string_view block) {
    expanded += block;
    return true;
  }));
  return expanded;
}

}  // namespace sonde
