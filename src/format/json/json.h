#pragma once

#include "base/files/sink.h"
#include "model/profile/presentation.h"

namespace sonde {

void write_json(Sink& out, const Profile& profile, const Presentation& presentation);

// All that a profile says besides its figures, for formats that have no other place for it.
std::string run_facts_to_json(const RunFacts& run);
Result<RunFacts> run_facts_from_json(std::string_view text);

}  // namespace sonde
