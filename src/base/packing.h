// Writing binary files, in this machine's byte order.
#pragma once

#include <string>
#include <string_view>

namespace sonde {

// Appends the bytes of each value. A string literal is written with its NUL.
template <typename... Values>
void put(std::string& out, const Values&... values) {
  (out.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
}

template <typename... Values>
std::string packed_values(const Values&... values) {
  std::string out;
  put(out, values...);
  return out;
}

template <typename Size>
std::string with_size(std::string_view bytes) {
  return packed_values(static_cast<Size>(bytes.size())).append(bytes);
}

}  // namespace sonde
