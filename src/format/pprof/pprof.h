// pprof's profile.proto. docs/formats.md says where each part of a profile goes.
#pragma once

#include "base/sink.h"
#include "model/profile.h"

namespace sonde {

// Compressed with gzip.
Result<void> write_pprof(Sink& out, const Profile& profile);

// Takes sonde's files and other tools', compressed or not.
Result<Profile> read_pprof(std::string_view bytes);

}  // namespace sonde
