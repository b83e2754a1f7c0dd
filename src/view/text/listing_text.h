// The text of `list` and `doctor`.
#pragma once

#include <span>

#include "model/checks.h"
#include "model/listing.h"
#include "view/terminal.h"

namespace sonde {

// Writes the listing in the layout of perf list.
void write_listing(Sink& out, const Listing& listing);

void write_checks(Sink& out, std::string_view kernel_release, std::span<const Check> checks,
                  const std::optional<Screen>& screen);

}  // namespace sonde
