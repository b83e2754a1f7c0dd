// What a terminal adds to text output: a size to fit, colour and a pager.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/files/sink.h"

namespace sonde {

struct Screen {
  size_t rows;
  size_t columns;
  bool colour;
};

// Returns nothing if the descriptor is not a terminal.
std::optional<Screen> screen_of(int fd);

enum class Style { heading, faint, warning };

std::string styled(const std::optional<Screen>& screen, Style style, std::string_view text);

// Writes to a terminal, through $PAGER or less if the text turns out longer than the screen.
std::unique_ptr<Sink> paging_sink(int fd, const Screen& screen);

}  // namespace sonde
