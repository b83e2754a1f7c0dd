#pragma once

#include "model/profile/comparison.h"
#include "view/terminal.h"

namespace sonde {

// Writes a table of the functions in `rows`, a line for the `hidden` others, and then the caveats.
void write_comparison_text(Sink& out, const Comparison& comparison, std::span<const FunctionId> rows,
                           size_t hidden, const std::optional<Screen>& screen);

}  // namespace sonde
