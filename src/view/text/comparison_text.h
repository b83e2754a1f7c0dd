#pragma once

#include "model/profile/comparison.h"
#include "view/terminal.h"

namespace sonde {

// A table of these functions, of which `hidden` more were left out, and then the caveats.
void write_comparison_text(Sink& out, const Comparison& comparison, std::span<const FunctionId> rows,
                           size_t hidden, const std::optional<Screen>& screen);

}  // namespace sonde
