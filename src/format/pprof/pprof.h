// pprof's profile.proto. docs/formats.md says where each part of a profile goes.
#pragma once

#include <variant>

#include "base/files/sink.h"
#include "model/stacks/stacks.h"

namespace sonde {

// The output is compressed with gzip.
Result<void> write_pprof(Sink& out, const Profile& profile);

// Reads sonde's files and other tools', compressed or not. A file of calls or times yields a profile. Any
// other yields stacks, with an event for each type of value, and the file's default first. If `wanted` names
// types, the result is the stacks of those.
Result<std::variant<Stacks, Profile>> read_pprof(std::string_view bytes,
                                                 const std::vector<std::string>& wanted = {});

}  // namespace sonde
