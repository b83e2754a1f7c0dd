// Turning values and traced bytes into text for people.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sonde {

// Valid UTF-8 that cannot steer a terminal: control characters, direction overrides and bytes that are
// not UTF-8 become \xNN.
std::string printable(std::string_view bytes);

// 1234567 as "1,234,567".
std::string grouped(uint64_t number);

// "1 call", "2 calls".
std::string counted(uint64_t number, std::string_view one, std::string_view many = {});

// Three or four significant digits and a unit: "812 ns", "1.25 ms".
std::string duration_text(double nanoseconds);

// The words as a shell would need them typed.
std::string shell_words(std::span<const std::string> words);

std::string_view base_name(std::string_view path);

// Shell-style matching with *, ? and []. A backslash makes the next character literal.
bool glob_matches(const std::string& pattern, const std::string& name);
bool has_wildcard(std::string_view pattern);

// The few candidates that a mistyped `name` most likely meant, nearest first.
std::vector<std::string> near_matches(std::string_view name, std::span<const std::string> candidates);

}  // namespace sonde
