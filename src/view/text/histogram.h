#pragma once

#include "base/files/sink.h"
#include "model/profile/durations.h"

namespace sonde {

// A bar for each power of two, from the first that has calls to the last.
void write_histogram(Sink& out, const Durations& durations, size_t count_width);

}  // namespace sonde
