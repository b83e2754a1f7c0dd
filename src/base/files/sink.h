// Where output goes, a piece at a time, so that no writer holds a whole file in memory.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/result.h"

namespace sonde {

// The first failure sticks and later writes are dropped, so writers need not check each one.
class Sink {
 public:
  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  void write(std::string_view bytes) {
    buffer_ += bytes;
    if (buffer_.size() >= kBlockSize) flush();
  }

  template <typename... Args>
  void print(fmt::format_string<Args...> text, Args&&... args) {
    write(fmt::format(text, std::forward<Args>(args)...));
  }

  void flush() {
    if (!std::exchange(has_begun_, true)) status_ = begin();
    if (status_ && !buffer_.empty()) status_ = emit(buffer_);
    buffer_.clear();
  }

  bool failed() const { return !status_; }

  // Writes what is buffered and completes the output.
  Result<void> finish() {
    flush();
    TRY(status_);
    return complete();
  }

 protected:
  virtual Result<void> begin() { return {}; }  // The first flush calls this, even with no bytes.
  virtual Result<void> emit(std::string_view block) = 0;
  virtual Result<void> complete() { return {}; }

 private:
  static constexpr size_t kBlockSize = size_t{128} << 10;

  std::string buffer_;
  Result<void> status_;
  bool has_begun_ = false;
};

class StringSink : public Sink {
 public:
  // Whole after finish().
  const std::string& text() const { return text_; }

 private:
  Result<void> emit(std::string_view block) override {
    text_ += block;
    return {};
  }

  std::string text_;
};

}  // namespace sonde
