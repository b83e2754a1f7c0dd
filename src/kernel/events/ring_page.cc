#include "kernel/events/ring_page.h"

#include <optional>
#include <utility>

namespace sonde {
namespace {

constexpr uint32_t kDeltaBits = 27;
constexpr uint64_t kHasDropped = 1U << 31;
constexpr uint64_t kCountFollows = 1U << 30;
// A type below kPadding is a record's length in 32-bit words, or zero if the next word holds the length.
enum EntryType : uint64_t { kPadding = 29, kTimeExtension, kTimeStamp };

}  // namespace

std::optional<uint32_t> long_size_in(std::string_view header_page) {
  const size_t size = header_page.find("size:", header_page.find(" commit;"));
  if (size == std::string_view::npos) return std::nullopt;
  const std::string_view digits = header_page.substr(size + 5, 2);
  if (digits == "4;") return 4;
  if (digits == "8;") return 8;
  return std::nullopt;
}

RingPage::RingPage(Bytes bytes, const PageLayout& layout) : is_cut_(bytes.size() < layout.size) {
  const RawRecord page{bytes, layout.big_endian};
  const uint64_t header_size = 8 + layout.long_size;
  const uint64_t commit = page.number(8, layout.long_size);
  const uint64_t used = low_bits(commit, kDeltaBits);
  time_ = page.number(0, 8);
  is_damaged_ = header_size + used > layout.size;
  if (is_damaged_) return;
  rest_ = page.part(header_size, used);
  if ((commit & kHasDropped) == 0) return;
  dropped_ = static_cast<int64_t>(page.number(header_size + used, layout.long_size));
  if ((commit & kCountFollows) == 0 || dropped_ <= 0) dropped_ = -1;
}

bool RingPage::next() {
  while (rest_.bytes.size() >= 4) {
    const uint64_t head = rest_.number(0, 4);
    const uint64_t type = rest_.big_endian ? head >> kDeltaBits : head & 31;
    const uint64_t delta = rest_.big_endian ? low_bits(head, kDeltaBits) : head >> 5;
    const bool is_short = type != 0 && type < kPadding;
    const uint64_t word = is_short ? 0 : rest_.number(4, 4);
    if (type == kPadding && delta == 0) break;
    const uint64_t size = is_short ? 4 + type * 4 : type > kPadding ? 8 : 4 + ((word + 3) & ~uint64_t{3});
    if (size > rest_.bytes.size() || size < 8) {
      is_damaged_ = !is_cut_ && type != kPadding;
      break;
    }
    const RawRecord entry = rest_.part(0, size);
    rest_.bytes = rest_.bytes.subspan(size);
    if (type == kTimeStamp) {
      constexpr uint32_t kStampBits = 59;
      time_ = (time_ >> kStampBits << kStampBits) | word << kDeltaBits | delta;
    } else {
      time_ += type == kTimeExtension ? word << kDeltaBits | delta : delta;
    }
    if (type >= kPadding) continue;
    record_ = entry.part(is_short ? 4 : 8);
    return true;
  }
  rest_ = {};
  return false;
}

// The new page always fits: it needs a time extension only where the old one had one or lost a record.
std::string filtered_page(Bytes page, const std::function<bool(RawRecord)>& keeps) {
  const auto put = [](std::string& out, auto word) {
    out.append(reinterpret_cast<const char*>(&word), sizeof word);
  };
  RingPage reader{page, {static_cast<uint32_t>(page.size())}};
  const uint64_t start = reader.time();
  uint64_t latest = start;
  std::string entries;
  while (reader.next()) {
    if (!keeps(reader.record())) continue;
    uint64_t delta = std::max(reader.time(), latest) - latest;
    latest += delta;
    if (delta >> kDeltaBits != 0) put(entries, std::exchange(delta, 0) << 5 | kTimeExtension);
    const std::string_view record = as_text(reader.record().bytes);
    const bool is_short = record.size() / 4 < kPadding;
    put(entries, static_cast<uint32_t>(delta << 5 | (is_short ? record.size() / 4 : 0)));
    if (!is_short) put(entries, static_cast<uint32_t>(record.size() + 4));
    entries += record;
  }
  if (entries.empty() && reader.dropped() == 0) return {};
  std::string sifted;
  put(sifted, start);
  put(sifted, entries.size() | (reader.dropped() != 0 ? kHasDropped : 0) |
                  (reader.dropped() > 0 ? kCountFollows : 0));
  sifted += entries;
  if (reader.dropped() > 0) put(sifted, reader.dropped());
  sifted.resize(page.size());
  return sifted;
}

}  // namespace sonde
