// The page for events: how many of each type there were over time.
#pragma once

#include <memory>

#include "base/files/sink.h"
#include "model/profile/profile.h"
#include "model/rows/charts.h"
#include "model/rows/row.h"

namespace sonde {

std::unique_ptr<RowSink> open_event_page(std::unique_ptr<Sink> out);

}  // namespace sonde
