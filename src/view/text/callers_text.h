// A tree that starts at what was probed and fans out to its callers.
#pragma once

#include "base/files/sink.h"
#include "model/stacks/stacks.h"
#include "view/terminal.h"

namespace sonde {

// If neither limit is given, the tree is cut to fit a screen.
struct CallersStyle {
  std::optional<uint64_t> depth;
  std::optional<double> least_percent;
};

void write_callers(Sink& out, const Stacks& stacks, const CallersStyle& style,
                   const std::optional<Screen>& screen);

}  // namespace sonde
