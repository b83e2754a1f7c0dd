// Samples on a terminal, with their call chains to fold and unfold.
#pragma once

#include "view/text/sample_table_text.h"

namespace sonde {

// Returns when the user quits. Fails, having changed nothing, if the terminal cannot show the browser.
Result<void> browse_samples(const Stacks& stacks, const SampleTableStyle& style);

}  // namespace sonde
