// One HTML page that needs no other file. Its style and its script are the files in view/page/.
#pragma once

#include <span>

#include "base/files/sink.h"
#include "model/profile/profile.h"
#include "model/rows/time_chart.h"

namespace sonde {

struct Comparison;

// The profiles or the chart may be absent. Several profiles are the events of one recording, to choose from.
struct PageContent {
  const RunFacts& run;
  std::span<const Profile> profiles;
  const TimeChart* chart = nullptr;
};

void write_page(Sink& out, const PageContent& content);
void write_page(Sink& out, const Comparison& comparison);

}  // namespace sonde
