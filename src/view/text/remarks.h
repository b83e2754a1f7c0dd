// What a reader must know about a profile besides its figures.
#pragma once

#include <string>
#include <vector>

#include "model/profile/profile.h"
#include "view/terminal.h"

namespace sonde {

struct Remark {
  Style style;
  std::string text;  // One line, safe for a terminal.
};

// Says whether the times include the cost of the probes that measured them.
std::string cost_remark(const RunFacts& run, uint64_t calls);

// Says which sampler gave the sampled times, and how to read them. Empty if there were no samples.
std::string sampling_remark(const Profile& profile);

// A warning for each loss, and a line for each note.
std::vector<Remark> caveats(const Losses& losses, const std::vector<std::string>& notes);

// The hook's cost, untimed and skipped functions, and then the caveats. `brief` counts the skipped
// functions instead of listing them.
std::vector<Remark> remarks(const Profile& profile, bool brief);

}  // namespace sonde
