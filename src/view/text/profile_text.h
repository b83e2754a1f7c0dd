#pragma once

#include "model/profile/presentation.h"
#include "view/terminal.h"

namespace sonde {

// A table of functions or a tree of call paths, with a title above and remarks below.
void write_profile_text(Sink& out, const Profile& profile, const Presentation& presentation,
                        const std::optional<Screen>& screen);

}  // namespace sonde
