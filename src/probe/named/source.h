// Source text, for choosing a line and for showing which was probed.
#pragma once

#include "probe/named/code.h"

namespace sonde::named {

// Reads a file's lines. With `folder`, the file is sought there, under ever shorter tails of its path.
Result<std::vector<std::string>> source_lines(const std::string& recorded_path,
                                              const std::optional<std::string>& folder);

// Returns the source, with a number on each line that can be probed. `range` is FUNCTION or FILE, and then
// :FIRST with -LAST or +COUNT if wanted.
Result<std::string> numbered_source(std::string_view range, Code& code,
                                    const std::optional<std::string>& folder);

}  // namespace sonde::named
