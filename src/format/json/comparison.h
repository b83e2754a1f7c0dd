#pragma once

#include "base/files/sink.h"
#include "model/profile/comparison.h"

namespace sonde {

// Writes the functions in `rows`, and the facts of both runs. docs/formats.md gives the keys.
void write_json(Sink& out, const Comparison& comparison, std::span<const FunctionId> rows);

}  // namespace sonde
