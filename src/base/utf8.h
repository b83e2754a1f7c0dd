#pragma once

#include <string>
#include <string_view>

namespace sonde {

// Replaces each byte that is not part of valid UTF-8 with \xNN, for formats whose strings must be UTF-8.
std::string valid_utf8(std::string_view bytes);

}  // namespace sonde
