#pragma once

#include "base/files/sink.h"
#include "model/profile/profile.h"

namespace sonde {

// A line for each call path: its functions, outermost first and joined by semicolons, then its self
// time in nanoseconds, or its calls if the profile has no times.
void write_folded(Sink& out, const Profile& profile);

}  // namespace sonde
