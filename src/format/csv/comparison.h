#pragma once

#include "base/files/sink.h"
#include "model/profile/comparison.h"

namespace sonde {

// A row for each of these functions.
void write_csv(Sink& out, const Comparison& comparison, std::span<const FunctionId> rows);

}  // namespace sonde
