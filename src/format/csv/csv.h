#pragma once

#include "base/files/sink.h"
#include "model/profile/presentation.h"

namespace sonde {

// Yields one field, quoted if need be. Text that a spreadsheet would run as a formula gets a "'" before it.
std::string csv_text(std::string_view text, std::string_view separator = ",");

// Writes a row for each function, and for each thread if the profile keeps them apart.
void write_csv(Sink& out, const Profile& profile, const Presentation& presentation);

}  // namespace sonde
