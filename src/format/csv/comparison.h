#pragma once

#include "base/files/sink.h"
#include "model/profile/comparison.h"

namespace sonde {

// Writes a row for each function in `rows`.
void write_csv(Sink& out, const Comparison& comparison, std::span<const FunctionId> rows);

}  // namespace sonde
