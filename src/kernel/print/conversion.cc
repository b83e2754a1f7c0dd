#include "kernel/print/conversion.h"

#include <absl/strings/ascii.h>
#include <arpa/inet.h>

#include <array>

namespace sonde::print {
namespace {

bool take(std::string_view& text, char c) {
  const bool is_there = text.starts_with(c);
  text.remove_prefix(is_there ? 1 : 0);
  return is_there;
}

int take_number(std::string_view& text) {
  int number = 0;
  for (; !text.empty() && absl::ascii_isdigit(static_cast<unsigned char>(text.front()));
       text.remove_prefix(1))
    number = std::min(number * 10 + (text.front() - '0'), Conversion::kWidest);
  return number;
}

// `text` is what follows a percent sign.
Conversion take_conversion(std::string_view& text, const Tables& tables) {
  Conversion made;
  bool is_left = false;
  for (; text.find_first_of("-0#+ ") == 0; text.remove_prefix(1)) {
    is_left |= text.front() == '-';
    made.pads_with_zeros |= text.front() == '0';
    made.has_prefix |= text.front() == '#';
    if (text.front() == '+' || text.front() == ' ') made.sign = text.front();
  }
  made.takes_width = take(text, '*');
  made.width = made.takes_width ? 1 : take_number(text);
  if (is_left) made.width = -made.width;
  if (take(text, '.')) {
    made.takes_precision = take(text, '*');
    made.precision = take_number(text);
  }
  if (take(text, 'h')) made.bits = take(text, 'h') ? 8 : 16;
  if (take(text, 'l') || take(text, 'z') || take(text, 'Z') || take(text, 't'))
    made.bits = tables.long_size * 8;
  if (take(text, 'l') || take(text, 'L')) made.bits = 64;
  made.letter = text.empty() ? '?' : text.front();
  text.remove_prefix(text.empty() ? 0 : 1);
  if (made.letter == 'p') made.bits = tables.long_size * 8;
  for (; made.letter == 'p' && !text.empty() && absl::ascii_isalnum(static_cast<unsigned char>(text.front()));
       text.remove_prefix(1))
    made.extension += text.front();
  return made;
}

void write_pointer(TextBuffer& out, uint64_t address, std::string_view extension, const Tables& tables) {
  const bool wants_name = extension.find_first_of("sSfFB") == 0;
  if (!wants_name && address == 0) return out.put("(nil)");
  const Symbol symbol = wants_name ? tables.symbol_at(address) : Symbol{};
  out.put_printable(symbol.name);
  if (!symbol.name.empty() && absl::ascii_islower(static_cast<unsigned char>(extension.front()))) return;
  out.put(symbol.name.empty() ? "0x" : "+0x");
  out.put_digits(symbol.name.empty() ? address : symbol.offset, 16);
}

void write_address(TextBuffer& out, int family, Bytes bytes, bool is_short) {
  std::array<uint8_t, 16> address{};
  std::copy_n(bytes.begin(), std::min(bytes.size(), address.size()), address.begin());
  if (family == AF_INET6 && !is_short) {
    for (size_t i = 0; i < address.size(); i += 2) {
      out.put(i == 0 ? "" : ":");
      write_hex(out, Bytes{address}.subspan(i, 2), "");
    }
    return;
  }
  std::array<char, INET6_ADDRSTRLEN> text{};
  out.put(::inet_ntop(family, address.data(), text.data(), text.size()));
}

void write_socket_address(TextBuffer& out, RawRecord memory, std::string_view options) {
  const auto family = static_cast<int>(memory.number(0, 2));
  if (family != AF_INET && family != AF_INET6) return out.put("(einval)");
  const bool has_port = options.find('p') != std::string_view::npos;
  const bool has_brackets = has_port && family == AF_INET6;
  out.put(has_brackets ? "[" : "");
  write_address(out, family, memory.part(family == AF_INET ? 4 : 8).bytes,
                options.find('c') != std::string_view::npos);
  if (has_port) out.put(has_brackets ? "]:" : ":");
  if (has_port) out.put_digits(RawRecord{memory.bytes, true}.number(2, 2));
}

void write_uuid(TextBuffer& out, RawRecord memory, std::string_view options) {
  constexpr std::array<uint8_t, 8> kLittleOrder = {3, 2, 1, 0, 5, 4, 7, 6};
  const bool is_little = options.find_first_of("lL") == 0;
  std::string text;
  for (size_t i = 0; i < 16; ++i) {
    text += fmt::format("{}{:02x}", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "",
                        memory.number(is_little && i < 8 ? kLittleOrder[i] : i, 1));
  }
  out.put(options.find_first_of("BL") == 0 ? absl::AsciiStrToUpper(text) : text);
}

// A mask is an array of longs, so on a big-endian machine the bytes of each long are reversed.
uint64_t mask_byte(RawRecord mask, size_t index, uint32_t long_size) {
  return mask.number(mask.big_endian ? index ^ (long_size - 1) : index, 1);
}

// A negative width pads on the right.
void pad_to_width(TextBuffer& out, size_t start, int width) {
  if (width > 0) return out.pad_before(start, static_cast<size_t>(width));
  out.pad_after(start, -width);
}

}  // namespace

void Conversion::write_number(TextBuffer& out, uint64_t value, const Tables& tables) const {
  const size_t start = out.size();
  value = low_bits(value, bits);
  if (letter == 'p' || letter == 'c') {
    const auto c = static_cast<char>(value);
    if (letter == 'p')
      write_pointer(out, value, extension, tables);
    else
      out.put_printable({&c, c == 0 ? 0U : 1U});
    return pad_to_width(out, start, width);
  }
  const int base = letter == 'x' || letter == 'X' ? 16 : letter == 'o' ? 8 : 10;
  if (letter == 'd' || letter == 'i') {
    const int64_t number = sign_extended(value, bits);
    if (number < 0 || sign != 0) out.put(number < 0 ? '-' : sign);
    if (number < 0) value = -static_cast<uint64_t>(number);
  } else if (has_prefix && value != 0 && base != 10) {
    out.put(base == 8 ? "0" : letter == 'X' ? "0X" : "0x");
  }
  const size_t digits = out.size();
  if (letter == 'X') {
    out.put(fmt::format("{:X}", value));
  } else {
    out.put_digits(value, base);
  }
  if (width == 0 && precision < 0) return;
  int zeros_to = pads_with_zeros ? width - static_cast<int>(digits - start) : 0;
  if (precision >= 0) zeros_to = precision;
  out.pad_before(digits, static_cast<size_t>(std::max(zeros_to, 0)), '0');
  pad_to_width(out, start, width);
}

void Conversion::write_memory(TextBuffer& out, RawRecord memory) const {
  const std::string_view options = std::string_view{extension}.substr(1);
  switch (extension.front()) {
    case 'M':
    case 'm': {
      const Bytes bytes = memory.part(0, 6).bytes;
      const std::vector<uint8_t> reversed{bytes.rbegin(), bytes.rend()};
      const std::string_view between = options == "F" ? "-" : ":";
      return write_hex(out, options == "R" ? Bytes{reversed} : bytes,
                       extension.front() == 'm' ? "" : between);
    }
    case 'U': return write_uuid(out, memory, options);
    case 'h': {
      std::string_view between = " ";
      if (options == "C") between = ":";
      if (options == "D") between = "-";
      if (options == "N") between = "";
      return write_hex(out, memory.part(0, static_cast<uint64_t>(std::clamp(width, 1, 64))).bytes, between);
    }
    case 'b': {
      const RawRecord mask = memory.part(0, static_cast<uint64_t>(std::abs(width) + 7) / 8);
      if (options == "l") return write_bit_list(out, mask, 8);
      return write_mask(out, mask, 8);
    }
    default:
      if (options.starts_with('S')) return write_socket_address(out, memory, options);
      if (extension == "i6") return write_hex(out, memory.part(0, 16).bytes, "");
      write_address(out, options.starts_with('4') ? AF_INET : AF_INET6, memory.bytes, options == "6c");
  }
}

void Conversion::fit_text(TextBuffer& out, size_t start) const {
  if (precision >= 0) {
    size_t end = std::min(out.size(), start + static_cast<size_t>(precision));
    while (end > start && end < out.size() && (out.text()[end] & 0xc0) == 0x80) --end;
    out.cut(end);
  }
  pad_to_width(out, start, width);
}

std::vector<Piece> parse_pieces(std::string_view format, const Tables& tables) {
  std::vector<Piece> pieces;
  TextBuffer text;
  while (!format.empty()) {
    const size_t percent = std::min(format.find('%'), format.size());
    text.put_printable_lines(format.substr(0, percent));
    format.remove_prefix(percent);
    if (!take(format, '%')) break;
    if (take(format, '%')) {
      text.put('%');
      continue;
    }
    pieces.push_back({std::string{text.text()}, take_conversion(format, tables)});
    text.cut();
  }
  if (text.size() != 0) pieces.push_back({std::string{text.text()}});
  return pieces;
}

std::string unescaped(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_escape = text[i] == '\\' && i + 1 < text.size();
    char c = is_escape ? text[++i] : text[i];
    if (is_escape && c == 'n') c = '\n';
    if (is_escape && c == 't') c = '\t';
    if (is_escape && c == 'r') c = '\r';
    plain += c;
  }
  return plain;
}

void write_hex(TextBuffer& out, Bytes bytes, std::string_view between) {
  for (const uint8_t& byte : bytes) {
    if (&byte != bytes.data()) out.put(between);
    out.put_digits(byte, 16, 2, '0');
  }
}

void write_mask(TextBuffer& out, RawRecord mask, uint32_t long_size) {
  for (size_t i = mask.bytes.size(); i-- > 0;) {
    out.put_digits(mask_byte(mask, i, long_size), 16, 2, '0');
    if (i != 0 && i % 4 == 0) out.put(',');
  }
}

void write_bit_list(TextBuffer& out, RawRecord mask, uint32_t long_size) {
  const auto has = [&](size_t bit) { return (mask_byte(mask, bit / 8, long_size) >> bit % 8 & 1) != 0; };
  const size_t start = out.size();
  for (size_t bit = 0; bit < mask.bytes.size() * 8; ++bit) {
    if (!has(bit)) continue;
    out.put(out.size() == start ? "" : ",");
    out.put_digits(bit);
    if (!has(bit + 1)) continue;
    while (has(bit + 1)) ++bit;
    out.put('-');
    out.put_digits(bit);
  }
}

}  // namespace sonde::print
