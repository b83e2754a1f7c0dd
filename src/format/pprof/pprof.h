// pprof's profile.proto. docs/formats.md says where each part of a profile goes.
#pragma once

#include <variant>

#include "base/files/sink.h"
#include "model/stacks/stacks.h"

namespace sonde {

// Compressed with gzip.
Result<void> write_pprof(Sink& out, const Profile& profile);

// Takes sonde's files and other tools', compressed or not. Calls and times make a profile. Any other values
// make stacks, with an event for each type and the file's default first. So do the types that `wanted` names.
Result<std::variant<Stacks, Profile>> read_pprof(std::string_view bytes,
                                                 const std::vector<std::string>& wanted = {});

}  // namespace sonde
