// Gives the counted calls their time.
//
// A throttled function's time lies in the self time of the timed call around it, mixed with that call's own
// and with the counting stubs'. The clock has measured the sum, and the samples taken during it tell its
// parts. So time never leaves the timed call in which it was measured, and the tree adds up.
#pragma once

#include "engine/patch/sampling/samples.h"
#include "model/profile/profile.h"

namespace sonde::patch {

// Replaces the tree with one that has the counted calls too, sets the errors, and yields how much time it has
// taken out.
int64_t divide_mixed_time(ThreadProfile& thread, const ThreadSamples& samples, double period_ns);

}  // namespace sonde::patch
