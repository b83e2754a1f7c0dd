// Text that is built from many small pieces.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/text.h"

namespace sonde {

// A trace appends dozens of pieces for each event. With std::string each would be a call into the library;
// here it is inlined.
class TextBuffer {
 public:
  std::string_view text() const { return {room_.data(), size_}; }
  size_t size() const { return size_; }
  void cut(size_t size = 0) { size_ = size; }
  void set(size_t index, char c) { room_[index] = c; }

  [[gnu::always_inline]] void put(std::string_view text) {
    char* to = room_for(text.size());
    size_ += text.size();
    if (text.size() > 3) {
      std::memcpy(to, text.data(), text.size());
    } else {
      for (size_t i = 0; i < 3 && i < text.size(); ++i) to[i] = text[i];
    }
  }
  void put(char c) {
    *room_for(1) = c;
    ++size_;
  }
  void put_repeated(char c, size_t count) {
    std::memset(room_for(count), c, count);
    size_ += count;
  }
  // `base` is 8, 10 or 16.
  template <typename Integer>
  [[gnu::always_inline]] void put_digits(Integer value, int base = 10) {
    if (base == 10) return put_in_base<10>(value);
    if (base == 16) return put_in_base<16>(value);
    put_in_base<8>(value);
  }
  // Pads the digits on the left to at least `width` characters.
  void put_digits(uint64_t value, int base, size_t width, char fill) {
    const size_t start = size_;
    put_digits(value, base);
    pad_before(start, width, fill);
  }
  void put_0x(uint64_t value) {
    put("0x");
    put_digits(value, 16);
  }
  // Escapes the bytes as printable() does.
  void put_printable(std::string_view bytes) {
    uint8_t highest = 0;
    for (const char c : bytes) highest = std::max(highest, static_cast<uint8_t>(c - ' '));
    if (highest <= '~' - ' ') return put(bytes);
    put(printable(bytes));
  }
  // Does the same, but leaves line feeds and tabs as they are.
  void put_printable_lines(std::string_view bytes) {
    for (size_t end; (end = bytes.find_first_of("\n\t")) != std::string_view::npos;
         bytes.remove_prefix(end + 1)) {
      put_printable(bytes.substr(0, end));
      put(bytes[end]);
    }
    put_printable(bytes);
  }

  // These widen what has been put since `start`.
  void pad_before(size_t start, size_t width, char fill = ' ') {
    const size_t length = size_ - start;
    if (length >= width) return;
    char* first = room_for(width - length) - length;
    std::memmove(first + (width - length), first, length);
    std::memset(first, fill, width - length);
    size_ = start + width;
  }
  void pad_after(size_t start, size_t width) {
    if (size_ - start < width) put_repeated(' ', start + width - size_);
  }

 private:
  // Flattened, so that std::to_chars keeps only the code for this base.
  template <int kBase, typename Integer>
  [[gnu::flatten]] void put_in_base(Integer value) {
    constexpr size_t kLongest = 24;
    char* digits = room_for(kLongest);
    size_ += static_cast<size_t>(std::to_chars(digits, digits + kLongest, value, kBase).ptr - digits);
  }
  [[gnu::noinline]] void grow(size_t more) { room_.resize(2 * (size_ + more)); }
  [[gnu::always_inline]] char* room_for(size_t more) {
    if (room_.size() - size_ < more) [[unlikely]]
      grow(more);
    return room_.data() + size_;
  }

  std::string room_;
  size_t size_ = 0;
};

}  // namespace sonde
