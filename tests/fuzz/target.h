// What the fuzz targets share.
#pragma once

#include <functional>

#include "base/cursor.h"
#include "base/fd.h"
#include "base/files/sink.h"

namespace sonde::fuzz {

using Trial = std::function<void(std::string_view input)>;

// Defining one adds it to the program. `prepare` runs once, and may still read this machine's files.
struct Target {
  Target(const char* name, Trial (*prepare)()) noexcept;

  const char* name;
  Trial (*prepare)();
  const Target* next;
};

// Drops what it is given, none of which may steer a terminal.
class Terminal final : public Sink {
 public:
  ~Terminal() override { flush(); }

 private:
  Result<void> emit(std::string_view block) override {
    INVARIANT(block.find('\x1b') == std::string_view::npos);
    return {};
  }
};

inline Fd file_of(std::string_view input) { return sealed_memory_file("input", input).take(); }

// The last byte chooses among a reader's options.
inline bool chooses(std::string_view input, int bit) {
  return !input.empty() && (input.back() >> bit & 1) != 0;
}

// A refusal must say why.
template <typename T>
bool is_accepted(const Result<T>& result) {
  INVARIANT(result || !result.error().message.empty());
  return static_cast<bool>(result);
}

}  // namespace sonde::fuzz
