// The little string handling that the agent needs, having no C library.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sonde::agent {

// What follows `prefix` in `text`, or null if the text starts otherwise.
inline char* after_prefix(char* text, const char* prefix) {
  for (; *prefix != '\0'; ++text, ++prefix) {
    if (*text != *prefix) return nullptr;
  }
  return text;
}

// Builds NUL-terminated text in a fixed buffer, cutting what does not fit.
class TextBuffer {
 public:
  TextBuffer(char* start, size_t capacity) : start_(start), capacity_(capacity) { *start = '\0'; }

  TextBuffer& add(const char* text, size_t most = SIZE_MAX) {
    for (size_t i = 0; i < most && text[i] != '\0' && !full(); ++i) start_[size_++] = text[i];
    start_[size_] = '\0';
    return *this;
  }

  TextBuffer& add_number(unsigned number) {
    char digits[12] = {};
    char* first = digits + sizeof digits - 1;
    do {
      *--first = static_cast<char>('0' + number % 10);
    } while ((number /= 10) != 0);
    return add(first);
  }

  char* text() const { return start_; }
  size_t size() const { return size_; }
  bool full() const { return size_ + 1 == capacity_; }

 private:
  char* start_;
  size_t capacity_;
  size_t size_ = 0;
};

}  // namespace sonde::agent
