// Parses the C that follows "print fmt:". libtraceevent's parser takes a * (b + c) for a * b + c.
#pragma once

#include "kernel/print/argument.h"

namespace sonde::print {

struct ParsedFormat {
  std::string format;
  std::vector<Argument> arguments;
};

// Returns nothing if the text is damaged, or needs more than expressions and the kernel's usual helpers.
// `fields` must outlive the arguments.
std::optional<ParsedFormat> parse_format(std::string_view text, std::span<const RecordField> fields,
                                         const Tables& tables);

}  // namespace sonde::print
