// Folded stacks, as flame graph tools and people save them.
#pragma once

#include "base/result.h"
#include "model/stacks/stacks.h"

namespace sonde {

// Yields one set of samples with no event, in which each stack's count is the number at the end of its line.
// It yields nothing if the text is not folded stacks.
Result<std::optional<Stacks>> read_folded(std::string_view text);

}  // namespace sonde
