// A flame graph as an SVG picture with no script. Each frame's figures are its title, which a browser shows.
#pragma once

#include "base/files/sink.h"
#include "model/profile/profile.h"

namespace sonde {

struct Comparison;

void write_flame_svg(Sink& out, const Profile& profile);
// The widths are the new profile's. What grew is red, and what shrank is blue.
void write_flame_svg(Sink& out, const Comparison& comparison);

}  // namespace sonde
