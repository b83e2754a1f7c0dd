// Folded stacks, as flame graph tools and people save them.
#pragma once

#include "base/result.h"
#include "model/stacks/stacks.h"

namespace sonde {

// One set of samples with no event, whose counts are the lines' numbers. Nothing if this is other text.
Result<std::optional<Stacks>> read_folded(std::string_view text);

}  // namespace sonde
