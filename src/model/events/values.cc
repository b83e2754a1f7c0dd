#include "model/events/values.h"

namespace sonde {

void Values::put_escaped(std::string_view bytes, std::string_view also) {
  size_t plain = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' &&
        (also.empty() || also.find(bytes[i]) == std::string_view::npos))
      continue;
    put(bytes.substr(plain, i - plain));
    plain = i + 1;
    put('\\');
    if (byte == '"' || byte == '\\') {
      put(bytes[i]);
    } else if (byte >= '\t' && byte <= '\r') {
      put("tnvfr"[byte - '\t']);
    } else {
      const bool before_digit = i + 1 < bytes.size() && bytes[i + 1] >= '0' && bytes[i + 1] <= '7';
      if (before_digit || byte >= 64) put(static_cast<char>('0' + byte / 64));
      if (before_digit || byte >= 8) put(static_cast<char>('0' + byte / 8 % 8));
      put(static_cast<char>('0' + byte % 8));
    }
  }
  put(bytes.substr(plain));
}

void Values::quoted(std::string_view bytes, bool is_cut, Escapes escapes) {
  if (Typed* value = whole()) {
    value->form = Typed::Form::bytes;
    value->bytes = bytes;
    value->is_cut = is_cut;
  }
  put('"');
  if (escapes == Escapes::where_needed) put_escaped(bytes);
  for (const char byte : escapes == Escapes::all_hex ? bytes : "") {
    put(static_cast<uint8_t>(byte) < 16 ? "\\x0" : "\\x");
    put_digits(static_cast<uint8_t>(byte), 16);
  }
  put(is_cut ? "\"..." : "\"");
}

}  // namespace sonde
